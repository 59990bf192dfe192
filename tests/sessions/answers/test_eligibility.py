from pathlib import Path

import pytest

from headstart.schemas.queries import Question
from headstart.sessions.answers.eligibility import is_trend_query


def phrasings_in(name):
    lines = Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
    labelled = [line.split("\t") for line in lines if not line.startswith("#")]
    return [[question for label, question in labelled if (label == "trend") is trend] for trend in (True, False)]


TREND, NEAR_MISSES = phrasings_in("phrasings.tsv")
UNSEEN_TREND, UNSEEN_NEAR_MISSES = phrasings_in("unseen_phrasings.tsv")


def eligible(question, session_id="SPY", phrasings=(), **fields):
    return is_trend_query(Question(question=question, **fields), session_id, ("up", "down"), phrasings)


def spellings(question):
    return [question, question.upper(), question.lower(), f"  {question.rstrip('?.')} ?!", question.replace(" ", "  ")]


def test_there_are_enough_phrasings_and_half_are_near_misses():
    assert len(set(NEAR_MISSES)) >= len(set(TREND)) >= 75


def test_ordinary_phrasings_reach_the_gate_in_any_case_and_punctuation():
    assert [spelt for question in TREND for spelt in spellings(question) if not eligible(spelt)] == []


def test_so_do_most_that_the_grammar_was_not_written_for():
    assert sum(map(eligible, UNSEEN_TREND)) >= 72


def test_no_near_miss_does():
    assert [
        spelt for question in NEAR_MISSES + UNSEEN_NEAR_MISSES for spelt in spellings(question) if eligible(spelt)
    ] == []


@pytest.mark.parametrize(
    ("session_id", "symbol"), [("BRK.B", "brk.b"), ("^GSPC", "GSPC"), ("BTC/USD", "BTC/USD"), ("SPY@1h", "SPY")]
)
def test_a_question_may_name_its_own_session_only(session_id, symbol):
    assert eligible(f"What is the trend of {symbol}?", session_id)
    assert not eligible(f"What is the trend of {symbol}?", "QQQ")


def test_a_ticker_that_is_a_word_stays_a_word():
    assert eligible("Is it up or down now?", "NOW")
    assert not eligible("Is the trend down?", "DOWN")


def test_choices_must_be_absent_or_the_profiles_own():
    assert eligible(None)
    assert eligible("What is the trend?", choices=["down", "up"])
    assert not eligible("What is the trend?", choices=["bullish", "bearish"])
    assert not eligible(None, choices=["up", "down", "flat"])


def test_a_profile_adds_its_own_phrasings():
    assert eligible("wie ist der TREND", phrasings=["Wie ist der Trend?"])
    assert not eligible("Wie ist der Trend morgen?", phrasings=["Wie ist der Trend?"])
