"""Fits a read-out's scale and bias by logistic regression on the model's own margins."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from headstart.schemas.calibration import ReadOut
from headstart.sessions.answers.gate import margins
from headstart.sessions.prompt.branches import Reading

# Without it the scale would grow without bound wherever the margins separate the classes.
RIDGE = 0.05


def fit_read_out(readings: Sequence[Reading], labels: Sequence[int]) -> ReadOut:
    """Each class weighs the same, so that a long bull market cannot pass for skill."""
    raw = np.array([margins(reading.scores) for reading in readings])
    scaler = StandardScaler().fit(raw)
    fitted = LogisticRegression(C=1 / (2 * RIDGE), class_weight="balanced", tol=1e-8, max_iter=1000)
    fitted.fit(scaler.transform(raw), labels)
    terms = np.column_stack([fitted.coef_, fitted.intercept_])
    # A read-out gives each choice's margin over the last. With two, scikit-learn gives the last's over the first.
    terms = terms[:-1] - terms[-1] if len(terms) > 1 else -terms
    scale = terms[:, :-1] / scaler.scale_
    return ReadOut(scale=scale.tolist(), bias=(terms[:, -1] - scale @ scaler.mean_).tolist())
