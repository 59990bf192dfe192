"""Makes bars of trades, by the trades' own times.

The rules:
- Bars start at whole multiples of the interval, counted from 1970 in UTC. An interval with no trade has no bar.
- The watermark is the newest trade's time less `lateness_s`. A bar closes once the watermark has reached its end.
- A trade for a bar that has closed is late, and is dropped.
"""

from collections import deque
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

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


@dataclass
class BarMaker:
    profile: Profile
    trading: Trading

    def __post_init__(self) -> None:
        self._interval = timedelta(seconds=self.profile.interval_s or DEFAULT_INTERVAL_SECONDS)
        self._lateness = timedelta(seconds=self.profile.lateness_s)
        self._open = [bar.model_copy() for bar in self.trading.open_bars]
        self._watermark = self.trading.watermark
        self._ids, self._known = deque(self.trading.ids), set(self.trading.ids)

    def take(self, trade: Trade) -> Judgement:
        if trade.id in self._known:
            return "duplicates"
        if trade.time.year not in YEARS:
            return "late"
        if bar := next((bar for bar in self._open if bar.time <= trade.time < bar.end), None):
            _add(bar, trade)
        elif not self._open_bar(trade):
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
            done.append(Bar(**self._open.pop(0).model_dump(exclude={"end", "first_at", "last_at"})))
        return done

    def state(self) -> Trading:
        changed = {"open_bars": tuple(self._open), "watermark": self._watermark, "ids": tuple(self._ids)}
        return self.trading.model_copy(update=changed)

    def _open_bar(self, trade: Trade) -> bool:
        start = trade.time - (trade.time - EPOCH) % self._interval
        if self._watermark and start + self._interval <= self._watermark:
            return False
        prices = dict.fromkeys(("open", "high", "low", "close"), trade.price)
        times = {"time": start, "end": start + self._interval, "first_at": trade.time, "last_at": trade.time}
        self._open.append(OpenBar.model_validate(prices | times | {"volume": trade.size}))
        self._open.sort(key=lambda bar: bar.end)
        return True


def _add(bar: OpenBar, trade: Trade) -> None:
    bar.high, bar.low = max(bar.high, trade.price), min(bar.low, trade.price)
    if trade.time < bar.first_at:
        bar.first_at, bar.open = trade.time, trade.price
    if trade.time >= bar.last_at:
        bar.last_at, bar.close = trade.time, trade.price
    if trade.size is not None:
        bar.volume = max(-LARGEST_VOLUME, min((bar.volume or 0) + trade.size, LARGEST_VOLUME))
