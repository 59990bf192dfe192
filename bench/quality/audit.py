"""The audit's alarm on simulated streams: how seldom it fires while the risk holds, and how soon after a drift."""

import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from headstart.sessions.answers.audit import Evidence

# Failure rates, as multiples of the certified risk.
STATIONARY, DRIFTS = (0.5, 1), (2.5, 5, 15)
AUDITS_BEFORE_DRIFT = 500


@dataclass(frozen=True)
class Scenario:
    drift: bool
    failure_rate: float
    runs: int
    alarms: int
    median_audits_to_alarm: float | None
    """Counted from the drift, where there is one."""


def simulate(risk: float, runs: int, audits: int, on_scenario: Callable[[], object]) -> list[Scenario]:
    """Errors and disagreements are drawn independently, each at the scenario's rate. A drift comes after
    `AUDITS_BEFORE_DRIFT` audits at half the certified risk."""
    draws = random.Random(0)

    def audits_to_alarm(rates: list[float]) -> int | None:
        evidence = Evidence()
        for rate in rates:
            evidence = evidence.after(risk, disagreed=draws.random() < rate, wrong=draws.random() < rate)
            if evidence.exceeded:
                return evidence.audits
        return None

    scenarios = []
    for multiple in STATIONARY + DRIFTS:
        rate, calm = min(1, risk * multiple), AUDITS_BEFORE_DRIFT if multiple in DRIFTS else 0
        ends = [audits_to_alarm([risk / 2] * calm + [rate] * audits) for _ in range(runs)]
        alarms = [end - calm for end in ends if end is not None]
        scenarios.append(Scenario(bool(calm), rate, runs, len(alarms), statistics.median(alarms) if alarms else None))
        on_scenario()
    return scenarios
