"""Fits a linear head on a frozen model's hidden states, and reads states with one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from headstart.lessons.rules.not_news import probe
from headstart.schemas.base import digest
from headstart.schemas.calibration import Certificate
from headstart.schemas.lessons import Head, Lesson, Report
from headstart.sessions.answers.basis import question_id
from headstart.sessions.prompt.branches import Reading

State = NDArray[np.float16]

# The inverse strength of the penalty, on a state of this width, and on the few scores of the choices.
LOOSENESS, WIDTH, LOOSENESS_OF_SCORES = 0.004, 2048, 1.0
# The penalty would hide a rare choice, so its examples together weigh at least this much of an even share.
RARE = 0.75
# A choice that no example has is never the answer.
NEVER = -30.0
# A state is strange if it lies so many times as far out as all but a hundredth of the examples'.
FAR = 2.0
FEWEST_TO_TELL_STRANGE = 100


@dataclass(frozen=True)
class Reader:
    """All that decides the state in which a story leaves the news model."""

    model: str
    fingerprint: str
    depth: int
    question: str
    choices: tuple[str, ...]
    cue: str

    @classmethod
    def of(cls, lesson: Lesson) -> "Reader":
        assert lesson.head
        return cls(
            lesson.model, lesson.model_fingerprint, lesson.head.depth, lesson.question, lesson.choices, lesson.cue
        )

    def key(self, text: str, symbol: str) -> str:
        cue = self.cue.replace("{symbol}", symbol)
        return digest(self.fingerprint, self.depth, self.question, self.choices, cue, " ".join(text.split()))

    def lesson(self, head: Head, created: datetime, **fields: Any) -> Lesson:
        """Without a `certificate` and a `report` among the fields, it has none."""
        unchecked = {"certificate": Certificate.none(0.1, "it is checked on the feed"), "report": Report.empty()}
        return Lesson(
            key=f"{digest('head', self.fingerprint)}-{question_id('headline', self.question, self.choices)}",
            model=self.model,
            model_fingerprint=self.fingerprint,
            created=created,
            about="headline",
            question=self.question,
            choices=self.choices,
            cue=self.cue,
            head=head,
            files={},
            **unchecked | fields,
        )


def kept(hidden: NDArray[Any]) -> State:
    """Gives a hidden state as it is kept, and as every head reads it."""
    hidden = hidden.astype(np.float32)
    return np.asarray(hidden / np.sqrt(np.mean(hidden**2) + 1e-12), np.float16)


def state_of(reading: Reading) -> State:
    """Gives what a head reads: the hidden state, or with none the choices' scores, less their mean."""
    if reading.state is None:
        return np.asarray(np.subtract(reading.scores, np.mean(reading.scores)), np.float16)
    return kept(reading.state)


def fit(
    states: Sequence[State],
    labels: Sequence[int],
    choices: int,
    depth: int,
    examples: str,
    weights: Sequence[float] | None = None,
) -> Head:
    """The labels must have at least two of the choices."""
    from sklearn.linear_model import LogisticRegression  # a second to import, which a gateway never needs

    features = np.array(states, np.float32)
    mean, scale = features.mean(axis=0), features.std(axis=0)
    # Of a few examples, some dimensions agree by chance.
    scale = np.maximum(scale, 0.1 * np.median(scale) + 1e-6)
    standard = (features - mean) / scale
    looseness = _looseness(len(mean), choices)
    counts = Counter(labels)
    lifts = {label: max(1, RARE * len(labels) / len(counts) / count) for label, count in counts.items()}
    fitted = LogisticRegression(C=looseness, class_weight=lifts, max_iter=300, tol=1e-3).fit(standard, labels, weights)
    weight, bias = np.zeros((choices, len(mean))), np.full(choices, NEVER)
    # With two, scikit-learn gives only the second's margin over the first.
    halves = np.array([-0.5, 0.5]) if len(fitted.classes_) == 2 else np.ones(len(fitted.classes_))
    weight[fitted.classes_], bias[fitted.classes_] = halves[:, None] * fitted.coef_, halves * fitted.intercept_
    farthest = FAR * np.quantile((standard**2).mean(axis=1), 0.99) if len(labels) >= FEWEST_TO_TELL_STRANGE else 1e9
    return Head(
        depth=depth,
        mean=mean.astype("<f4").tobytes(),
        scale=scale.astype("<f4").tobytes(),
        weight=weight.astype("<f4").tobytes(),
        bias=tuple(bias.tolist()),
        farthest=float(farthest),
        examples=examples,
    )


def knowing_news(head: Head, news: Sequence[State], others: Sequence[State]) -> Head:
    """Has a head tell news from other text. Distance does not: a chat message lies as near as many a headline."""
    if not others or len(others[0]) == len(head.bias):
        return head
    looseness = _looseness(len(others[0]), len(head.bias))
    return head.model_copy(update={"not_news": probe(_standard(head, news), _standard(head, others), looseness)})


def readings(head: Head, states: Sequence[State]) -> list[Reading]:
    if not len(states):
        return []
    standard, weight = _standard(head, states), np.frombuffer(head.weight, "<f4")
    scores = log_softmax(standard @ weight.reshape(len(head.bias), -1).T + head.bias, axis=1)
    strange = (standard**2).mean(axis=1) > head.farthest
    if len(row := np.frombuffer(head.not_news, "<f4")):
        strange |= standard @ row[:-1] + row[-1] > 0
    return [
        Reading([], tuple(row), (), strange=far) for row, far in zip(scores.tolist(), strange.tolist(), strict=True)
    ]


def _looseness(width: int, choices: int) -> float:
    return LOOSENESS_OF_SCORES if width == choices else LOOSENESS * max(1, WIDTH / width)


def _standard(head: Head, states: Sequence[State]) -> NDArray[np.float32]:
    mean, scale = (np.frombuffer(each, "<f4") for each in (head.mean, head.scale))
    return np.asarray((np.array(states, np.float32) - mean) / scale)
