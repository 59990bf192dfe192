"""Fits a read-out's scale and bias by logistic regression on the model's own margins."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from headstart.schemas.calibration import ReadOut
from headstart.sessions.answers.gate import margins
from headstart.sessions.prompt.branches import Reading

# Without it the scale would grow without bound wherever the margins separate the classes.
RIDGE = 0.05


def fit_read_out(readings: Sequence[Reading], labels: Sequence[int]) -> ReadOut:
    """Each class weighs the same, so that a long bull market cannot pass for skill."""
    raw = np.array([margins(reading.scores) for reading in readings])
    count, width = raw.shape
    centre, spread = raw.mean(axis=0), raw.std(axis=0) + 1e-9
    features = np.column_stack([(raw - centre) / spread, np.ones(count)])
    weights = count / ((width + 1) * np.bincount(labels)[list(labels)])

    def loss(flat: NDArray[np.float64]) -> float:
        fitted = flat.reshape(width, width + 1)
        logits = np.column_stack([features @ fitted.T, np.zeros(count)])
        likelihood = weights @ log_softmax(logits, axis=1)[np.arange(count), labels]
        return float(RIDGE * (fitted[:, :-1] ** 2).sum() - likelihood)

    fitted = minimize(loss, np.zeros(width * (width + 1))).x.reshape(width, width + 1)
    scale = fitted[:, :-1] / spread
    return ReadOut(scale=scale.tolist(), bias=(fitted[:, -1] - scale @ centre).tolist())
