"""Bars as a table of floats, oldest first: a row for each bar, with NaN for a figure that it lacks."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import chain
from math import nan

import numpy as np
from numpy.typing import NDArray

from headstart.schemas.base import EPOCH
from headstart.schemas.records import Bar

Floats = NDArray[np.float64]
Series = Floats
"""Its shape is [bars, 6]: the figures, and then the time in seconds."""

FIGURES = "open", "high", "low", "close", "volume"
TIME = len(FIGURES)
COLUMNS = TIME + 1
BAR_BYTES = COLUMNS * 8


def of_bars(bars: Sequence[Bar]) -> Series:
    rows = [(bar.open, bar.high, bar.low, bar.close, bar.volume, bar.time.timestamp()) for bar in bars]
    return np.array([nan if x is None else x for x in chain.from_iterable(rows)]).reshape(-1, COLUMNS)


def packed(series: Series) -> bytes:
    return series.astype("<f8", copy=False).tobytes()


def unpacked(data: bytes) -> Series:
    return np.frombuffer(data, "<f8").reshape(-1, COLUMNS)


def time_of(seconds: float) -> datetime:
    return EPOCH + timedelta(seconds=seconds)


def last(series: Series, count: int) -> Series:
    """Gives exactly the newest `count` rows. Those from before the first bar are NaN."""
    if len(series) >= count:
        return series[len(series) - count :]
    return np.concatenate([np.full((count - len(series), COLUMNS), nan), series])
