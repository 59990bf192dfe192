"""The first price that could be had after a signal, and the returns from there."""

from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta, tzinfo

import numpy as np
from numpy.typing import NDArray

from headstart.schemas.records import Headline
from headstart.sessions.expressions.series import FIGURES, TIME, Floats, Series

Places = NDArray[np.intp]
"""Bars, by their numbers."""

OPEN, CLOSE = FIGURES.index("open"), FIGURES.index("close")


def has_only_a_day(headline: Headline, zone: tzinfo) -> bool:
    """A date with no time of day is read as midnight."""
    return any(headline.time.astimezone(each).time() == time() for each in (zone, UTC))


def surely_known(headline: Headline, zone: tzinfo) -> datetime:
    """A headline that has only its day may have come out after that day's close."""
    if not has_only_a_day(headline, zone):
        return headline.time
    local = headline.time.astimezone(zone)
    return (local if local.time() == time() else headline.time) + timedelta(days=1)


class Market:
    """One symbol's bars."""

    def __init__(self, bars: Series, zone: tzinfo, known_after_s: float = 0) -> None:
        """`known_after_s` is the least time from a bar's start until a signal on it can be acted on."""
        self._zone, self._known_after_s = zone, known_after_s
        self.times, self.opens, self.closes = bars[:, TIME], bars[:, OPEN], bars[:, CLOSE]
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
        known = {each: surely_known(each, self._zone).timestamp() if each else -np.inf for each in set(headlines)}
        after_news: Places = np.searchsorted(self.times, np.array([known[each] for each in headlines], float))
        return np.maximum(places, after_news)

    def exits(self, horizon: int) -> Places:
        """Gives the bar at whose close each bar's return ends. From an open, that bar itself is the first held."""
        return np.arange(len(self)) + horizon - self.has_open

    def returns(self, horizon: int) -> Floats:
        """Gives each bar's return, and one more for no bar. NaN is past the data's end, or a price not above 0."""
        ends = np.append(self.closes, np.nan)[np.minimum(self.exits(horizon), len(self))]
        with np.errstate(all="ignore"):
            found = np.where((self.entry_prices > 0) & (ends > 0), ends / self.entry_prices - 1, np.nan)
        return np.append(np.where(np.isfinite(found), found, np.nan), np.nan)
