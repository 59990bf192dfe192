from datetime import datetime, timedelta

import pytest

from headstart.alerts.obstacles import in_plan, needs_of
from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import Bar
from headstart.sessions.expressions.parser import parse
from tests.support.core import Driven

MINUTES = {"calendar": "XNYS", "interval_s": 60}
DAYS = {"calendar": "XNYS", "interval_s": 86_400}


def at(text):
    return datetime.fromisoformat(f"2024-{text}Z")


def bar(text, close=100):
    return Bar(time=at(text), close=close)


@pytest.mark.parametrize(
    ("profile", "newest", "due"),
    [
        (MINUTES, "03-12T14:00", "03-12T14:07"),
        (MINUTES | {"overdue_after_s": 1200}, "03-12T14:00", "03-12T14:22"),
        (MINUTES, "03-12T19:58", "03-12T20:05"),
        (MINUTES, "03-12T19:59", "03-13T13:36"),
        (MINUTES, "03-12T11:00", "03-12T13:36"),  # before the open
        (MINUTES, "03-08T20:59", "03-11T13:36"),  # a weekend, on which the clocks change
        (MINUTES, "07-03T16:59", "07-05T13:36"),  # a half day, and a holiday
        (MINUTES | {"calendar": "XHKG"}, "03-12T03:59", "03-12T05:06"),  # lunch
        (MINUTES | {"calendar": "24/7"}, "03-09T23:59", "03-10T00:06"),
        (DAYS, "03-08T00:00", "03-12T04:00"),
        (DAYS, "03-08T05:00", "03-12T04:00"),
        ({"interval_s": 60}, "03-12T14:00", None),
    ],
)
def test_the_next_bar_is_due_by_the_interval_and_the_calendar(profile, newest, due):
    session = Driven(bars=[bar(newest)], profile=profile)
    session.restart()
    assert session.checkpoint.due == (due and at(due))


def test_an_alert_fires_once_for_each_silence_and_changes_nothing_else():
    standing = {"last": {"expression": "close"}}
    quiet, replayed = (Driven(["overdue", "close > 100"], [bar("03-12T14:00")], standing, MINUTES) for _ in range(2))
    due = quiet.checkpoint.due
    assert quiet.answer(overdue=due - timedelta(minutes=1)) == []
    (firing,) = quiet.answer(overdue=due)
    assert (firing.name, firing.time, firing.as_of, firing.past) == ("a0", due, at("03-12T14:00"), False)
    assert quiet.answer(overdue=due) == []
    assert quiet.push(bar("03-12T14:30", 101)) == replayed.push(bar("03-12T14:30", 101)) != []
    assert quiet.events == replayed.events
    assert len(quiet.answer(overdue=quiet.checkpoint.due)) == 1
    quiet.restart()
    assert quiet.answer(overdue=quiet.checkpoint.due) == []


def test_it_keeps_its_cooldown_and_a_silence_from_before_it_is_past():
    session = Driven("overdue", [bar("03-12T14:00")], None, MINUTES, at("03-12T14:08").timestamp(), cooldown_s=3600)
    for newest in ("03-12T14:00", "03-12T14:30", "03-12T15:00"):
        session.push(bar(newest))
        session.answer(overdue=session.checkpoint.due)
    assert [(each.time, each.past) for each in session.firings] == [
        (at("03-12T14:07"), True),
        (at("03-12T15:07"), False),
    ]


def test_what_cannot_work_says_why():
    session = Driven(bars=[bar("03-12T14:00")])
    assert "no calendar" in in_plan(needs_of("overdue"), session.checkpoint, session.state.plan)
    with pytest.raises(InvalidInput, match="only be an alert's whole condition"):
        parse("overdue and close > 1")
