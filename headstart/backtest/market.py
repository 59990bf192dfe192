"""The first price that could be had after a signal, and the returns from there."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from headstart.backtest.stamps import Stamps
from headstart.schemas.records import Headline
from headstart.sessions.expressions.series import FIGURES, TIME, Floats, Series

Places = NDArray[np.intp]
"""Bars, by their numbers."""

OPEN, CLOSE = FIGURES.index("open"), FIGURES.index("close")


class Market:
    """One symbol's bars."""

    def __init__(self, bars: Series, stamps: Stamps, symbol: str = "", known_after_s: float = 0) -> None:
        """`known_after_s` is the least time from a bar's start until a signal on it can be acted on."""
        self._stamps = stamps
        self._known_after_s = known_after_s
        self.times = bars[:, TIME]
        self.opens = bars[:, OPEN]
        self.closes = bars[:, CLOSE]
        self._starts = stamps.starts(symbol, self.times)
        self.dates = stamps.dates(symbol, self._starts)
        self._opening_times = stamps.opening_times(symbol, self._starts)
        self.has_open = self.opens > 0
        self.entry_prices = np.where(self.has_open, self.opens, self.closes)

    def __len__(self) -> int:
        return len(self.times)

    def entries(self, as_of: Sequence[float], headlines: Sequence[Headline | None] | None = None) -> Places:
        """Gives the first bar that opened after each moment's newest bar, and not before its headline was known.

        A moment before the first bar or after the last has none, which is `len(self)`.
        """
        newest = np.array(as_of, float)
        after = np.searchsorted(self.times, newest, side="right")
        places: Places = np.maximum(after, np.searchsorted(self.times, newest + self._known_after_s))
        if headlines is None:
            return places
        firsts = {each: self._first_after(each.time.timestamp()) if each else 0 for each in set(headlines)}
        return np.maximum(places, np.array([firsts[each] for each in headlines], np.intp))

    def _first_after(self, time: float) -> int:
        """A headline that has only its day may have come out after that day's close."""
        if time not in self._stamps.days:
            return int(self._opening_times.searchsorted(time))
        if self.dates is None:
            return int(self._starts.searchsorted(self._stamps.end_of_day(time)))
        return int(self.dates.searchsorted(self._stamps.days[time], "right"))

    def exits(self, horizon: int) -> Places:
        """Gives the bar at whose close each bar's return ends. From an open, that bar itself is the first held."""
        return np.arange(len(self)) + horizon - self.has_open

    def returns(self, horizon: int) -> Floats:
        """Gives each bar's return, and one more for no bar. NaN is past the data's end, or a price not above 0."""
        ends = np.append(self.closes, np.nan)[np.minimum(self.exits(horizon), len(self))]
        with np.errstate(all="ignore"):
            found = np.where((self.entry_prices > 0) & (ends > 0), ends / self.entry_prices - 1, np.nan)
        return np.append(np.where(np.isfinite(found), found, np.nan), np.nan)
