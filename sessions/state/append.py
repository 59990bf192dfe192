"""Puts records in their places on a session's timeline, whatever the order in which they come."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from itertools import islice
from math import inf, nan

import numpy as np

from headstart.schemas.records import Bar, Headline, Quote, Record, Trade
from headstart.schemas.sessions import OpenBar, Trading
from headstart.sessions.expressions.series import CLOSE, TIME
from headstart.sessions.state import intervals, splits, trades
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.placeholders import is_placeholder, without_zeros
from headstart.sessions.state.repeats import Repeats
from headstart.sessions.state.stories import StoryDraft

# A zero is judged by so many of the closes before it.
CLOSES_LOOKED_AT = 100

Tally = Counter[str]
Row = list[float]


def append(state: Checkpoint, incoming: Sequence[Record], kept: int, now: float) -> tuple[Checkpoint, Tally]:
    state, apart = intervals.set_apart(state, incoming, now)
    draft = Draft(state, kept)
    tally = Tally(apart.get(place) or draft.take(record, None) for place, record in enumerate(incoming))
    return draft.finished(), tally


def close_bars(state: Checkpoint, until: datetime, kept: int) -> Checkpoint:
    if not any(bar.end <= until for bar in (state.trading or Trading()).open_bars):
        return state
    draft = Draft(state, kept)
    draft.maker.advance(until)
    draft.take_closed()
    return draft.finished()


class Draft:
    """A checkpoint that is taking records. Nothing is dropped here, so alerts see every moment of a batch."""

    def __init__(self, state: Checkpoint, kept: int) -> None:
        """`kept` is how many bars the session keeps. Once it has as many, an older one is late."""
        self._state = state
        self._records = state.records
        self._count = len(state.bars)
        self._trading = state.trading
        self._source = state.trading.source if state.trading else None
        self._oldest: float = state.bars.rows.item(TIME) if self._count else inf
        self._newest: float = state.bars.rows.item(-1) if self._count else -inf
        self._full = len(state.bars) >= kept
        self._rows: dict[float, Row] = {}
        """New and corrected bars, by their times."""
        self._made: dict[float, OpenBar | None] = {}
        """The closed bars that trades have made or mended. None where the feed's own bar has replaced one."""
        self._stories: StoryDraft | None = None

    @cached_property
    def maker(self) -> trades.BarMaker:
        return trades.BarMaker(self._state.profile, self._trading or Trading())

    @cached_property
    def _repeats(self) -> Repeats:
        return Repeats(self._state.trade_keys, self._trading or Trading())

    def take(self, record: Record, source: str | None) -> str:
        """Gives the record's outcome. `source` names the subscription and partition that it came from."""
        if type(record) is Headline:
            return self.take_headline(record)
        if is_placeholder(record, self._recent_closes):  # type: ignore[arg-type]
            return "skipped"
        if type(record) is Bar:
            bar = without_zeros(record)
            return self._take_bar(splits.in_new_shares(self._state, bar) if self._state.splits else bar)
        self._source = source
        trade: Trade = record.as_trade() if type(record) is Quote else record  # type: ignore[assignment]
        return self._take_trade(splits.in_new_shares(self._state, trade) if self._state.splits else trade)

    def take_headline(self, headline: Headline) -> str:
        if not self._stories:
            self._stories = StoryDraft(self._state.stories, self._state.next_story, self._state.forgotten)
        return self._stories.take(headline)

    def take_closed(self) -> None:
        for bar in self.maker.closed():
            # A feed that sends both has seen more trades than we have, so its own bar stands.
            if not self._held(seconds := bar.time.timestamp()) and self._count_new(seconds):
                self._put_made(bar)

    def finished(self) -> Checkpoint:
        state = self._state
        changed: dict[str, object] = {}
        if self._rows:
            changed["bars"] = state.bars.merged(np.array([self._rows[seconds] for seconds in sorted(self._rows)]))
        if self._records > state.records:
            changed["records"] = self._records
            changed["settled"] = max(state.settled, self._records - state.profile.max_rollback)
        if self._made:
            edges = [trades.edges_of(bar) for _, bar in sorted(self._made.items()) if bar]
            replaced = np.isin(state.edges.times, [seconds for seconds, bar in self._made.items() if not bar])
            changed["edges"] = state.edges.without(replaced).merged(np.array(edges))
        if "maker" in vars(self):
            changed["trade_keys"], forgotten = self._repeats.finished()
            changed["trading"] = Trading.model_construct(
                open_bars=tuple(self.maker.open),
                watermark=self.maker.watermark,
                forgotten=forgotten,
                source=self._source,
            )
        if self._stories:
            changed["stories"] = self._stories.finished()
            changed["story_count"] = state.story_count + self._stories.added
            changed["next_story"] = self._stories.next_number
        return state.changed(**changed)

    def _take_bar(self, bar: Bar) -> str:
        seconds = bar.time.timestamp()
        row = _row_of(bar, seconds)
        if not (held := self._held(seconds)):
            if not self._count_new(seconds):
                return "late"
            self._rows[seconds] = row
            return "accepted"
        if self._trading or self._made:
            self._made[seconds] = None
        if all(old == new or (old != old and new != new) for old, new in zip(held, row, strict=True)):
            return "duplicates"
        self._rows[seconds] = row
        return "corrected"

    def _take_trade(self, trade: Trade) -> str:
        if self._repeats.has_id(trade):
            return "duplicates"
        if self.maker.take(trade):
            self.take_closed()
        elif refusal := self._mend(trade):
            return refusal
        self._repeats.add(trade)
        return "accepted"

    def _mend(self, trade: Trade) -> str | None:
        """Adds a trade to a bar that has closed, or else gives the trade's outcome."""
        if trade.time.year not in trades.YEARS:
            return "late"
        start, end = self.maker.span_at(trade.time)
        if not (row := self._held(seconds := start.timestamp())):
            if not self._count_new(seconds):
                return "late"
            self._put_made(trades.begun(start, end, trade))
            return None
        if seconds in self._made:
            bar = self._made[seconds]
        else:
            edges = self._state.edges.at(seconds)
            bar = trades.reopened(row, edges, end, trade.id) if edges else None
        if not bar:
            return "late"
        if not (refusal := self._repeats.verdict(trade, bar)):
            trades.add(bar, trade)
            self._put_made(bar)
        return refusal

    def _put_made(self, bar: OpenBar) -> None:
        seconds = bar.time.timestamp()
        self._made[seconds] = bar
        self._rows[seconds] = _row_of(bar, seconds)

    def _held(self, seconds: float) -> Row | None:
        return self._rows.get(seconds) or (self._state.bars.at(seconds) if seconds <= self._newest else None)

    def _count_new(self, seconds: float) -> bool:
        """Gives False for a bar that is too old. One that was dropped, and comes again, has been counted before."""
        older = seconds < self._oldest
        if older and self._full:
            return False
        self._count += 1
        self._records = max(self._records + (not older), self._count)
        return True

    def _recent_closes(self) -> list[float]:
        new = [row[CLOSE] for row in islice(reversed(self._rows.values()), CLOSES_LOOKED_AT)]
        held: list[float] = self._state.bars.rows[-CLOSES_LOOKED_AT:, CLOSE].tolist()
        return (held + new[::-1])[-CLOSES_LOOKED_AT:]


def _row_of(bar: Bar | OpenBar, seconds: float) -> Row:
    return [nan if each is None else each for each in (bar.open, bar.high, bar.low, bar.close, bar.volume, seconds)]
