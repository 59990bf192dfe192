from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar, Quote, Trade
from tests.sessions.state.test_trades_and_headlines import NOON, push, trade
from tests.support.data import bars_of, session

CALM = 100, 101, 100.5, 101.5, 102, 101


def test_quotes_become_bars_at_their_mid_with_no_volume():
    quotes = [Quote(time=NOON + second, bid=bid, ask=bid + 1) for second, bid in ((0, 10), (9, 12), (20, 0), (60, 9))]
    state, outcome = push(session(), *quotes)
    assert (outcome.accepted, outcome.skipped) == (3, 1)
    assert state.bars[:] == (Bar(time=NOON, open=10.5, high=12.5, low=10.5, close=12.5),)


@pytest.mark.parametrize(
    ("held", "record", "skipped"),
    [
        ((), Bar(time=NOON, open=0, high=0, low=0, close=0, volume=0), 1),
        ((), trade(0, price=0, size=0), 1),
        (CALM, Bar(time=NOON, close=0), 1),
        ((0.02, 0.01, -0.01), Bar(time=NOON, close=0), 0),
    ],
)
def test_a_zero_is_skipped_and_counted_unless_it_can_be_a_price(held, record, skipped):
    _, outcome = push(push(session(), *bars_of(*held))[0], record)
    assert (outcome.skipped, outcome.accepted) == (skipped, 1 - skipped)


@pytest.mark.parametrize(
    ("closes", "warning"),
    [
        ((25.4, 25.5), "from 101 to 25.4, which looks like a 4-for-1 split"),
        ((1.02, 1.01), "from 101 to 1.02, which looks like a change of unit"),
        ((10410, 101), "from 101 to 10410, and back, which looks like a wrong print"),
    ],
)
def test_a_jump_is_kept_with_a_warning(closes, warning):
    state, _ = push(session(), *bars_of(*CALM, *closes))
    (found,) = state.warnings
    assert warning in found
    assert [bar.close for bar in state.bars] == [*CALM, *closes]


def test_a_fall_that_markets_have_is_no_jump():
    assert push(session(), *bars_of(*CALM, 80, 82))[0].warnings == ()


def test_daily_bars_follow_an_exchanges_days_also_when_its_clocks_change():
    # Sydney trades from 23:00 UTC in summer, and went back an hour on 7 April 2024.
    times = [datetime(2024, 4, *day_and_hour, tzinfo=UTC) for day_and_hour in ((4, 23), (5, 4), (7, 1), (8, 1), (9, 1))]
    trades = [Trade(time=time, price=100 + number) for number, time in enumerate(times)]
    state, _ = push(session(interval_s=86400, timezone="Australia/Sydney"), *trades)
    assert [(bar.open, bar.close) for bar in state.bars] == [(100, 101), (102, 102), (103, 103)]
    assert state.bars[0].time == datetime(2024, 4, 4, 13, tzinfo=UTC)
    assert state.bars[2].time - state.bars[1].time == timedelta(hours=25)


@pytest.mark.parametrize("fields", [{"timezone": "Australia/Sydney"}, {"timezone": "Sydney", "interval_s": 86400}])
def test_a_zone_needs_whole_days_and_a_known_name(fields):
    with pytest.raises(ValidationError, match="timezone"):
        Profile(**fields)
