"""Bootstrap intervals for figures that were measured on the same cases."""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000


def mean_of(values: Sequence[float], digits: int = 1) -> str:
    """Writes the mean with its 95% interval."""
    return ratio_of(values, [1] * len(values), digits)


def ratio_of(values: Sequence[float], bases: Sequence[float], digits: int = 2) -> str:
    """Writes the ratio of two sums with its 95% interval. The two values of a case are drawn together."""
    draws = np.random.default_rng(0).integers(len(values), size=(RESAMPLES, len(values)))
    low, high = np.percentile(np.asarray(values)[draws].sum(1) / np.asarray(bases)[draws].sum(1), [2.5, 97.5])
    return f"{sum(values) / sum(bases):.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"
