import math

import pytest

from headstart.schemas.calibration import ReadOut
from headstart.sessions.answers import gate
from headstart.sessions.prompt.branches import Branch, Reading

UP, DOWN, OTHER = 1, 2, 3
CHOICES = ("up", "down")
HEADER = Branch((0,), ((UP,), (DOWN,)))
SHIFTED = ReadOut(scale=[[10]], bias=[-8])


def ready(logits, read_out=None, header=HEADER):
    top = sorted(logits.items(), key=lambda entry: -entry[1])
    return gate.read(Reading(top, (logits[UP], logits[DOWN]), ()), header, CHOICES, read_out)


@pytest.mark.parametrize(
    ("logits", "fires"),
    [
        ({UP: 5, DOWN: 2.9, OTHER: 0}, True),
        ({UP: 5, DOWN: 3, OTHER: 0}, False),
        ({UP: 5, DOWN: 0, OTHER: 4}, False),
        ({UP: 5, DOWN: 0, OTHER: 9}, False),
    ],
)
def test_uncalibrated_it_is_the_papers_rule_on_raw_logits(logits, fires):
    assert ready(logits).fires(gate.PAPER_THRESHOLD) is fires


def test_a_calibration_can_turn_the_answer_and_widen_the_gap():
    read = ready({UP: 5.5, DOWN: 5, OTHER: 0}, SHIFTED)
    assert (read.verdict.answer, read.top_token, read.gap, read.fires(2)) == ("down", DOWN, 3, True)
    assert read.verdict.probabilities["down"] == pytest.approx(1 / (1 + math.exp(-3)))


def test_a_calibration_does_not_speak_for_a_model_that_says_something_else():
    assert not ready({UP: 5, DOWN: 0, OTHER: 6}, SHIFTED).fires(0)


def test_a_token_that_starts_both_answers_fires_nothing():
    assert not ready({UP: 9, DOWN: 0}, header=Branch((0,), ((UP, 7), (UP, 8)))).fires(0)


@pytest.mark.parametrize(
    ("read_out", "expected"), [(None, 0.5), (SHIFTED, 5), (ReadOut(scale=[[2, -1], [-1, 3]], bias=[0, 0]), 3.5)]
)
def test_a_read_out_scales_the_noise_that_a_gap_is_allowed(read_out, expected):
    assert gate.allowance(0.5, read_out) == expected
