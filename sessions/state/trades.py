"""Makes bars of trades, by the trades' own times.

The rules:
- Bars start at whole multiples of the interval, counted from 1970 in UTC, or on the clocks of the profile's
  `timezone`. An interval with no trade has no bar.
- The watermark is the newest trade's time less `lateness_s`. A bar closes once the watermark has reached its end.
- A trade behind the watermark mends its bar, or begins one that counts at once.
- Trades of one moment stand in the order of their ids' numbers, or else in the order in which they came.
"""

from bisect import bisect_right, insort
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from math import isnan, nan
from operator import attrgetter
from zoneinfo import ZoneInfo

from headstart.schemas.base import EPOCH
from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar, Trade
from headstart.schemas.sessions import OpenBar, Trading
from headstart.sessions.expressions import series

DEFAULT_INTERVAL_SECONDS = 60
# Sums stay finite, and times within what a datetime holds, whatever a feed sends.
LARGEST_VOLUME = 1e300
YEARS = range(1000, 9000)

_END = attrgetter("end")


def interval_of(profile: Profile) -> timedelta:
    return timedelta(seconds=profile.interval_s or DEFAULT_INTERVAL_SECONDS)


def open_bar_at(open_bars: Sequence[OpenBar], time: datetime) -> OpenBar | None:
    place = bisect_right(open_bars, time, key=_END)
    return open_bars[place] if place < len(open_bars) and open_bars[place].time <= time else None


def closed_form(bar: OpenBar) -> Bar:
    return Bar(time=bar.time, open=bar.open, high=bar.high, low=bar.low, close=bar.close, volume=bar.volume)


def edges_of(bar: OpenBar) -> list[float]:
    """Gives, as a row, what a closed bar keeps of its first and last trades."""
    numbers = (_number_of(each) for each in (bar.first_id, bar.last_id))
    return [bar.first_at.timestamp(), bar.last_at.timestamp(), *numbers, nan, bar.time.timestamp()]


def reopened(row: Sequence[float], edges: Sequence[float], end: datetime, like: str | None) -> OpenBar:
    """Undoes `closed_form` and `edges_of`. The ids get the exchange of `like`, which they will be compared with."""
    exchange = (like or "").rpartition(":")[0]
    first_id, last_id = (None if isnan(number) else f"{exchange}:{number:.0f}" for number in edges[2:4])
    times = {"end": end, "first_at": series.time_of(edges[0]), "last_at": series.time_of(edges[1])}
    return OpenBar.model_validate(dict(series.bar_of(row)) | times | {"first_id": first_id, "last_id": last_id})


class BarMaker:
    """The bars that are still open."""

    def __init__(self, profile: Profile, trading: Trading) -> None:
        self._interval = interval_of(profile)
        self._lateness = timedelta(seconds=profile.lateness_s)
        self._zone = ZoneInfo(profile.timezone) if profile.timezone else UTC
        self.open = [bar.model_copy() for bar in trading.open_bars]
        self.watermark = trading.watermark

    def take(self, trade: Trade) -> bool:
        """Gives False, and changes nothing, if the trade's bar has closed."""
        if bar := open_bar_at(self.open, trade.time):
            add(bar, trade)
        elif trade.time.year not in YEARS:
            return False
        else:
            start, end = self.span_at(trade.time)
            if self.watermark and end <= self.watermark:
                return False
            insort(self.open, begun(start, end, trade), key=_END)
        self.advance(trade.time - self._lateness)
        return True

    def advance(self, watermark: datetime) -> None:
        self.watermark = max(self.watermark or watermark, watermark)

    def closed(self) -> list[OpenBar]:
        """Takes out the bars that the watermark has passed, oldest first."""
        done = []
        while self.open and self.watermark and self.open[0].end <= self.watermark:
            done.append(self.open.pop(0))
        return done

    def span_at(self, time: datetime) -> tuple[datetime, datetime]:
        """Within one zone, datetimes add up on its clocks, so a day can have 23 or 25 hours."""
        shown = time.astimezone(self._zone)
        start = shown - (shown - EPOCH.replace(tzinfo=self._zone)) % self._interval
        return start.astimezone(UTC), (start + self._interval).astimezone(UTC)


def begun(start: datetime, end: datetime, trade: Trade) -> OpenBar:
    prices = dict.fromkeys(("open", "high", "low", "close"), trade.price)
    times = {"time": start, "end": end, "first_at": trade.time, "last_at": trade.time}
    return OpenBar.model_validate(prices | times | {"volume": trade.size, "first_id": trade.id, "last_id": trade.id})


def add(bar: OpenBar, trade: Trade) -> None:
    bar.high, bar.low = max(bar.high, trade.price), min(bar.low, trade.price)
    if trade.time < bar.first_at or (trade.time == bar.first_at and _numbered_before(trade.id, bar.first_id)):
        bar.first_at = trade.time
        bar.first_id = trade.id
        bar.open = trade.price
    if trade.time > bar.last_at or (trade.time == bar.last_at and not _numbered_before(trade.id, bar.last_id)):
        bar.last_at = trade.time
        bar.last_id = trade.id
        bar.close = trade.price
    if trade.size is not None:
        # Sizes are decimals. Rounded to a float's 15 digits, they add up alike in any order.
        bar.volume = max(-LARGEST_VOLUME, min(float(f"{(bar.volume or 0) + trade.size:.15g}"), LARGEST_VOLUME))


def _number_of(trade_id: str | None) -> float:
    number = (trade_id or "").rpartition(":")[2]
    return float(number) if number.isdecimal() and int(number) < 2**53 else nan


def _numbered_before(one: str | None, other: str | None) -> bool:
    """Each exchange, named before a colon, numbers its own trades. Other ids say nothing of the order."""
    if one is None or other is None:
        return False
    (exchange, _, number), (other_exchange, _, other_number) = one.rpartition(":"), other.rpartition(":")
    if exchange != other_exchange or not number.isdecimal() or not other_number.isdecimal():
        return False
    return int(number) < int(other_number)
