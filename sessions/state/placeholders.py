"""Zeros that stand for no price, as on a day when a stock was suspended. The file reader applies these rules too."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headstart.schemas.records import Bar, Quote, Trade

# A rate or a spread can really be zero, but then it comes near zero at other times.
STEPS_FROM_ZERO, FEWEST_PRICES = 10, 3


def far_from_zero(prices: Any) -> bool:
    prices = np.asarray(prices, float)
    prices = prices[prices != 0]
    return len(prices) >= FEWEST_PRICES and bool(prices.min() > STEPS_FROM_ZERO * np.median(np.abs(np.diff(prices))))


def is_placeholder(record: Bar | Trade | Quote, closes: Callable[[], Sequence[float]]) -> bool:
    """A zero is one if the record's other figures are zero too, or if the symbol's prices keep far from zero."""
    if isinstance(record, Quote):
        return not record.bid or not record.ask
    if record.close if isinstance(record, Bar) else record.price:
        return False
    empty = (
        record.size == 0
        if isinstance(record, Trade)
        else record.high == 0 == record.low or (record.high is None and record.volume == 0)
    )
    return empty or far_from_zero(closes())


def without_zeros(bar: Bar) -> Bar:
    """A day with no trade may keep its close alone, and old bars may lack their open."""
    if bar.high == 0 < bar.close:
        return bar.model_copy(update=dict.fromkeys(("open", "high", "low")))
    return bar.model_copy(update={"open": None}) if bar.open == 0 < (bar.low or 0) else bar
