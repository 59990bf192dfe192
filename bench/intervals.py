"""Bootstrap intervals for figures that were measured on the same cases."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000


def mean_of(values: Sequence[float]) -> str:
    """Writes the mean with its 95% interval."""
    return ratio_of(values, [1] * len(values), digits=1)


def ratio_of(values: Sequence[float], bases: Sequence[float], digits: int = 2) -> str:
    """Writes the ratio of two sums with its 95% interval. The two values of a case are drawn together."""
    draws = _draws(len(values))
    ratios = np.asarray(values)[draws].sum(1) / np.asarray(bases)[draws].sum(1)
    return _written(sum(values) / sum(bases), ratios, digits)


def median_of(values: Sequence[float], digits: int = 2) -> str:
    """Writes the median with its 95% interval. One stall would move a mean of short times far."""
    return _written(float(np.median(values)), np.median(np.asarray(values)[_draws(len(values))], 1), digits)


def _draws(count: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).integers(count, size=(RESAMPLES, count))


def _written(figure: float, resampled: NDArray[np.float64], digits: int) -> str:
    low, high = np.percentile(resampled, [2.5, 97.5])
    return f"{figure:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"
