"""Learns to tell a lesson's examples from text that is not news. What it takes for such text is not certified."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.lessons.rules.starters import ready
from headstart.schemas.lessons import Head, Likeness
from headstart.sessions.answers import likeness

# Added to the log-odds that a text is not news, since certifying one is worse than doubting a headline.
# But no more than this share of held-out examples may then be doubted.
SUSPICION, MOST_DOUBTED = 1.5, 0.01
FOLDS = 3


def probe(news: NDArray[Any], others: NDArray[Any], looseness: float) -> bytes:
    """Fits a row of weights and its bias, by which a text that scores over 0 is not news."""
    from sklearn.linear_model import LogisticRegression  # a second to import, which a gateway never needs
    from sklearn.model_selection import cross_val_predict

    fitted = LogisticRegression(C=looseness, class_weight="balanced", max_iter=300, tol=1e-3)
    features, kinds = np.concatenate([news, others]), [0] * len(news) + [1] * len(others)
    odds = cross_val_predict(fitted, features, kinds, cv=FOLDS, method="decision_function")[: len(news)]
    fitted.fit(features, kinds)
    bias = fitted.intercept_ + min(SUSPICION, -np.quantile(odds, 1 - MOST_DOUBTED))
    return np.append(fitted.coef_, bias).astype("<f4").tobytes()


def likeness_for(head: Head | None, told: Sequence[likeness.Told], *, with_symbols: bool) -> Likeness:
    """Describes a lesson's feed. Unless a head tells news by the hidden state, which is surer, the wording has to."""
    seen = likeness.likeness_of(told, with_symbols=with_symbols)
    if (head and head.not_news) or len(told) < FOLDS:
        return seen
    news = np.array([likeness.wording(text) for text, _ in told])
    others = np.array([likeness.wording(story.text) for story, _ in ready("not_news")])
    return seen.model_copy(update={"not_news": probe(news, others, 1.0)})
