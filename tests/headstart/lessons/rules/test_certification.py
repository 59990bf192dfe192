import random

import pytest

from headstart.lessons.rules.certification import Rate, Trial, certify, majority_baseline, windows_needed
from headstart.lessons.teaching.calibration import fit_read_out
from headstart.sessions.answers import gate
from headstart.sessions.prompt.branches import Reading


def trials(count, gap=5.5, *, wrong=False, disagrees=False, admissible=True):
    return [Trial("up", "down" if disagrees else "up", "down" if wrong else "up", gap, admissible)] * count


@pytest.mark.parametrize(("risk", "needed"), [(0.05, 59), (0.02, 149), (0.01, 299)])
def test_a_certificate_takes_just_enough_windows_without_a_failure(risk, needed):
    assert windows_needed(risk) == needed
    assert certify(trials(30), trials(needed), risk).threshold == 0
    short = certify(trials(30), trials(needed - 1) + trials(5, admissible=False), risk)
    assert short.threshold is None
    assert f"needs {needed}" in short.reason


def test_the_papers_sixteen_errors_in_121_certify_a_fifth_and_no_less_than_19_percent():
    held_out = trials(105) + trials(16, wrong=True)
    assert certify(held_out, held_out, 0.195).threshold is not None
    assert certify(held_out, held_out, 0.19).threshold is None


@pytest.mark.parametrize("failure", ["wrong", "disagrees"])
def test_errors_and_disagreements_each_stop_the_search(failure):
    held_out = trials(200) + trials(50, gap=3.2) + trials(20, gap=1.2, **{failure: True})
    certificate = certify(trials(30), held_out, 0.02)
    assert (certificate.passed, certificate.threshold) == ((5, 4, 3.5, 3, 2.5, 2, 1.5), 1.5)
    assert "at a threshold of 1, 270 of 270" in certificate.reason


def test_a_model_that_always_agrees_with_itself_is_not_certified():
    held_out = trials(300) + trials(200, wrong=True)
    assert certify(held_out, held_out, 0.05).threshold is None
    assert majority_baseline(held_out) == Rate(300, 500)


def test_certificates_are_wrong_no_more_often_than_their_confidence_allows():
    draws, risk = random.Random(0), 0.05

    def sample(count):
        # Whatever the threshold, the true risk is just above the one sought.
        return [trials(1, draws.uniform(0, 9), wrong=draws.random() < 0.052)[0] for _ in range(count)]

    issued = [certify(sample(40), sample(200), risk).threshold is not None for _ in range(300)]
    assert sum(issued) <= 0.05 * len(issued)


def test_wilson_intervals():
    assert Rate(81, 263).wilson == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert str(Rate(0, 20)) == "0.0% (0.0% to 16.1%)"


def test_a_fit_makes_a_small_biased_margin_decisive_without_leaning_to_the_majority():
    draws = random.Random(0)
    labels = [0] * 90 + [1] * 10
    readings = [Reading([], (draws.gauss(1.2 - 0.6 * label, 0.05), 0), ()) for label in labels]
    read_out = fit_read_out(readings, labels)
    verdicts = [gate.choose(("up", "down"), reading.scores, read_out) for reading in readings]
    assert [verdict.answer for verdict in verdicts] == ["up"] * 90 + ["down"] * 10
    assert min(verdict.gap for verdict in verdicts) > gate.PAPER_THRESHOLD
    assert -read_out.bias[0] / read_out.scale[0][0] == pytest.approx(0.9, abs=0.05)


def test_a_flat_class_is_found_between_the_other_two():
    labels = [0, 1, 2] * 20
    readings = [Reading([], ({0: 6, 1: 4, 2: 5}[label], 5, 0), ()) for label in labels]
    read_out = fit_read_out(readings, labels)
    assert [gate.choose("udf", reading.scores, read_out).answer for reading in readings[:3]] == ["u", "d", "f"]
