import random

import pytest

from headstart.bench.quality.confidence import attempts_alone
from headstart.lessons.rules import trials
from headstart.lessons.rules.trials import Trial, alpha_of, on_a_sample, outcome

TRIAL = Trial(choice="bad", threshold=1, risk=0.1, alpha=alpha_of(1), coverage=0.5)


def test_all_attempts_together_risk_five_percent():
    assert sum(map(alpha_of, range(1, 10_000))) == pytest.approx(0.05, abs=1e-5)
    assert sum(map(alpha_of, range(1, 10_000))) < 0.05


def test_a_clean_run_passes_when_it_said_it_would():
    needed = next(count for count in range(99) if outcome(TRIAL, [False] * count).state == "passed")
    assert 0.9**needed <= TRIAL.alpha, "no test may pass on fewer than the exact binomial one needs"
    assert needed <= trials.labels_to_go(0.1, TRIAL.alpha, rate=0) <= needed + 3


def test_labels_after_a_missing_one_do_not_count():
    assert outcome(TRIAL, [False] * 10 + [None] + [False] * 200)[:3] == ("open", 10, 0)


def test_errors_fail_it_and_after_a_pass_withdraw_it():
    assert outcome(TRIAL, [True] * 4).state == "failed"
    assert outcome(TRIAL, [False] * 60 + [True]).state == "passed"
    assert outcome(TRIAL, [False] * 60 + [True] * 8).state == "withdrawn"


def test_trying_again_and_stopping_at_a_pass_keeps_the_confidence(monkeypatch):
    def false_certificates():
        draws = random.Random(0)
        return sum(attempts_alone(0.3, 0.3, draws) for _ in range(600)) / 600

    assert 0 < false_certificates() <= 0.05
    monkeypatch.setattr(trials, "alpha_of", lambda _: 0.05)
    assert false_certificates() > 0.1, "without the spending of alpha, this simulation must show it"


def test_a_sample_certifies_the_sure_answers_and_not_the_rest():
    answers = [(5 - number / 100, number >= 150 and number % 2 == 0) for number in range(300)]
    trial = on_a_sample("bad", answers, 0.1, 0.03)
    sure = [wrong for gap, wrong in answers if gap > trial.threshold]
    assert (len(sure), sum(sure)) == trial.sample
    assert 150 <= len(sure) < 175
    assert on_a_sample("bad", [(gap, number % 7 == 0) for number, (gap, _) in enumerate(answers)], 0.1, 0.03) is None


def test_samples_at_the_risk_seldom_pass():
    draws = random.Random(0)
    samples = ([(draws.random(), draws.random() < 0.2) for _ in range(120)] for _ in range(400))
    assert sum(on_a_sample("bad", each, 0.2, 0.03) is not None for each in samples) <= 0.05 * 400
