"""Bars as a table of floats, oldest first: a row for each bar, with NaN for a figure that it lacks."""

import struct
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import chain
from math import isnan, nan
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from headstart.schemas.answers import Span
from headstart.schemas.base import EPOCH
from headstart.schemas.records import Bar

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Series = Floats
"""Its shape is [bars, 6]: the figures, and then the time in seconds. A wide one goes on with the day's columns."""

FIGURES = "open", "high", "low", "close", "volume"
HIGH, LOW, CLOSE, VOLUME, TIME = range(1, len(FIGURES) + 1)
COLUMNS = TIME + 1
# The first six of these are the daily bar so far. `sessions/state/days.py` works them all out.
DAY_OPEN, DAY_HIGH, DAY_LOW, DAY_CLOSE, DAY_VOLUME, DATE = range(COLUMNS, 2 * COLUMNS)
TURNOVER, PREV_CLOSE, OVER, ELAPSED, IN_HOURS, MINUTES, WIDE = range(2 * COLUMNS, 2 * COLUMNS + 7)
VALUE_BYTES = 8
# A session keeps at least so many bars. The spare ones can be judged again, whatever an expression reads.
BARS_KEPT = 1000
BARS_TO_SPARE = 100
BARS_SURE = BARS_KEPT - BARS_TO_SPARE
DAYS_KEPT = 400
VOLUMES_KEPT = 30
# A float whose bits are all ones is a NaN.
NAN_BYTE = b"\xff"
_LAST_SECOND = 253_402_300_799


def of_bars(bars: Sequence[Bar]) -> Series:
    rows = [(bar.open, bar.high, bar.low, bar.close, bar.volume, bar.time.timestamp()) for bar in bars]
    return np.array([nan if x is None else x for x in chain.from_iterable(rows)]).reshape(-1, COLUMNS)


def bar_of(row: Sequence[float]) -> Bar:
    figures: dict[str, Any] = {name: None if isnan(value) else value for name, value in zip(FIGURES, row, strict=False)}
    return Bar.model_construct(symbol=None, time=time_of(row[TIME]), **figures)


def unpacked(data: bytes) -> Series:
    return np.frombuffer(data, "<f8").reshape(-1, COLUMNS)


def time_of(seconds: float) -> datetime:
    # A float's rounding can take the last microseconds of the year 9999 past its end.
    return EPOCH + timedelta(seconds=min(seconds, _LAST_SECOND))


def span_of(times: Floats) -> Span:
    return Span(bars=len(times), first=time_of(times[0]), last=time_of(times[-1]))


def newest_time(times: bytes) -> datetime | None:
    """Gives the last time in a packed column of times."""
    return time_of(struct.unpack("<d", times[-VALUE_BYTES:])[0]) if times else None


def last(series: Series, count: int) -> Series:
    """Gives exactly the newest `count` rows. Those from before the first bar are NaN."""
    if len(series) >= count:
        return series[len(series) - count :]
    return np.concatenate([np.full((count - len(series), series.shape[1]), nan), series])


def frames(series: Series, ends: Ints, bars: int) -> Floats:
    """Gives a copy, as [cases, columns, bars]: for each of the rising `ends`, the last `bars` of so many first rows."""
    low, high = int(ends[0]), int(ends[-1])
    rows = last(series[:high], high - low + bars)
    if len(ends) == 1:
        return rows.T.copy()[None]
    shape = (high - low + 1, series.shape[1], bars)
    down, across = rows.strides
    return as_strided(rows, shape, (down, across, down), writeable=False)[ends - low]
