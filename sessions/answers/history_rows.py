"""How answers and alerts are kept as rows of history, and which of them a request selects.

The answers of one publication share a row. A session has thousands, so their fields go by position, without names.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import orjson
from pydantic import StrictBool, TypeAdapter

from headstart.schemas.answers import Basis
from headstart.schemas.base import EPOCH, Time
from headstart.schemas.events import AlertEvent, Cause
from headstart.schemas.history import HistoryEntry, HistoryFilter, Kind
from headstart.schemas.records import Headline
from headstart.sessions.expressions.evaluation import Result


class _Kept(NamedTuple):
    name: str | None
    answer: str
    value: bool | float | None
    basis: Basis
    cause: Cause | None
    gap: float | None = None
    reason: str | None = None
    headline: Headline | None = None


_Computed = tuple[str, StrictBool | float]
"""The commonest answer is one that was computed from new data. Its name and its value say all of it."""

_ROW = TypeAdapter(tuple[int, Time | None, list[_Computed | _Kept]])


def row_of(version: int, as_of: object, answers: Sequence[object]) -> str:
    """Writes what is `kept` of the answers of one version as a row."""
    return orjson.dumps([version, as_of, answers]).decode()


def kept(name: str | None, result: Result, cause: Cause, headline: Headline | None) -> tuple[object, ...]:
    if result.basis == "computed" and cause == "data" and not result.answer.endswith("%"):
        return name, result.value
    always = name, result.answer, result.value, result.basis, cause
    if result.basis == "no_data":
        return *always, None, result.reason
    if headline:
        return *always, round(result.gap, 3), None, {"time": headline.time, "text": headline.text}
    return always if result.value is not None else (*always, round(result.gap, 3))


def _in_full(kept: _Computed | _Kept) -> _Kept:
    return kept if len(kept) != 2 else _Kept(kept[0], Result.of_value(kept[1]).answer, kept[1], "computed", "data")


def time_of(number: int) -> datetime:
    return EPOCH + timedelta(microseconds=number)


def number_of(time: datetime) -> int:
    return (time - EPOCH) // timedelta(microseconds=1)


def entries_of(kind: Kind, number: int, row: str, wanted: HistoryFilter) -> list[tuple[int, HistoryEntry]]:
    """Gives the entries of a row that are wanted, each with its place in the row. Raises `ValueError` if damaged."""
    published = time_of(number)
    if kind == "alert":
        alert = AlertEvent.model_validate_json(row)
        if not _selects(wanted, alert.name, alert.time, published):
            return []
        fields = {name: value for name, value in alert if name in HistoryEntry.model_fields}
        return [(0, HistoryEntry(**fields, published=published, answer="yes", value=True))]
    version, as_of, answers = _ROW.validate_json(row)
    entries = []
    for place, kept in enumerate(map(_in_full, answers)):
        time = kept.headline.time if kept.headline else as_of
        if _selects(wanted, kept.name or "trend", time, published):
            entry = HistoryEntry(
                kind=kind, version=version, time=time, as_of=as_of, published=published, **kept._asdict()
            )
            entries.append((place, entry))
    return entries


def _selects(wanted: HistoryFilter, name: str, time: datetime | None, published: datetime) -> bool:
    moment = published if wanted.by == "published" else time
    if moment is None:
        return wanted.name in (None, name) and not (wanted.since or wanted.until)
    return wanted.name in (None, name) and (wanted.since or moment) <= moment <= (wanted.until or moment)
