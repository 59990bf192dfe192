"""A certificate about headlines is for one choice, on one feed."""

import ast
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from headstart.lessons.rules import starters
from headstart.local import sample_news
from headstart.schemas.calibration import Certificate
from headstart.schemas.lessons import Bound, FeedRecord
from headstart.schemas.questions import READY
from headstart.sessions.answers import covers, likeness
from tests.support.news import tweets, wire


def told(records, symbol="ACME"):
    return [(each["text"], symbol) for each in records]


def certificate(threshold, risk=0.05):
    return Certificate.none(risk, "").model_copy(update={"threshold": threshold})


SEEN = likeness.likeness_of(told(wire(300)), with_symbols=True)
LESSON = SimpleNamespace(
    id="one",
    choices=("good", "bad"),
    signs={},
    likeness=SEEN,
    by_choice={"good": certificate(None), "bad": certificate(1.0)},
)


def judged(latest, choice="bad", gap=2.0, lesson=LESSON, record=None, withdrawn=None, strange=False):
    found = covers.grounds(covers.covers_of(lesson, record, withdrawn)[choice], gap, latest, strange=strange)
    return found["risk_bound"] or found["reason"]


def test_each_choice_has_its_own_certificate():
    own = told(wire(50, 300))
    assert [judged(own), judged(own, "good"), judged(own, gap=1.0)] == [0.05, covers.UNCHECKED, covers.UNSURE]


def test_a_feed_is_unverified_until_it_is_seen_to_be_like_the_examples():
    own = told(wire(20, 300))
    assert [judged(own[:19]), judged(own)] == [covers.UNSEEN, 0.05]
    assert {judged(told(tweets(count))) for count in range(5, 60)} == {covers.UNLIKE}


def test_a_shift_ends_it_within_a_few_stories():
    assert judged(told(wire(50, 300) + tweets(4))) == covers.UNLIKE


def test_a_session_with_few_stories_goes_by_the_whole_feed_unless_its_own_are_far_off():
    alike, unlike = (FeedRecord(lesson_id="one", like_file=each) for each in (True, False))
    few = told(wire(2, 300))
    assert [judged(few, record=alike), judged(few, record=unlike)] == [0.05, covers.UNLIKE]
    assert judged(told(tweets(5)), record=alike) == covers.UNLIKE
    assert judged(few, record=FeedRecord(lesson_id="another", like_file=True)) == covers.UNSEEN


def test_a_lesson_on_names_is_not_certified_on_tickers():
    named = [(f"Apple {text}", "Apple") for text, _ in told(wire(350))]
    seen = likeness.likeness_of(named[:300], with_symbols=True)
    assert likeness.is_alike(seen, named[300:]) is True
    assert likeness.is_alike(seen, [(text, "AAPL") for text, _ in named[300:]]) is False


@pytest.mark.parametrize(
    "text",
    ["asdf qwer zxcv", "12345 67890", "!!!", "Der Umsatz wächst nur schwach", "株価が下落", "xkcd vvvv jjqq zzzt"],
)
def test_text_that_is_nothing_like_news_is_never_certified(text):
    seen = likeness.likeness_of([(each, None) for each in sample_news.texts()], with_symbols=False)
    assert not likeness.is_familiar(seen, text)
    assert all(likeness.is_familiar(seen, each) for each in sample_news.UNSEEN)
    assert judged([*told(wire(49, 300)), (text, "ACME")]) == covers.STRANGE


def test_a_state_far_from_the_examples_is_not_certified():
    assert judged(told(wire(50, 300)), strange=True) == covers.STRANGE


def test_an_old_lesson_is_unverified_until_a_check_on_the_feed_and_a_withdrawal_yields_to_one():
    old, own = SimpleNamespace(id="one", choices=("good", "bad"), likeness=None, by_choice={}), told(wire(50, 300))
    checked = FeedRecord(lesson_id="one", bounds={"bad": Bound(threshold=1, risk=0.1)}, likeness=SEEN)
    assert [judged(own, lesson=old), judged(own, lesson=old, record=checked)] == [covers.UNCHECKED, 0.1]
    assert "withdrawn, as it erred" in judged(own, withdrawn="it erred")
    assert judged(own, withdrawn="it erred", record=checked) == 0.1


@pytest.mark.parametrize("name", ["sentiment", "event"])
def test_the_starter_examples_cover_their_choices(name):
    labels = [label for _, label in starters.ready(name)]
    assert min(map(labels.count, READY[name][1])) >= 12
    assert set(labels) == set(READY[name][1])


def test_no_reason_has_a_command_an_option_or_markup():
    """Traders read them, and a command that needs a name or a file would fail as shown."""
    root = Path(covers.__file__).parents[1]
    files = [
        root / "answers/basis.py",
        root / "answers/covers.py",
        root / "judging.py",
        root / "expressions/evaluation.py",
    ]
    for tree in (ast.parse(file.read_text()) for file in files):
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = [
            str(node.value) for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings
        ]
        assert [text for text in texts if re.search(r"`|--\w|headstart \w", text)] == []
