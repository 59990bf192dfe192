from collections import Counter
from functools import partial

import pytest

from headstart.engine.engine import Engine
from headstart.infra.process import metrics
from headstart.lessons.teaching.calibration import (
    Calibrator,
    check_classes,
    split_to_certify,
    split_to_fit,
    with_quiet_copies,
)
from headstart.lessons.teaching.readings import read_all
from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Question
from headstart.sessions.answers import rules
from headstart.sessions.prompt.layout import Layout
from tests.support.data import bar, random_walk

PROFILE = Profile(window=8, hop=4)
TREND = partial(rules.label, "trend", profile=PROFILE)


@pytest.mark.parametrize("most", [None, 100])
def test_pooled_windows_share_no_bar_are_split_by_time_and_cover_every_phase(most):
    split = split_to_certify(random_walk(2000, "A") + random_walk(2000, "B", seed=1), PROFILE, TREND, most, 0.05)
    used = Counter((each.symbol, each.time) for window in split.fit + split.held_out for each in window.bars)
    assert set(used.values()) == {1}
    assert max(window.bars[-1].time for window in split.fit) < min(window.bars[0].time for window in split.held_out)
    for side in (split.fit, split.held_out):
        assert {len(window.bars) for window in side} == {8, 9, 10, 11}
        assert {window.bars[0].symbol for window in side} == {"A", "B"}


def test_quiet_copies_join_the_fit_and_never_the_held_out_windows():
    split = split_to_certify(random_walk(1000), PROFILE, TREND, None, 0.05)
    widened = with_quiet_copies(split, TREND)
    assert (widened.held_out, widened.fit[:30]) == (split.held_out, split.fit)
    for real, copy in zip(split.fit, widened.fit[30:], strict=True):
        moves = [window.bars[-1].close - window.bars[0].close for window in (real, copy)]
        assert (copy.label, moves[1]) == (real.label, pytest.approx(moves[0] / 50, abs=1e-3))


def test_too_little_history_says_how_much_is_needed():
    with pytest.raises(InvalidInput, match=r"needs 179 labelled windows .* about 1,700 bars. The files give 5\d"):
        split_to_certify(random_walk(500), PROFILE, TREND, None, 0.02)
    assert len(split_to_certify(random_walk(1720), PROFILE, TREND, None, 0.02).held_out) >= 149
    with pytest.raises(InvalidInput, match="about 52 bars"):
        split_to_fit(random_walk(30), PROFILE, TREND, None)


def test_a_history_that_only_rises_cannot_calibrate():
    split = split_to_fit([bar(minute) for minute in range(200)], PROFILE, TREND, None)
    with pytest.raises(InvalidInput, match=r"only 0 of the 120 windows to fit on are 'down'"):
        check_classes(split, PROFILE.trend_choices)


def test_an_interrupted_run_resumes(tiny_model, tmp_path):
    prompts = Calibrator(tiny_model, PROFILE).prompts(split_to_fit(random_walk(60), PROFILE, TREND, None).fit[:10])

    def read(chosen):
        before = metrics.TOKENS.labels("query")._value.get()
        with Engine(tiny_model) as engine:
            readings = read_all(engine, chosen, tmp_path, lambda: None)
        return readings, metrics.TOKENS.labels("query")._value.get() - before

    first, _ = read(prompts[:9])
    with next((tmp_path / "readings").iterdir()).open("a") as saved:
        saved.write('\n["cut off in the mid')
    resumed, tokens = read(prompts)
    trunk, branches = prompts[-1]
    assert (resumed[:9], tokens) == (first, len(trunk) + sum(len(branch.tokens) for branch in branches))
    assert read(prompts) == (resumed, 0)


def test_the_key_follows_the_model_and_the_prompt_and_nothing_else(tiny_model):
    def key(model="m", question=None, **profile):
        layout = Layout(tiny_model.tokenizer, Profile(**profile))
        return layout.calibration_key(
            model, question and layout.question(Question(question=question, choices=["a", "b"]))
        )

    assert key() == key(max_rollback=1, gate={"threshold": 5, "phrasings": ["So?"]}, speculation={"cache": False})
    changes = [
        {},
        {"model": "other"},
        {"question": "One?"},
        {"question": "Two?"},
        {"window": 33},
        {"hop": 1},
        {"summary": False},
        {"figures": ["change", "volatility"]},
        {"bar_format": "ohlcv"},
        {"flat_band": 1},
        {"flat_band": 2},
        {"system": "Hello."},
        {"lead_in": "It went"},
        {"trend_question": "Trend?"},
        {"gate": {"answers": ["bullish", "bearish"]}},
    ]
    assert len({key(**change) for change in changes}) == len(changes)
