import itertools

import pytest

from headstart.bench.quality.audit import simulate
from headstart.sessions.answers.audit import FALSE_ALARM, Evidence


def test_at_the_certified_risk_the_e_value_gains_nothing_on_average():
    """Which is all that Ville's inequality needs."""
    risk, audits, expected = 0.1, 8, 0.0
    for outcomes in itertools.product([False, True], repeat=audits):
        evidence = Evidence()
        for failed in outcomes:
            evidence = evidence.after(risk, disagreed=failed, wrong=failed)
        expected += sum(evidence.winnings) * risk ** sum(outcomes) * (1 - risk) ** (audits - sum(outcomes))
    assert expected == pytest.approx(1 - (audits + 1) ** -0.5)


@pytest.mark.parametrize("kind", ["disagreed", "wrong"])
def test_a_long_good_record_does_not_hide_a_drift_of_either_kind(kind):
    evidence = Evidence()
    for _ in range(20_000):
        evidence = evidence.after(0.02, disagreed=False, wrong=False)
    for _ in range(7):
        assert not evidence.exceeded or evidence.audits > 20_002
        evidence = evidence.after(0.02, **{"disagreed": False, "wrong": False, kind: True})
    assert evidence.exceeded


def test_stationary_streams_seldom_ring_and_drifting_ones_do():
    scenarios = simulate(risk=0.05, runs=100, audits=300, on_scenario=lambda: None)
    assert all(each.alarms <= FALSE_ALARM * each.runs for each in scenarios if not each.drift)
    assert all(each.alarms == each.runs for each in scenarios if each.failure_rate >= 0.25)
