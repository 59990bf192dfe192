"""Which bars to ask a source for, and which of its reply to send."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from fractions import Fraction
from math import ceil
from typing import Any, NamedTuple, Self

from headstart.ingest.connectors import base
from headstart.ingest.connectors.base import Held, Page, records_of
from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import DAY_SECONDS
from headstart.schemas.records import Split
from headstart.schemas.sources import MAX_HISTORY, LiveSource
from headstart.sessions.expressions.parser import parse
from headstart.sessions.expressions.series import DAYS_KEPT, time_of
from headstart.sessions.expressions.terms import Constant
from headstart.sessions.state.calendars import calendar

# A source takes a moment to count a bar's last trades, and may correct it later. So the last few are read again.
SETTLE_SECONDS = 2
READ_AGAIN = 2
LONGEST_REST_SECONDS = 300
# A corrected close moves by less than a 5-for-4 split, and rounding by less than this.
SMALLEST_SPLIT, ROUNDING = 1.2, 0.02


class History(NamedTuple):
    """The fewest bars, and the fewest whole days of them, that a new session needs."""

    bars: int
    days: int = 0

    @classmethod
    def of(cls, source: LiveSource, expressions: Iterable[str]) -> Self:
        parsed = []
        for text in expressions:
            # A mistake is reported where the expression is registered.
            with suppress(InvalidInput):
                parsed.append(parse(text))
        counts = [each.term for expression in parsed for each in expression.lookups if each.function == "rvol"]
        days = max((int(count.value) for count in counts if isinstance(count, Constant)), default=0)
        return cls(max([source.history, *(expression.bars for expression in parsed)]), days)

    def start(self, calendar_name: str, interval: float) -> float:
        """Gives the time to load from. It is the start of a day, since the day's figures need all of its bars."""
        days = calendar(calendar_name)
        today = days.day_at(base.now()) or 0
        hours = (days.closes - days.opens)[today - 5 : today].max()
        back = max(self.days, ceil(self.bars * min(interval / hours, 1)))
        return float(days.dates[max(0, today - back)])


class BarCursor:
    """How far one symbol's bars of one length have been sent."""

    def __init__(self, symbol: str, interval: float, start: float, held: Held, lasts: float, *, beside: bool) -> None:
        """A bar is finished so long after its start as it `lasts`. Daily bars may go `beside` faster ones."""
        start = start if held.bar is None else held.bar + interval
        self.symbol = symbol
        self.interval = interval
        self.next = max(start, (base.now() // interval - MAX_HISTORY) * interval)
        """No bar from this time on has been sent."""
        self.beside = beside
        self._lasts = lasts + SETTLE_SECONDS
        self._sent: dict[float, Mapping[str, Any]] = {held.bar: {"close": held.close}} if held.bar else {}
        self._rests_until = 0.0

    @property
    def since(self) -> float:
        return self.next - READ_AGAIN * self.interval

    @property
    def is_due(self) -> bool:
        return base.now() >= max(self.next + self._lasts, self._rests_until)

    def rest(self) -> None:
        """Spares the source, when it has no more and the bars are long."""
        self._rests_until = base.now() + min(self.interval // 120, LONGEST_REST_SECONDS)

    def split_in(self, bars: Iterable[Mapping[str, Any]]) -> Split | None:
        """Finds a split for which the source has adjusted its history: the bars that are read again have all moved."""
        again = [(self._sent[bar["time"]]["close"], bar["close"]) for bar in bars if bar["time"] in self._sent]
        ratios = [old / new for old, new in again if old and new]
        if self.beside or not ratios or min(ratios) <= 0 or max(ratios) / min(ratios) > 1 + ROUNDING:
            return None
        ratio = Fraction(max(ratios[0], 1 / ratios[0])).limit_denominator(20)
        if ratio < SMALLEST_SPLIT:
            return None
        return Split(time=time_of(self.next), ratio=float(ratio if ratios[0] > 1 else 1 / ratio))

    def take(self, bars: Iterable[dict[str, Any]], asked_at: float, headers: Mapping[str, str]) -> Page:
        """Picks the bars that are finished, by our clock and by the source's, and new or corrected."""
        latest = min(asked_at, base.date_of(headers) or asked_at) - self._lasts
        new = {
            bar["time"]: bar
            for bar in bars
            if self.since <= bar["time"] <= latest and self._sent.get(bar["time"]) != bar
        }
        self.next = max([self.next, *(time + self.interval for time in new)])
        self._sent = {time: bar for time, bar in (self._sent | new).items() if time >= self.since}
        # Some exchanges' days start at their own midnight, and are not the calendar's.
        kept = (new[time] for time in sorted(new) if not (self.beside and time % DAY_SECONDS))
        return Page(self.symbol, records_of(self.symbol, kept), self.beside)


def cursors_for(
    source: LiveSource, history: History, held: Mapping[str, Held], day_lasts: float = DAY_SECONDS
) -> list[BarCursor]:
    """Gives each symbol's cursors. Daily bars come first, so that the others find their previous close."""
    name, interval = source.calendar or "", source.interval_s
    first, first_day = history.start(name, interval), History(DAYS_KEPT).start(name, DAY_SECONDS)
    lasts = day_lasts if interval == DAY_SECONDS else interval
    beside = held if interval < DAY_SECONDS else ()
    daily = [BarCursor(symbol, DAY_SECONDS, first_day, Held(), day_lasts, beside=True) for symbol in beside]
    return daily + [BarCursor(symbol, interval, first, at, lasts, beside=False) for symbol, at in held.items()]
