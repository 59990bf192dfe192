"""Makes bars of trades, by the trades' own times.

The rules:
- Bars start at whole multiples of the interval, counted from 1970 in UTC, or on the clocks of the profile's
  `timezone`. An interval with no trade has no bar.
- The watermark is the newest trade's time less `lateness_s`. A bar closes once the watermark has reached its end.
- A trade for a bar that has closed is late, and is dropped.
- Behind the watermark, a trade for an interval with no bar is a back-fill. Its bar counts at once, and takes trades
  until the next back-filled bar begins. So trades can come newest first.
- Trades of one moment stand in the order of their ids' numbers, or else in the order in which they came.
"""

from bisect import bisect_right, insort
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Literal, Protocol
from zoneinfo import ZoneInfo

from headstart.schemas.base import EPOCH
from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar, Trade
from headstart.schemas.sessions import OpenBar, Trading

DEFAULT_INTERVAL_SECONDS = 60
IDS_KEPT = 1000
# Sums stay finite, and times within what a datetime holds, whatever a feed sends.
LARGEST_VOLUME = 1e300
YEARS = range(1000, 9000)

Judgement = Literal["accepted", "duplicates", "late"]


_END = attrgetter("end")


class ClosedBars(Protocol):
    def backfill(self, bar: Bar, replaces: Bar | None) -> bool:
        """Takes a back-filled bar, unless it is too old, or another than `replaces` has its time."""


def interval_of(profile: Profile) -> timedelta:
    return timedelta(seconds=profile.interval_s or DEFAULT_INTERVAL_SECONDS)


def open_bar_at(open_bars: Sequence[OpenBar], time: datetime) -> OpenBar | None:
    place = bisect_right(open_bars, time, key=_END)
    return open_bars[place] if place < len(open_bars) and open_bars[place].time <= time else None


def closed_form(bar: OpenBar) -> Bar:
    return Bar(time=bar.time, open=bar.open, high=bar.high, low=bar.low, close=bar.close, volume=bar.volume)


@dataclass
class BarMaker:
    profile: Profile
    trading: Trading
    closed_bars: ClosedBars | None = None
    """Without them, as for trades that are sorted, there is no back-fill."""

    def __post_init__(self) -> None:
        self._interval = interval_of(self.profile)
        self._lateness = timedelta(seconds=self.profile.lateness_s)
        self._open = [bar.model_copy() for bar in self.trading.open_bars]
        self._watermark, self._backfill = self.trading.watermark, self.trading.backfill
        self._ids, self._known = deque(self.trading.ids), set(self.trading.ids)

    def take(self, trade: Trade) -> Judgement:
        if trade.id in self._known:
            return "duplicates"
        if trade.time.year not in YEARS:
            return "late"
        if bar := open_bar_at(self._open, trade.time):
            _add(bar, trade)
        elif not self._take_without_open_bar(trade):
            return "late"
        if trade.id is not None:
            self._ids.append(trade.id)
            self._known.add(trade.id)
            if len(self._ids) > IDS_KEPT:
                self._known.remove(self._ids.popleft())
        self.advance(trade.time - self._lateness)
        return "accepted"

    def advance(self, watermark: datetime) -> None:
        self._watermark = max(self._watermark or watermark, watermark)

    def closed(self) -> list[Bar]:
        """Takes out the bars that the watermark has passed, oldest first."""
        done = []
        while self._open and self._watermark and self._open[0].end <= self._watermark:
            done.append(closed_form(self._open.pop(0)))
        return done

    def state(self) -> Trading:
        changed = {"open_bars": tuple(self._open), "watermark": self._watermark, "ids": tuple(self._ids)}
        return self.trading.model_copy(update=changed | {"backfill": self._backfill})

    def _take_without_open_bar(self, trade: Trade) -> bool:
        start, end = self._span_at(trade.time)
        if not self._watermark or end > self._watermark:
            insort(self._open, _begun(start, end, trade), key=_END)
            return True
        if self.closed_bars is None:
            return False
        if self._backfill and self._backfill.time == start:
            bar, replaces = self._backfill.model_copy(), closed_form(self._backfill)
            _add(bar, trade)
        else:
            bar, replaces = _begun(start, end, trade), None
        if taken := self.closed_bars.backfill(closed_form(bar), replaces):
            self._backfill = bar
        return taken

    def _span_at(self, time: datetime) -> tuple[datetime, datetime]:
        """Within one zone, datetimes add up on its clocks, so a day can have 23 or 25 hours."""
        zone = ZoneInfo(self.profile.timezone) if self.profile.timezone else UTC
        shown = time.astimezone(zone)
        start = shown - (shown - EPOCH.replace(tzinfo=zone)) % self._interval
        return start.astimezone(UTC), (start + self._interval).astimezone(UTC)


def _begun(start: datetime, end: datetime, trade: Trade) -> OpenBar:
    prices = dict.fromkeys(("open", "high", "low", "close"), trade.price)
    times = {"time": start, "end": end, "first_at": trade.time, "last_at": trade.time}
    return OpenBar.model_validate(prices | times | {"volume": trade.size, "first_id": trade.id, "last_id": trade.id})


def _numbered_before(one: str | None, other: str | None) -> bool:
    """Each exchange, named before a colon, numbers its own trades. Other ids say nothing of the order."""
    if one is None or other is None:
        return False
    (exchange, _, number), (other_exchange, _, other_number) = one.rpartition(":"), other.rpartition(":")
    if exchange != other_exchange or not number.isdecimal() or not other_number.isdecimal():
        return False
    return int(number) < int(other_number)


def _add(bar: OpenBar, trade: Trade) -> None:
    bar.high, bar.low = max(bar.high, trade.price), min(bar.low, trade.price)
    if trade.time < bar.first_at or (trade.time == bar.first_at and _numbered_before(trade.id, bar.first_id)):
        bar.first_at, bar.first_id, bar.open = trade.time, trade.id, trade.price
    if trade.time > bar.last_at or (trade.time == bar.last_at and not _numbered_before(trade.id, bar.last_id)):
        bar.last_at, bar.last_id, bar.close = trade.time, trade.id, trade.price
    if trade.size is not None:
        bar.volume = max(-LARGEST_VOLUME, min((bar.volume or 0) + trade.size, LARGEST_VOLUME))
