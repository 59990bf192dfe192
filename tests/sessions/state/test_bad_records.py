"""Records from the future are refused, and one that was stored can be removed."""

from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from headstart.schemas import mutations as kinds
from headstart.schemas.errors import HeadstartError, InvalidInput, SessionDamaged
from headstart.schemas.records import MAX_FUTURE_SECONDS, Bar, Delivery, Headline, Trade
from headstart.schemas.sessions import SessionDefaults, Trading
from headstart.sessions.state import mutations, window
from headstart.sessions.state.horizon import Horizon
from tests.support.data import START, apply, bar, session

FUTURE = "2099-01-01T00:00:00Z"
WILD = {
    "bars": Bar(time=FUTURE, close=999),
    "trades": Trade(time=FUTURE, price=999),
    "headlines": Headline(time=FUTURE, text="?"),
}
SOUND = {
    "bars": bar,
    "trades": lambda number: Trade(time=START + 20 * number, price=number, size=1),
    "headlines": lambda number: Headline(time=START + number, text=str(number)),
}


def push(state, records, horizon=None):
    return apply(state, kinds.Append(records=list(records)), horizon)


def content(state):
    bars = window.visible(state)
    return bars, window.headlines_beside(bars, state), state.records, state.trading and state.trading.open_bars


@pytest.mark.parametrize("kind", WILD)
def test_a_future_record_is_named_and_the_session_is_as_without_it(kind):
    sound, horizon = list(map(SOUND[kind], range(240))), Horizon.from_now(86400)
    state, outcome = push(session(), [*sound[:40], WILD[kind], *sound[40:]], horizon)
    assert (state, outcome.accepted, outcome.refused) == (push(session(), sound)[0], 240, 1)
    assert outcome.reasons == [
        f"records.40.time: {FUTURE} is more than 86400 s ahead of the clock. Its time zone is probably wrong: "
        "send times in UTC or with their offset, or else raise --max-future-seconds"
    ]
    with pytest.raises(InvalidInput, match=f"records.0.time: {FUTURE}"):
        push(state, [WILD[kind]], horizon)


MIDNIGHT = datetime(2024, 3, 5, tzinfo=UTC)


@pytest.mark.parametrize(
    ("record", "hours_ahead", "interval_s", "passes"),
    [
        (Bar(time=MIDNIGHT, close=1), 14, None, True),
        (Bar(time=MIDNIGHT, close=1), 14, 86_400, True),
        (Bar(time=MIDNIGHT, close=1), 14.1, None, False),
        (Bar(time=MIDNIGHT, close=1), 9, 60, False),
        (Bar(time="2024-03-05T00:01:00Z", close=1), 9, None, False),
        (Bar(time="2024-03-05T00:00:00+10:00", close=1), 9, None, False),
        (Headline(time=MIDNIGHT, text="Up"), 9, None, False),
        (Headline(time=MIDNIGHT, text="Up"), 0.08, None, True),
        (Headline(time=MIDNIGHT, text="Up"), 0.09, None, False),
    ],
)
def test_only_a_daily_bar_may_be_hours_ahead(record, hours_ahead, interval_s, passes):
    clock, now = record.time - timedelta(hours=hours_ahead), datetime.now(UTC)
    real = Horizon.from_now(MAX_FUTURE_SECONDS)
    horizon = Horizon(real.seconds, clock + (real.latest - now), clock + (real.latest_date - now))
    assert (horizon.refusal(record, interval_s) is None) == passes


def test_the_bound_lets_old_history_through_and_can_be_raised():
    old = [Bar(time="1871-01-01", close=4.44), Bar(time=datetime.now(UTC), close=1)]
    assert push(session(), old, Horizon.from_now(0))[1].accepted == 2
    for seconds in (200 * 365 * 86400, 1e300, float("inf")):
        assert push(session(), [WILD["bars"]], Horizon.from_now(seconds))[1].accepted == 1


@pytest.mark.parametrize("kind", WILD)
@pytest.mark.parametrize("which", [{"time": FUTURE}, {"since": "2090-01-01"}])
@pytest.mark.parametrize("before_removal", [45, 200])
def test_a_session_works_again_once_a_stored_future_record_is_removed(kind, which, before_removal):
    sound = list(map(SOUND[kind], range(240)))
    spoilt, _ = push(session(), [*sound[:38], WILD[kind], *sound[38:before_removal]])
    state, outcome = apply(spoilt, kinds.RemoveRecords(of=kind, **which))
    assert outcome.removed == 1
    assert content(push(state, sound[before_removal:])[0]) == content(push(session(), sound)[0])


def test_a_future_trade_whose_bar_has_closed_is_removed_as_a_bar():
    state, _ = push(session(), [SOUND["trades"](0), WILD["trades"]])
    state, _ = apply(state, kinds.CloseBars(until="2099-01-02"))
    state, outcome = apply(state, kinds.RemoveRecords(time=FUTURE))
    state, _ = push(state, [SOUND["trades"](9)])
    assert (outcome.removed, len(state.bars), state.trading.open_bars[0].close) == (1, 1, 9)


def test_a_session_that_lost_all_its_bars_takes_new_ones_and_other_kinds_stay():
    state, _ = push(session(window=4, max_rollback=2), [*map(bar, range(50, 90)), WILD["headlines"]])
    state, outcome = apply(before := state, kinds.RemoveRecords(of="bars", since=0))
    assert (outcome.removed, outcome.version, state.stories) == (40, before.version + 1, before.stories)
    assert push(state, map(bar, range(3)))[1].accepted == 3


def test_removing_nothing_changes_nothing():
    state, _ = push(session(), [make(number) for make in SOUND.values() for number in range(9)])
    after, outcome = apply(state, kinds.RemoveRecords(time=FUTURE))
    assert (after, outcome.removed) == (state, 0)


@pytest.mark.parametrize("fields", [{}, {"of": "bars"}, {"time": 1, "since": 1}, {"since": 2, "until": 1}])
def test_a_removal_needs_a_time_or_a_span(fields):
    with pytest.raises(ValidationError):
        kinds.Removal(**fields)


def test_a_record_with_no_outcome_stops_the_commit(monkeypatch):
    state, append = session(), mutations.append
    monkeypatch.setattr(mutations, "append", lambda state, records, *rest: append(state, records[1:], *rest))
    with pytest.raises(HeadstartError, match="2 records had 1 outcomes"):
        push(state, [bar(0), bar(1)])


def test_a_removed_trade_can_be_sent_again_under_its_id():
    state, _ = push(session(), [Trade(time=FUTURE, price=5, id=7)])
    state, _ = apply(state, kinds.RemoveRecords(time=FUTURE))
    assert push(state, [Trade(time=START, price=5, id=7)])[1].accepted == 1


def test_a_checkpoint_that_parses_but_cannot_take_a_feed_counts_as_damaged():
    state = session().changed(trading=Trading(watermark="2024-01-01T00:00:00"))
    delivery = Delivery(topic="t", partition=0, offset=0, records=[SOUND["trades"](0)])
    with pytest.raises(SessionDamaged, match="'SPY' cannot take records"):
        apply(state, kinds.Feed(subscription="s", defaults=SessionDefaults(), deliveries=[delivery]))
