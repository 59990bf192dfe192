"""Picks the gate's threshold by Learn-then-Test, and scores answers against their labels."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.stats import binom, binomtest

from headstart.schemas.calibration import Certificate

CONFIDENCE = 0.95
# Fixed before any data is seen, strict to loose.
THRESHOLDS = (8.0, 7.0, 6.0, 5.0, 4.0, 3.5, 3.0, 2.5, 2.0, 1.5, 1.0, 0.5, 0.0)
# A lesson has more rows to certify on, and each step that passes is coverage gained.
FINE_THRESHOLDS = tuple(step / 10 for step in range(160, -1, -1))


@dataclass(frozen=True)
class Trial:
    """One window: what would be served, what the fall-through says, and what is right."""

    answer: str
    fall_through: str
    label: str
    gap: float
    admissible: bool


@dataclass(frozen=True)
class Rate:
    count: int
    of: int

    @property
    def share(self) -> float:
        return self.count / self.of if self.of else math.nan

    @property
    def wilson(self) -> tuple[float, float]:
        if not self.of:
            return 0.0, 1.0
        low, high = binomtest(self.count, self.of).proportion_ci(CONFIDENCE, method="wilson")
        return float(low), float(high)

    def __str__(self) -> str:
        low, high = self.wilson
        return f"{self.share:.1%} ({low:.1%} to {high:.1%})" if self.of else "no windows"


@dataclass(frozen=True)
class GateScore:
    coverage: Rate
    errors: Rate
    disagreements: Rate

    @property
    def failures(self) -> int:
        return max(self.errors.count, self.disagreements.count)


def accepted(trials: Sequence[Trial], threshold: float) -> list[Trial]:
    return [trial for trial in trials if trial.admissible and trial.gap > threshold]


def score_gate(trials: Sequence[Trial], threshold: float) -> GateScore:
    served = accepted(trials, threshold)
    return GateScore(
        coverage=Rate(len(served), len(trials)),
        errors=Rate(sum(trial.answer != trial.label for trial in served), len(served)),
        disagreements=Rate(sum(trial.answer != trial.fall_through for trial in served), len(served)),
    )


def accuracy(trials: Sequence[Trial], label: str | None = None, *, fall_through: bool = False) -> Rate:
    """Gives the share of right answers, in one class or in all."""
    chosen = [trial for trial in trials if label in (None, trial.label)]
    return Rate(
        sum((trial.fall_through if fall_through else trial.answer) == trial.label for trial in chosen), len(chosen)
    )


def majority_baseline(trials: Sequence[Trial]) -> Rate:
    return Rate(max(Counter(trial.label for trial in trials).values(), default=0), len(trials))


def windows_needed(risk: float) -> int:
    """The fewest accepted windows that can certify this risk, and only if none of them fails."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-risk))


def certify(
    fitted_on: Sequence[Trial], held_out: Sequence[Trial], risk: float, grid: Sequence[float] = THRESHOLDS
) -> Certificate:
    """Tests thresholds strict to loose and stops at the first failure, so together they err at most 5% of the time.

    A threshold must pass on errors and on disagreements. Needing both costs no confidence.
    """
    passed = []
    reason = "every threshold tried passed"
    for threshold in grid[_first_to_try(fitted_on, len(held_out), risk, grid) :]:
        score = score_gate(held_out, threshold)
        if binom.cdf(score.failures, score.coverage.count, risk) > 1 - CONFIDENCE:
            reason = _why_it_failed(threshold, score, risk)
            break
        passed.append(threshold)
    return Certificate(
        risk=risk,
        confidence=CONFIDENCE,
        windows=len(held_out),
        passed=tuple(passed),
        threshold=min(passed, default=None),
        reason=reason,
    )


def _first_to_try(fitted_on: Sequence[Trial], windows: int, risk: float, grid: Sequence[float]) -> int:
    """Starts where the fitting data predicts the strongest pass. A stricter start would accept too few windows."""

    def predicted_p_value(index: int) -> float:
        score = score_gate(fitted_on, grid[index])
        scale = windows / len(fitted_on)
        return float(binom.cdf(round(score.failures * scale), round(score.coverage.count * scale), risk))

    return min(range(len(grid)), key=predicted_p_value)


def _why_it_failed(threshold: float, score: GateScore, risk: float) -> str:
    found = f"at a threshold of {threshold:g}, {score.coverage.count} of {score.coverage.of} windows were accepted"
    if not score.failures:
        return f"{found}, and a risk of {risk * 100:g}% needs {windows_needed(risk)}"
    disagreed = f" and {score.disagreements.count} disagreed with the fall-through" if score.disagreements.count else ""
    return f"{found}; {score.errors.count} were wrong{disagreed}, which does not rule out a risk above {risk * 100:g}%"
