"""Synthetic minute bars."""

import random
from collections.abc import Iterator
from itertools import count

from headstart.schemas.records import Bar


def random_walk(seed: object = 0) -> Iterator[Bar]:
    """The price is pulled back to its level, so that a bar's length in tokens stays the same."""
    steps, price = random.Random(str(seed)), 2500.0
    for minute in count():
        price += price * steps.gauss(0, 0.01) + 0.005 * (2500 - price)
        yield Bar.model_validate({"time": 1_700_000_000 + 60 * minute, "close": round(price, 2)})
