"""Reads a user's own labels: a CSV whose rows give the right answer for the window that ends at a bar."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from headstart.ingest.csv_tables import TIME_COLUMNS, read_text, rows_of
from headstart.schemas.base import Name, Schema, Time, validated
from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import Bar
from headstart.sessions.history import Labeller

COLUMNS = {"symbol": ("symbol", "ticker"), "time": TIME_COLUMNS, "label": ("label",)}


class _Labelled(Schema):
    symbol: Name | None = None
    time: Time
    label: str


def read_labels(path: Path, choices: Sequence[str], bars: Sequence[Bar]) -> Labeller:
    symbols = {bar.symbol for bar in bars}
    known = {(bar.symbol, bar.time) for bar in bars}
    labels: dict[tuple[str | None, datetime], int] = {}
    for source, cells in rows_of(read_text(path), path, COLUMNS, required=("time", "label")):
        if not cells["label"]:
            continue
        row = validated(_Labelled, cells, source)
        if row.label not in choices:
            raise InvalidInput(f"{source}: label: {row.label!r} is not one of {', '.join(choices)}")
        if row.symbol is None and len(symbols) > 1:
            raise InvalidInput(f"{path} needs a symbol column, because the history holds several symbols")
        number = choices.index(row.label)
        if labels.setdefault((row.symbol or next(iter(symbols)), row.time), number) != number:
            raise InvalidInput(f"{source}: an earlier line gives this bar another label")
    if known.isdisjoint(labels):
        raise InvalidInput(f"no label in {path} has the symbol and the time of a bar in the history")
    return lambda window: labels.get((window[-1].symbol, window[-1].time))
