"""Keeps a row for each of a tenant's sessions, and builds one again only when its session has changed."""

import math
import secrets
from typing import NamedTuple

import numpy as np
import orjson

from headstart.infra.ready_answers import pick
from headstart.infra.store.base import SNAPSHOT_BATCH, Store
from headstart.infra.store.extract import Extract
from headstart.infra.store.snapshot import USAGE_FIELD, Snapshot
from headstart.infra.tasks.pacing import Pacer
from headstart.infra.tasks.shared_calls import SharedCalls
from headstart.schemas.answers import Answer
from headstart.schemas.queries import Query, Question
from headstart.schemas.watchlist import LastAnswer, Watched, WatchlistRow
from headstart.sessions.answers import precomputed
from headstart.sessions.expressions.series import CLOSE, COLUMNS, PREV_CLOSE
from headstart.sessions.state.parts import TODAY_BARS

MOST_CLOSES = 64
_ANY_TREND = Query(max_lag=2**63)
_TREND_FIELDS = precomputed.fields_for(_ANY_TREND)


class _Kept(NamedTuple):
    stamp: int
    """A hash of all that the row was made of."""
    read: int
    """The number of the read that found it changed."""
    row: orjson.Fragment


class Watchlist:
    def __init__(self, store: Store, pacer: Pacer) -> None:
        self._store, self._pacer = store, pacer
        # A cursor from another gateway, or from before a restart, counts other reads.
        self._name = secrets.token_hex(8)
        self._reads = self._last_removal = 0
        self._kept: dict[str, _Kept] = {}
        self._refresh = SharedCalls(self._read)

    async def page(self, after: str | None) -> bytes:
        """Gives the JSON of a `WatchlistPage`. It is complete if a session has gone since the cursor."""
        await self._refresh(None)
        name, _, number = (after or "").partition(".")
        seen = int(number) if name == self._name and int(number) >= self._last_removal else 0
        rows = [kept.row for kept in self._kept.values() if kept.read > seen]
        return orjson.dumps({"rows": rows, "complete": not seen, "cursor": f"{self._name}.{self._reads}"})

    async def _read(self, _: None) -> None:
        read, found = self._reads + 1, {}
        changed: list[tuple[int, Snapshot]] = []
        async for snapshot in self._store.snapshots(await self._store.sessions()):
            stamp = hash((snapshot.stored, frozenset({**snapshot.latest, USAGE_FIELD: ""}.items())))
            if (kept := self._kept.get(snapshot.session)) and kept.stamp == stamp:
                found[snapshot.session] = kept
            else:
                changed.append((stamp, snapshot))
        for start in range(0, len(changed), SNAPSHOT_BATCH):
            some = changed[start : start + SNAPSHOT_BATCH]
            # A snapshot lacks the day's figures.
            extracts = await self._store.extracts([snapshot.session for _, snapshot in some], 1, [CLOSE], [])
            for (stamp, snapshot), extract in zip(some, extracts, strict=True):
                await self._pacer.wait()
                if snapshot.exists:
                    row = row_of(snapshot, _day_change(extract)).model_dump_json(exclude_none=True)
                    found[snapshot.session] = _Kept(stamp, read, orjson.Fragment(row))
        if self._kept.keys() - found.keys():
            self._last_removal = read
        self._kept, self._reads = dict(sorted(found.items())), read


def row_of(snapshot: Snapshot, day_change: float | None) -> WatchlistRow:
    state = snapshot.checkpoint_or_blank
    headline, closes = state.headline, state.bars.rows[-state.profile.window :, CLOSE].tolist()

    def watched(query: Question, answer: Answer | None) -> Watched:
        if not answer or snapshot.damaged:
            return Watched(query=query)
        # A new bar does not overtake an answer about a headline.
        current = answer.headline == headline if query.about == "headline" else answer.version == state.version
        return Watched(query=query, answer=LastAnswer(**dict(answer), current=current))

    trend = pick(_ANY_TREND, _TREND_FIELDS, [snapshot.latest.get(each) for each in _TREND_FIELDS], snapshot.version)
    return WatchlistRow(
        id=snapshot.session,
        version=state.version,
        as_of=state.as_of,
        closes=_thinned(closes),
        bars=len(closes),
        change=_change(closes[-2:]),
        day_change=day_change,
        window_change=_change(closes),
        headline=headline,
        trend=watched(Question(choices=state.profile.trend_choices), trend[1] if trend else None),
        standing={
            name: watched(query, snapshot.answer(precomputed.standing_field(query)))
            for name, query in sorted(state.standing.items())
        },
        error=snapshot.error,
        warnings=state.warnings,
        calendar=state.profile.calendar,
        due=state.due,
    )


def _thinned(closes: list[float]) -> list[float]:
    """Keeps the first and the last."""
    if len(closes) <= MOST_CLOSES:
        return closes
    return [closes[place * (len(closes) - 1) // (MOST_CLOSES - 1)] for place in range(MOST_CLOSES)]


def _day_change(extract: object) -> float | None:
    if not isinstance(extract, Extract):
        return None
    today = np.frombuffer(extract.today, "<f8").reshape(-1, TODAY_BARS)
    return _change([today.item(PREV_CLOSE - COLUMNS, -1), *np.frombuffer(extract.columns[0], "<f8").tolist()])


def _change(closes: list[float]) -> float | None:
    if len(closes) < 2 or not closes[0]:
        return None
    percent = 100 * (closes[-1] - closes[0]) / abs(closes[0])
    return percent if math.isfinite(percent) else None
