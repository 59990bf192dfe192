"""Judges records one by one, so the result is the same however they are split into batches."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cached_property

from headstart.schemas.records import Bar, Headline, Quote, Record, Trade
from headstart.schemas.sessions import Checkpoint, Trading
from headstart.sessions.state import history, window
from headstart.sessions.state.placeholders import is_placeholder, without_zeros
from headstart.sessions.state.trades import BarMaker

Tally = Counter[str]
Arrival = Bar | Headline
OnArrival = Callable[[Arrival], object] | None
"""Gets each bar and headline that changes the session, in order, also one that later ones push out of the checkpoint.

A bar that is made of trades arrives when it closes.
"""


def append(state: Checkpoint, incoming: Iterable[Record], on_arrival: OnArrival = None) -> tuple[Checkpoint, Tally]:
    draft = Draft(state, on_arrival)
    tally = Tally(draft.take(record, None) for record in incoming)
    return draft.finished(), tally


def close_bars(state: Checkpoint, until: datetime, on_arrival: OnArrival = None) -> Checkpoint:
    if not any(bar.end <= until for bar in (state.trading or Trading()).open_bars):
        return state
    draft = Draft(state, on_arrival)
    draft.maker.advance(until)
    draft.take_closed()
    return draft.finished()


def _time_of(record: Bar | Headline) -> datetime:
    return record.time


class Draft:
    """A checkpoint that is taking records."""

    def __init__(self, state: Checkpoint, on_arrival: OnArrival = None) -> None:
        self._state, self._profile = state, state.profile
        self._on_arrival = on_arrival or (lambda _: None)
        self._bars, self._records = list(state.bars), state.records
        self._retained = window.retained(state.profile)
        self._dropped: list[Bar] = []
        self._headlines, self._headline_count = list(state.headlines), state.headline_count
        self._source = state.trading.source if state.trading else None

    @cached_property
    def maker(self) -> BarMaker:
        return BarMaker(self._profile, self._state.trading or Trading(), self)

    @cached_property
    def _held_headlines(self) -> set[tuple[datetime, str]]:
        return {(headline.time, headline.text) for headline in self._headlines}

    def take(self, record: Record, source: str | None) -> str:
        """Gives the record's outcome. `source` names the subscription and partition that it came from."""
        if isinstance(record, Headline):
            return self.take_headline(record)
        if is_placeholder(record, self._bars):
            return "skipped"
        if isinstance(record, Bar):
            return self.take_bar(without_zeros(record))
        return self.take_trade(record.as_trade() if isinstance(record, Quote) else record, source)

    def backfill(self, bar: Bar, replaces: Bar | None) -> bool:
        if replaces is None:
            return self.take_bar(bar, corrects=False) == "accepted"
        place = bisect_left(self._bars, bar.time, key=_time_of)
        if self._bars[place : place + 1] != [replaces]:
            return False
        self._bars[place] = bar
        self._on_arrival(bar)
        return True

    def take_bar(self, sent: Bar, *, corrects: bool = True) -> str:
        bars, bar = self._bars, sent if sent.symbol is None else sent.model_copy(update={"symbol": None})
        newest = not bars or bars[-1].time < bar.time
        place = len(bars) if newest else bisect_left(bars, bar.time, key=_time_of)
        if place < len(bars) and bars[place].time == bar.time:
            if bars[place] == bar or not corrects:
                return "duplicates"
            bars[place] = bar
            self._on_arrival(bar)
            return "corrected"
        if self._full and place <= self._window_start:
            return "late"
        self._records += 1
        bars.insert(place, bar)
        self._dropped += bars[: -self._retained]
        del bars[: -self._retained]
        self._on_arrival(bar)
        return "accepted"

    def take_trade(self, trade: Trade, source: str | None) -> str:
        judgement = self.maker.take(trade)
        self._source = source
        self.take_closed()
        return judgement

    def take_closed(self) -> None:
        # A feed that sends both has seen more trades than we have, so its own bar stands.
        for bar in self.maker.closed():
            self.take_bar(bar, corrects=False)

    def take_headline(self, sent: Headline) -> str:
        held = self._headlines
        if (sent.time, sent.text) in self._held_headlines:
            return "duplicates"
        kept = self._profile.headlines.count + self._profile.max_rollback
        place = bisect_right(held, sent.time, key=_time_of)
        before_window = self._full and self._bars and sent.time < self._bars[self._window_start].time
        if before_window or len(held) - place >= kept:
            return "late"
        self._headline_count += 1
        headline = sent if sent.symbols is None else sent.model_copy(update={"symbols": None})
        held.insert(place, headline)
        self._held_headlines.add((headline.time, headline.text))
        self._held_headlines.difference_update((dropped.time, dropped.text) for dropped in held[:-kept])
        del held[:-kept]
        self._on_arrival(headline)
        return "accepted"

    def finished(self) -> Checkpoint:
        state = self._state
        changed: dict[str, object] = {"bars": tuple(self._bars), "records": self._records}
        changed |= {"headlines": tuple(self._headlines), "headline_count": self._headline_count}
        if self._records > state.records:
            changed["settled"] = max(state.settled, self._records - self._profile.max_rollback)
        if self._dropped:
            changed["history"] = history.extended(state, self._dropped)
        if "maker" in vars(self):
            changed["trading"] = self.maker.state().model_copy(update={"source": self._source})
        return state.model_copy(update=changed)

    @property
    def _full(self) -> bool:
        return self._records >= self._profile.window or self._records > len(self._bars)

    @property
    def _window_start(self) -> int:
        return max(0, len(self._bars) - window.visible_count(self._state.id, self._profile, self._records))
