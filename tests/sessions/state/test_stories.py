import pytest
from hypothesis import given
from hypothesis import strategies as st

from headstart.schemas import mutations as kinds
from headstart.schemas.errors import Overloaded
from headstart.schemas.queries import StandingQuery
from headstart.sessions import core
from headstart.sessions.state import stories
from tests.support.core import NEWS, Driven, headline
from tests.support.data import bar

DAY = 24 * 60


def texts(session):
    return [story.headline.text for story in session.checkpoint.stories]


def judged(*headlines):
    session = Driven('answer("news") == "bad"', standing={"news": NEWS})
    for each in headlines:
        session.push(each)
        session.judge()
        session.restart()
    return session


@pytest.mark.parametrize(
    "again",
    [
        headline("bad quarter", 1 / 60, id="7"),
        headline("bad quarter", 2),
        headline("bad  Quarter", 2),
        headline("bad quarter, and worse to come", 2, id="7"),
    ],
)
def test_a_repeat_or_a_revision_joins_its_story_and_fires_no_second_alert(again):
    session = judged(first := headline("bad quarter", 0, id="7"), headline("good day", 1), again)
    assert (texts(session), len(session.firings)) == ([again.text, "good day"], 1)
    assert session.checkpoint.stories[0].headline.time == first.time


def test_a_revision_is_judged_again_and_a_repeat_is_not():
    session = judged(headline("good quarter", 0, id="7"))
    session.push(headline("good quarter", 1))
    assert (session.outcome.duplicates, session.owed) == (1, [])
    session.push(headline("bad quarter", 2, id="7"))
    assert (session.outcome.corrected, len(session.judge())) == (1, 1)


def test_the_same_words_on_another_day_are_another_story():
    assert texts(judged(headline("bad day", 0), headline("bad day", DAY))) == ["bad day"] * 2


@given(st.permutations([("a", 0, "1"), ("b", 1, "1"), ("b", 2, None), ("c", 3, "2"), ("c", 4, "1"), ("d", 5, "3")]))
def test_stories_are_the_same_in_any_order(sent):
    session = judged(*(headline(text, minute, id=story) for text, minute, story in sent))
    assert [each.headline for each in session.checkpoint.stories] == [headline("c", 0), headline("d", 5)]


def test_stories_are_kept_for_thirty_days_whatever_the_window_and_an_older_one_is_late():
    session = judged(*(headline(f"good {day}", day * DAY) for day in range(40)))
    assert texts(session) == [f"good {day}" for day in range(9, 40)]
    session.push(headline("good 3", 3 * DAY))
    assert session.outcome.late == 1


def test_the_budget_drops_the_oldest_stories_but_none_that_waits(monkeypatch):
    monkeypatch.setattr(stories, "BUDGET_BYTES", 10 * (stories.STORY_BYTES + len("bad 00")))
    session = judged()
    session.push(*(headline(f"{('bad', 'not')[n % 2]} {n:02}", n) for n in range(50)))
    assert len(texts(session)) == 50
    assert (len(session.judge()), len(texts(session)), texts(session)[-1]) == (25, 10, "not 49")


def test_a_session_that_owes_too_much_takes_no_more_until_the_model_has_caught_up(monkeypatch):
    monkeypatch.setattr(core, "MAX_WAITING", 5)
    (session := judged()).push(*(headline(f"bad {n}", n) for n in range(6)))
    with pytest.raises(Overloaded, match="wait for the model"):
        session.push(bar(9))
    session.judge()
    session.push(bar(9))
    assert session.outcome.accepted == 1


def test_a_new_question_judges_only_the_newest_story():
    session = judged(headline("bad 1", 0), headline("good 2", 1))
    session.apply(kinds.PutStanding(name="other", query=StandingQuery(**NEWS | {"question": "Is it bad?"})))
    assert [story.headline.text for story in session.owed] == ["good 2"]
