"""A bar of another length neither joins a session's bars nor costs it them."""

import pandas as pd
import pytest

from headstart.schemas.records import Bar
from tests.support.core import Driven

START = 1709562600


def bars(minutes, places, stated=True):
    interval = f"{minutes}m" if stated else None
    return [Bar(time=START + 60 * minutes * place, close=100 + minutes, interval=interval) for place in places]


def fed(sent, one_by_one, **profile):
    session = Driven(profile=profile)
    for batch in [[bar] for bar in sent] if one_by_one else [sent]:
        session.push(*batch)
        session.restart()
    return session


def held(session):
    return [(bar.time, bar.close) for bar in session.checkpoint.bars]


def same(sent):
    return [(bar.time, bar.close) for bar in sent]


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("stray", [1, 60])
@pytest.mark.parametrize("calendar", [None, "XNYS"])
def test_stray_bars_leave_a_session_as_it_was(stray, one_by_one, calendar):
    sent = [*bars(5, range(10)), *bars(stray, [41, 42]), *bars(5, [10])]
    assert held(fed(sent, one_by_one, calendar=calendar)) == same(bars(5, range(11)))


@pytest.mark.parametrize("stated", [False, True])
def test_the_reply_says_why_a_bar_was_skipped(stated):
    session = fed(history := bars(5, range(10), stated), one_by_one=False)
    version = session.outcome.version
    session.push(*bars(1, [51]))
    assert (held(session), session.outcome.skipped, session.outcome.version) == (same(history), 1, version)
    assert session.outcome.reasons == [
        "bars of 60 s were skipped, as this session's are of 300 s: send them to another session"
    ]
    session.push(*bars(5, [10]))
    assert (session.outcome.accepted, session.outcome.reasons) == (1, [])


@pytest.mark.parametrize("stated", [False, True])
def test_a_bar_at_an_odd_time_does_not_shut_out_the_feed(stated):
    sent = [*bars(5, [*range(10), 9.4], stated), *bars(5, [10, 11])]
    assert held(fed(sent, one_by_one=True)) == same(sent)


def test_bars_that_state_no_length_are_not_replaced_by_longer_ones_that_do():
    session = fed([*bars(5, [-1]), *(short := bars(1, range(10), stated=False)), *bars(5, [0, 1])], one_by_one=True)
    assert held(session)[1:] == same(short)


@pytest.mark.parametrize("one_by_one", [False, True])
def test_a_stray_bar_that_comes_first_does_not_shut_out_the_feed(one_by_one):
    session = fed([*bars(1, [0]), *bars(5, range(12))], one_by_one)
    assert held(session) == same(bars(5, range(4 if one_by_one else 0, 12)))


@pytest.mark.parametrize("one_by_one", [False, True])
def test_a_feed_of_several_lengths_settles_on_the_shortest(one_by_one):
    lengths = ((minutes, place) for minutes in (15, 5, 1) for place in range(30 // minutes))
    by_close = sorted(lengths, key=lambda each: each[0] * (each[1] + 1))
    sent = [bar for minutes, place in by_close for bar in bars(minutes, [place])]
    assert held(fed(sent[4:], one_by_one)) == same(bars(1, range(4, 30)))


@pytest.mark.parametrize("interval", [None, "1d"])
@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_daily_history_goes_beside_the_feed_that_follows_it(interval, zone):
    days = pd.bdate_range("2023-03-06", "2023-03-24", tz=zone)
    session = fed([Bar(time=day, close=90, interval=interval) for day in days], one_by_one=False, calendar="XNYS")
    session.push(*bars(1, range(2)))
    assert (held(session), session.outcome.reasons) == (same(bars(1, range(2))), [])
    assert len(session.checkpoint.days.past.loaded) == len(days)
