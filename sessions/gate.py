"""The confidence gate (the paper's equation 12), and the read-out that it judges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from headstart.schemas.calibration import ReadOut
from headstart.sessions.branches import Branch, Reading


@dataclass(frozen=True)
class Verdict:
    answer: str
    gap: float
    probabilities: dict[str, float]


@dataclass(frozen=True)
class GateDecision:
    verdict: Verdict
    top_token: int
    gap: float
    fired: bool


def margins(scores: Sequence[float]) -> list[float]:
    return [score - scores[-1] for score in scores[:-1]]


def choose(choices: Sequence[str], scores: Sequence[float], read_out: ReadOut | None = None) -> Verdict:
    if read_out is not None:
        raw = margins(scores)
        scaled = (
            sum(weight * margin for weight, margin in zip(row, raw, strict=True)) for row in read_out.scale
        )
        scores = [*(value + bias for value, bias in zip(scaled, read_out.bias, strict=True)), 0.0]
    best, second = sorted(scores, reverse=True)[:2]
    weights = [math.exp(score - best) for score in scores]
    probabilities = {choice: weight / sum(weights) for choice, weight in zip(choices, weights, strict=True)}
    return Verdict(choices[list(scores).index(best)], best - second, probabilities)


def decide(
    ready: Reading, header: Branch, choices: Sequence[str], read_out: ReadOut | None, threshold: float
) -> GateDecision:
    """Fires if the gap clears the threshold and the top token is in the fast-answer set.

    A calibration reweighs the answers against each other. It cannot fire the gate for a model
    that would rather say something else.
    """
    verdict = choose(choices, ready.scores, read_out)
    fast_answers = [tokens[0] for tokens in header.choices]
    top_token, gap = ready.top_logits[0][0], ready.raw_gap
    if read_out is not None and top_token in fast_answers:
        top_token, gap = fast_answers[choices.index(verdict.answer)], verdict.gap
    # Where two answers start with one token, that token's lead says nothing about which is meant.
    meant = [choice for choice, token in zip(choices, fast_answers, strict=True) if token == top_token]
    admissible = verdict.answer in meant and (len(meant) == 1 or read_out is not None)
    return GateDecision(verdict, top_token, gap, fired=admissible and gap > threshold)
