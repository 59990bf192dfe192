"""Figures about the last `window` bars. The summary shows them to the model, and the label rules judge by them.

Decimals keep any finite price from overflowing. A figure is None where the bars don't define it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

from headstart.schemas.profile import Figure, Profile
from headstart.schemas.records import Bar


@dataclass(frozen=True)
class Measure:
    value: Decimal
    unit: str = "%"


def measure(figure: Figure, bars: Sequence[Bar], profile: Profile) -> Measure | None:
    return _MEASURES[figure](bars[-profile.window :]) if len(bars) > 1 else None


def _change(bars: Sequence[Bar]) -> Measure:
    return _relative(_exact(bars[0].close), _exact(bars[-1].close))


def _volatility(bars: Sequence[Bar]) -> Measure | None:
    """The mean move from close to close, in the later half against the earlier."""
    return _later_against_earlier([abs(b - a) for a, b in pairwise(_exact(bar.close) for bar in bars)])


def _volume(bars: Sequence[Bar]) -> Measure | None:
    volumes = [_exact(bar.volume) for bar in bars if bar.volume is not None]
    return _later_against_earlier(volumes) if len(volumes) == len(bars) else None


def _range(bars: Sequence[Bar]) -> Measure:
    """Places the last close, from -100% at the lowest close to +100% at the highest."""
    closes = [_exact(bar.close) for bar in bars]
    low, high = min(closes), max(closes)
    return Measure(100 * (2 * closes[-1] - high - low) / ((high - low) or 1))


def _later_against_earlier(values: Sequence[Decimal]) -> Measure | None:
    if not (half := len(values) // 2):
        return None
    return _relative(sum(values[:half], Decimal()) / half, sum(values[-half:], Decimal()) / half)


def _relative(before: Decimal, after: Decimal) -> Measure:
    """The sign is right for negative prices too. From zero there is no percentage."""
    return Measure(100 * (after - before) / abs(before)) if before else Measure(after, unit="")


def _exact(value: float) -> Decimal:
    return Decimal(repr(value))


_MEASURES: dict[Figure, Callable[[Sequence[Bar]], Measure | None]] = {
    "change": _change,
    "volatility": _volatility,
    "volume": _volume,
    "range": _range,
}
