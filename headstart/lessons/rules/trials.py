"""The test that certifies one choice of a frozen lesson, on labels that were drawn at random from its sure answers.

It is an e-process: the likelihood ratio of a lower error rate against the risk. If the true rate is over
the risk, Ville's inequality says that it ever reaches 1/alpha with a chance of at most alpha. So it may be looked at
after every label. The alphas of all attempts at a choice add up to 5%, so trying again costs no confidence either.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel
from scipy.stats import binom

from headstart.sessions.answers.audit import Evidence

MISTAKEN = 0.05
FIRST_SHARE = 0.7
# The error rate that it bets on, as a share of the risk. Labels are noisy, so far lower ones are seldom seen.
ALTERNATIVE = 0.45
# It gives up below this e-value, or after as many labels as would have this many errors at the risk.
HOPELESS, MOST_ERRORS = 0.05, 40
# For a count of labels to expect, the true rate as a share of the risk.
LIKELY = 0.3
# The share of a choice's answers that a first trial is for, by how often it has failed in a row.
COVERAGES = 0.36, 0.25, 0.15
# After an easy pass, the next lesson's trial takes in this share of the other answers too.
WIDER = 0.35


class Trial(BaseModel):
    choice: str
    threshold: float
    risk: float
    alpha: float
    coverage: float
    drawn: list[str] = []
    """The stories' ids, in the order of their drawing."""
    sample: tuple[int, int] | None = None
    """If it passed on a file, how many of its answers were checked there, and how many were wrong."""


class Outcome(NamedTuple):
    state: Literal["open", "passed", "failed", "withdrawn"]
    checked: int
    wrong: int
    to_go: int = 0


def alpha_of(attempt: int) -> float:
    """The first attempt is number 1."""
    return MISTAKEN * (FIRST_SHARE if attempt == 1 else (1 - FIRST_SHARE) / (attempt * (attempt - 1)))


def outcome(trial: Trial, errors: Iterable[bool | None]) -> Outcome:
    """Takes whether each drawn answer was wrong. Those after the first that has no label yet do not count.

    Once it has passed, the rest go to the audit.
    """
    checked, wrong = trial.sample or (0, 0)
    audit = Evidence() if trial.sample else None
    for error in errors:
        if error is None:
            break
        checked, wrong = checked + 1, wrong + error
        if audit:
            if (audit := audit.after(trial.risk, disagreed=False, wrong=error)).exceeded:
                return Outcome("withdrawn", audit.audits, audit.errors)
        elif (value := _e_value(trial.risk, checked, wrong)) >= 1 / trial.alpha:
            audit = Evidence()
        elif value < HOPELESS or checked * trial.risk >= MOST_ERRORS:
            return Outcome("failed", checked, wrong)
    if audit:
        return Outcome("passed", checked, wrong)
    return Outcome("open", checked, wrong, labels_to_go(trial.risk, trial.alpha, checked, wrong))


def labels_to_go(risk: float, alpha: float, checked: int = 0, wrong: int = 0, rate: float = LIKELY) -> int:
    """Counts the labels that a pass takes, if from here on `rate` times the risk are wrong."""
    more = 1
    while _e_value(risk, checked + more, wrong + more * rate * risk) < 1 / alpha:
        more += 1 + more // 20
    return more


def on_a_sample(choice: str, answers: Sequence[tuple[float, bool]], risk: float, alpha: float) -> Trial | None:
    """Takes the gap of each of a choice's answers, and whether it was wrong. Gives the trial if it passes.

    It tests the surest third and then ever more, and stops at the first failure. So all its tests share one alpha.
    """
    ranked = sorted(answers, key=lambda each: -each[0])
    # Enough to pass with one error.
    fewest = next(count for count in range(2, 10**6) if binom.cdf(1, count, risk) <= alpha)
    passed = None
    for count in range(min(len(ranked), max(fewest, len(ranked) // 3)), len(ranked) + 1):
        threshold = ranked[count][0] if count < len(ranked) else 0.0
        sure = [error for gap, error in ranked[:count] if gap > threshold]
        if not sure or binom.cdf(sum(sure), len(sure), risk) > alpha:
            break
        share, sample = len(sure) / len(ranked), (len(sure), sum(sure))
        passed = Trial(choice=choice, threshold=threshold, risk=risk, alpha=alpha, coverage=share, sample=sample)
    return passed


def _e_value(risk: float, checked: float, wrong: float) -> float:
    log = wrong * math.log(ALTERNATIVE) + (checked - wrong) * math.log((1 - ALTERNATIVE * risk) / (1 - risk))
    return math.exp(min(log, 700))
