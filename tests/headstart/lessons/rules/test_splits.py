import random
from functools import partial
from itertools import combinations

import numpy as np
import pytest

from headstart.lessons.rules import splits
from headstart.lessons.rules.certification import FINE_THRESHOLDS, Trial, certify
from headstart.lessons.rules.history import LabelledText, LabelledWindow
from headstart.lessons.rules.scoring import beats
from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import Profile
from headstart.sessions.answers import rules
from tests.support.data import random_walk


def texts(count):
    draws = random.Random(0)
    return [" ".join(f"w{draws.randrange(3000)}" for _ in range(14)) for _ in range(count)]


def parts_of(split):
    return [each for group in split.train for each in group], split.certify, split.report


def test_a_text_stays_on_one_side_with_its_near_duplicates_and_its_other_companies():
    rows = []
    for number, text in enumerate(texts(400)):
        rows += [
            LabelledText(each, "A", number % 2)
            for each in (text, f"{text.upper()}! http://a.example/{number}", f"{text} today")
        ]
        rows += [LabelledText(text, "B", 0), LabelledText(f"Now {text}", "A", 1 - number % 2)]
    split = splits.by_text(rows, (), 0.1)
    assert (split.duplicates, sum(map(len, parts_of(split)))) == (800, 1200)
    stems = [
        {" ".join(each.text.lower().removeprefix("now ").split()[:5]) for each in part} for part in parts_of(split)
    ]
    assert all(one.isdisjoint(other) for one, other in combinations(stems, 2))


def test_feedback_overrules_the_file_and_only_ever_trains():
    rows = [LabelledText(text, None, 0) for text in texts(400)]
    train, *held_out = parts_of(splits.by_text(rows, [LabelledText(each.text, None, 1) for each in rows[:100]], 0.1))
    assert (sum(each.label for each in train), [each for part in held_out for each in part if each.label]) == (100, [])


def test_held_out_windows_come_later_and_share_no_bar():
    profile, bars = Profile(window=4), random_walk(900, symbol="A") + random_walk(900, symbol="B", seed=1)
    feedback = [LabelledWindow(bars[880:884], 0)]
    train, certifying, report = parts_of(
        splits.by_time(bars, profile, partial(rules.label, "trend", profile=profile), feedback, 0.1, 100)
    )
    held = [(bar.symbol, bar.time) for each in certifying + report for bar in each.bars]
    assert (len(train), len(held), len(certifying) >= 29) == (101, len(set(held)), True)
    assert max(each.bars[-1].time for each in train[:100]) < min(time for _, time in held)
    assert {time for _, time in held}.isdisjoint(bar.time for bar in feedback[0].bars)


def test_too_few_examples_say_how_many_are_needed():
    with pytest.raises(InvalidInput, match=r"needs 159 different texts.* there are 100"):
        splits.by_text([LabelledText(text, None, 0) for text in texts(100) * 3], (), 0.05)
    with pytest.raises(InvalidInput, match="too little history"):
        splits.by_time(random_walk(300), Profile(window=4), lambda _: 0, (), 0.05, 100)


def test_a_certificate_breaks_its_promise_in_under_one_run_in_twenty():
    """Gaps are uniform on 0 to 8, and errors grow steadily rarer with them, so each threshold's true risk is known."""
    rng, grid = np.random.default_rng(0), FINE_THRESHOLDS[80:]

    def sample(count):
        gaps = rng.uniform(0, 8, count)
        wrong = rng.random(count) < 0.02 * (8 - gaps)
        return [Trial("a", "a", "b" if miss else "a", gap, True) for gap, miss in zip(gaps, wrong, strict=True)]

    thresholds = [certify(sample(200), sample(1500), 0.05, grid).threshold for _ in range(200)]
    risks = [0.01 * (8 - each) for each in thresholds if each is not None]
    assert sum(risk > 0.05 for risk in risks) <= 10
    assert len(risks) > 80, "it must not keep its promise by never certifying"


def test_guessing_seldom_passes_for_better_than_the_commonest_class():
    draws = random.Random(0)
    guesses = [[Trial(draws.choice("ab"), "", draws.choice("ab"), 0, True) for _ in range(60)] for _ in range(400)]
    assert sum(beats(each, "a") for each in guesses) <= 20
    assert beats([Trial(label, "", label, 0, True) for label in "aaab" * 10], "a")
