"""Sets the returns that followed a signal beside those of all bars, with an interval that allows for overlap."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from headstart.backtest.signals import Signal
from headstart.sessions.expressions.series import Floats

CONFIDENCE = 0.95
FEWEST_APART = 20
# The variance counts returns as related if they start within so many holding periods of each other.
BANDWIDTH = 4


@dataclass(frozen=True)
class Returns:
    """Returns and shares are fractions."""

    count: int = 0
    apart: int = 0
    """The most returns that share no time with each other, on any symbol."""
    mean: float | None = None
    median: float | None = None
    base_mean: float | None = None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    up: float | None = None
    base_up: float | None = None


def returns_after(signal: Signal, horizon: int) -> Returns:
    """Each symbol's base rate weighs as much as that symbol's share of the returns."""
    found, bases, bases_up, starts, ends, times, weights, excesses = (list[Floats]() for _ in range(8))
    for market, taken, possible in signal.entries.values():
        returns = market.returns(horizon)
        taken, possible = (places[np.isfinite(returns[places])] for places in (taken, possible))
        if not len(taken):
            continue
        base = returns[possible]
        found.append(returns[taken])
        bases.append(np.full(len(taken), base.mean()))
        bases_up.append(np.full(len(taken), (base > 0).mean()))
        starts.append(market.times[taken])
        ends.append(market.times[market.exits(horizon)[taken]])
        times.append(market.times[possible])
        weights.append(np.isin(possible, taken).astype(np.float64) - len(taken) / len(base))
        excesses.append(base - base.mean())
    if not found:
        return Returns()
    returns, base, start, end = map(np.concatenate, (found, bases, starts, ends))
    difference, apart = float((returns - base).mean()), _apart(start, end)
    # Each bar's part in the difference, as a firing and as one of the base. The parts add up to 0.
    weight, excess = np.concatenate(weights), np.concatenate(excesses)
    parts = (weight * excess - difference * (weight > 0)) / len(returns)
    margin = _margin(np.concatenate(times), parts, start, end, apart) if apart >= FEWEST_APART else None
    return Returns(
        count=len(returns),
        apart=apart,
        mean=float(returns.mean()),
        median=float(np.median(returns)),
        base_mean=float(base.mean()),
        difference=difference,
        low=None if margin is None else difference - margin,
        high=None if margin is None else difference + margin,
        up=float((returns > 0).mean()),
        base_up=float(np.concatenate(bases_up).mean()),
    )


def _apart(starts: Floats, ends: Floats) -> int:
    count, free_from = 0, -np.inf
    for end, start in sorted(zip(ends.tolist(), starts.tolist(), strict=True)):
        if start > free_from:
            count, free_from = count + 1, end
    return count


def _margin(times: Floats, parts: Floats, starts: Floats, ends: Floats, apart: int) -> float:
    """Uses Driscoll and Kraay's standard error, which is Newey and West's of the sums over symbols."""
    clock, ticks = np.unique(times, return_inverse=True)
    held = int(np.median(np.searchsorted(clock, ends) - np.searchsorted(clock, starts))) + 1
    width = BANDWIDTH * held
    totals = np.cumsum(np.pad(np.bincount(ticks, parts), width))
    variance = np.square(totals[width:] - totals[:-width]).sum() / width
    # Bartlett's weights leave out about this much of what overlapping returns share, and of what the mean took up.
    spans = max(2, min(apart, len(clock) / width))
    variance /= (1 - (held - 1 / held) / (3 * width)) * (1 - 1 / spans)
    return float(stdtrit(1.5 * spans - 1, (1 + CONFIDENCE) / 2) * np.sqrt(variance))
