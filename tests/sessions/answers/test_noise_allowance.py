from itertools import islice

import pytest

from headstart.local.capacity import random_walk
from headstart.schemas.base import EPOCH
from headstart.schemas.calibration import Calibration, Certificate, ReadOut
from headstart.schemas.profile import GateSettings, Profile
from headstart.schemas.queries import Question
from headstart.sessions.answers.basis import Trust
from headstart.sessions.answers.interpreter import Interpreter
from headstart.sessions.prompt.branches import Reading
from headstart.sessions.prompt.layout import Layout, question_key
from headstart.sessions.state.bars import Bars
from headstart.sessions.state.checkpoint import Checkpoint

DOUBLING = ReadOut(scale=[[2]], bias=[0])
CERTIFICATE = Certificate(risk=0.05, confidence=0.9, windows=500, passed=(3,), threshold=3, reason="")
QUESTION = Question(question="High or low?", choices=("high", "low"))


def read(model, noise, gap, threshold=None):
    """Gives the pre-position and a question's answer, whose calibrated gaps are both `gap`."""
    layout = Layout(model.tokenizer, profile := Profile(gate=GateSettings(threshold=threshold)))
    alike = {"model": "", "created": EPOCH, "windows": 500, "labels": "file", "certificate": CERTIFICATE}
    keys = "trend", question_key("trend", layout.question(QUESTION))
    fitted = {key: Calibration(key=key, question=DOUBLING, header=DOUBLING, **alike) for key in keys}
    interpreter = Interpreter("trend", layout, Trust(fitted, gap_noise=noise))
    bars = tuple(islice(random_walk(0), profile.window))
    state = Checkpoint(id="A", version=1, profile=profile, bars=Bars.of(bars), records=len(bars))
    (up, *_), (down, *_) = layout.header.choices
    reading = Reading([(up, gap / 2), (down, 0)], (gap / 2, 0), ())
    return interpreter.pre_position(state, reading), interpreter.answer(state, QUESTION, reading, "standing")


@pytest.mark.parametrize(("noise", "gap", "sure"), [(0, 3.5, True), (0.5, 3.5, False), (0.5, 4.5, True)])
def test_a_gap_must_clear_the_threshold_by_what_its_pass_could_have_moved_it(tiny_model, noise, gap, sure):
    ready, answer = read(tiny_model, noise, gap)
    assert (ready.threshold, ready.fired) == (3 + 2 * noise, sure)
    assert ready.basis == answer.basis == ("certified" if sure else "unverified")


def test_a_threshold_of_zero_still_serves_every_answer(tiny_model):
    ready, _ = read(tiny_model, noise=0.5, gap=0.2, threshold=0)
    assert (ready.fired, ready.basis) == (True, "unverified")
