"""The confidence gate (the paper's equation 12), and the read-out that it judges."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from headstart.schemas.calibration import Certificate, ReadOut
from headstart.schemas.profile import GateSettings
from headstart.sessions.prompt.branches import Branch, Reading

PAPER_THRESHOLD = 2.0


class Verdict(NamedTuple):
    answer: str
    gap: float
    probabilities: dict[str, float]


class ReadyDistribution(NamedTuple):
    verdict: Verdict
    top_token: int
    gap: float
    admissible: bool
    """Whether the top token is in the fast-answer set."""

    def fires(self, threshold: float) -> bool:
        return self.admissible and self.gap > threshold


def margins(scores: Sequence[float]) -> list[float]:
    return [score - scores[-1] for score in scores[:-1]]


def choose(choices: Sequence[str], scores: Sequence[float], read_out: ReadOut | None = None) -> Verdict:
    if read_out is not None:
        raw = margins(scores)
        scaled = (sum(weight * margin for weight, margin in zip(row, raw, strict=True)) for row in read_out.scale)
        scores = [*(value + bias for value, bias in zip(scaled, read_out.bias, strict=True)), 0.0]
    best, second = sorted(scores, reverse=True)[:2]
    weights = [math.exp(score - best) for score in scores]
    total = sum(weights)
    probabilities = {choice: weight / total for choice, weight in zip(choices, weights, strict=True)}
    return Verdict(choices[scores.index(best)], best - second, probabilities)


def read(ready: Reading, header: Branch, choices: Sequence[str], read_out: ReadOut | None) -> ReadyDistribution:
    """Gives the header's ready distribution. A calibration reweighs the answers, and never replaces another token."""
    verdict = choose(choices, ready.scores, read_out)
    fast_answers = [tokens[0] for tokens in header.choices]
    top_token = ready.top_logits[0][0]
    gap = ready.raw_gap
    if read_out is not None and top_token in fast_answers:
        top_token = fast_answers[choices.index(verdict.answer)]
        gap = verdict.gap
    # Where two answers start with one token, that token's lead says nothing about which is meant.
    meant = [choice for choice, token in zip(choices, fast_answers, strict=True) if token == top_token]
    admissible = verdict.answer in meant and (len(meant) == 1 or read_out is not None)
    return ReadyDistribution(verdict, top_token, gap, admissible)


def threshold(settings: GateSettings, certificate: Certificate | None) -> float:
    if settings.threshold is not None:
        return settings.threshold
    return certificate.threshold if certificate and certificate.threshold is not None else PAPER_THRESHOLD


def allowance(noise: float, read_out: ReadOut | None) -> float:
    """Gives how far a gap can move when each raw margin moves by `noise`, which a read-out scales."""
    if not noise or read_out is None:
        return noise
    rows = [*read_out.scale, [0.0] * len(read_out.bias)]
    return noise * max(sum(abs(a - b) for a, b in zip(*pair, strict=True)) for pair in combinations(rows, 2))


def why_uncertified(certificate: Certificate | None) -> str | None:
    """Says why the gate is shut, if a certificate was sought and not earned."""
    if certificate and certificate.threshold is None:
        return f"no threshold could be certified: {certificate.reason}"
    return None
