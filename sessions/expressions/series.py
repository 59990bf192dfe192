"""Bars as a table of floats, oldest first: a row for each bar, with NaN for a figure that it lacks."""

import struct
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import chain
from math import nan

import numpy as np
from numpy.typing import NDArray

from headstart.schemas.answers import Span
from headstart.schemas.base import EPOCH
from headstart.schemas.records import Bar
from headstart.schemas.sessions import Checkpoint

Floats = NDArray[np.float64]
Series = Floats
"""Its shape is [bars, 6]: the figures, and then the time in seconds."""

FIGURES = "open", "high", "low", "close", "volume"
TIME = len(FIGURES)
COLUMNS = TIME + 1
VALUE_BYTES = 8
# A float whose bits are all ones is a NaN.
NAN_BYTE = b"\xff"
_LAST_SECOND = 253_402_300_799


def of_bars(bars: Sequence[Bar]) -> Series:
    rows = [(bar.open, bar.high, bar.low, bar.close, bar.volume, bar.time.timestamp()) for bar in bars]
    return np.array([nan if x is None else x for x in chain.from_iterable(rows)]).reshape(-1, COLUMNS)


def of_session(state: Checkpoint) -> Series:
    """Gives all the bars that a session holds."""
    recent = of_bars(state.bars)
    return joined(unpacked(state.history), recent) if state.history else recent


def joined(older: Series, newer: Series) -> Series:
    """The two overlap only if bars were removed and then sent again, and the newer then count."""
    if len(older) and len(newer) and older[-1, TIME] >= newer[0, TIME]:
        older = older[older[:, TIME] < newer[0, TIME]]
    return np.concatenate([older, newer])


def packed(series: Series) -> bytes:
    return series.astype("<f8", copy=False).tobytes()


def unpacked(data: bytes) -> Series:
    return np.frombuffer(data, "<f8").reshape(-1, COLUMNS)


def time_of(seconds: float) -> datetime:
    # A float's rounding can take the last microseconds of the year 9999 past its end.
    return EPOCH + timedelta(seconds=min(seconds, _LAST_SECOND))


def span_of(series: Series) -> Span:
    return Span(bars=len(series), first=time_of(series[0, TIME]), last=time_of(series[-1, TIME]))


def packed_columns(series: Series) -> list[bytes]:
    return [packed(column) for column in series.T]


def newest_time(times: bytes) -> datetime | None:
    """Gives the last time in a packed column of times."""
    return time_of(struct.unpack("<d", times[-VALUE_BYTES:])[0]) if times else None


def last(series: Series, count: int) -> Series:
    """Gives exactly the newest `count` rows. Those from before the first bar are NaN."""
    if len(series) >= count:
        return series[len(series) - count :]
    return np.concatenate([np.full((count - len(series), COLUMNS), nan), series])
