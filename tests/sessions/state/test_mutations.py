import pytest
from hypothesis import given
from hypothesis import strategies as st

from headstart.schemas import mutations as kinds
from headstart.schemas.errors import NotFound, RollbackTooDeep
from headstart.schemas.profile import Profile
from headstart.schemas.queries import StandingQuery
from headstart.schemas.records import Delivery
from headstart.schemas.sessions import SessionDefaults
from headstart.sessions.state import window
from headstart.sessions.state.checkpoint import Checkpoint
from tests.support.data import apply, bar, session


def append(state, *bars):
    return apply(state, kinds.Append(records=list(bars)))


def feed(*offsets, partition=0, **defaults):
    deliveries = [Delivery(topic="t", partition=partition, offset=offset, records=[bar(offset)]) for offset in offsets]
    return kinds.Feed(subscription="s", defaults=SessionDefaults(**defaults), deliveries=deliveries)


def test_records_are_judged_one_by_one():
    state = session(bars=[bar(minute) for minute in range(0, 20, 2)], window=4, hop=1)
    state, outcome = append(state, bar(18), bar(16, close=7), bar(15), bar(3), bar(20))
    assert outcome.model_dump() == {"version": 3, "accepted": 3, "corrected": 1, "duplicates": 1, "late": 0}
    assert [each.close for each in window.visible(state)] == [115, 7, 118, 120]
    assert state.records == 13


def test_duplicates_and_late_bars_leave_the_version_alone():
    state = session(bars=map(bar, range(5, 1005)), window=2, hop=1)
    assert append(state, bar(9, symbol="SPY"), bar(0))[0] == state


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 2)), max_size=60), st.data())
def test_batch_boundaries_change_nothing_but_the_version(sent, data):
    bars = [bar(*each) for each in sent]
    cut = data.draw(st.integers(0, len(bars)))
    profile = {"window": 4, "hop": 3, "max_rollback": 2}
    whole, (halves, _) = session(bars=bars, **profile), append(session(bars=bars[:cut], **profile), *bars[cut:])
    assert (whole.bars, whole.records) == (halves.bars, halves.records)


def test_a_rollback_restores_the_earlier_window_under_a_later_version():
    profile = {"window": 4, "hop": 3, "max_rollback": 5}
    for count in range(6, 20):
        state, _ = apply(before := session(bars=map(bar, range(count)), **profile), kinds.RollBack(records=5))
        assert window.visible(state) == window.visible(session(bars=map(bar, range(count - 5)), **profile))
        assert state.version == before.version + 1


def test_a_larger_window_does_not_take_the_rollback_away():
    state = session(bars=map(bar, range(50)), window=4, max_rollback=8)
    state, _ = apply(state, kinds.PutProfile(profile=Profile(window=12, max_rollback=8)))
    assert apply(append(state, bar(50))[0], kinds.RollBack(records=8))[0].records == 43


@pytest.mark.parametrize("count", [8, 50])
def test_rollbacks_add_up_to_max_rollback(count):
    state = session(bars=map(bar, range(count)), window=4, max_rollback=5)
    state, _ = apply(state, kinds.RollBack(records=3))
    with pytest.raises(RollbackTooDeep, match="at most 2"):
        apply(state, kinds.RollBack(records=3))


def test_a_new_profile_keeps_the_records():
    state = session(bars=map(bar, range(40)), window=32)
    for size in (4, 32):
        state, _ = apply(state, kinds.PutProfile(profile=Profile(window=size)))
    assert (state.records, len(state.bars), state.version) == (40, 40, 4)


def test_a_message_counts_once_even_after_its_bar_was_rolled_back():
    state, _ = apply(Checkpoint(id="SPY"), feed(0, 1, 2))
    state, _ = apply(state, kinds.RollBack(records=1))
    state, outcome = apply(state, feed(1, 2, 3))
    assert (outcome.accepted, [each.close for each in state.bars]) == (1, [100, 101, 103])
    assert apply(state, feed(2, partition=1))[1].accepted == 1


def test_a_deleted_session_leaves_its_version_and_offsets():
    state, _ = apply(Checkpoint(id="SPY"), feed(0, 1))
    state, _ = apply(state, kinds.DeleteSession())
    with pytest.raises(NotFound):
        append(state, bar(5))
    assert not apply(state, feed(0, 1))[0].exists
    state, _ = apply(state, feed(2))
    assert (state.exists, state.records, state.version) == (True, 1, 3)


def test_a_subscription_changes_only_what_it_set():
    theirs, mine = StandingQuery(question="Theirs?"), StandingQuery(question="Mine?")
    state, _ = apply(session(window=6), feed(0, standing={"theirs": theirs}))
    state, _ = apply(state, kinds.PutStanding(name="mine", query=mine))
    assert (state.profile.window, set(state.standing)) == (6, {"theirs", "mine"})
    state, _ = apply(state, feed(1, profile=Profile(window=10, flat_band=1)))
    assert (state.profile.window, state.profile.flat_band, set(state.standing)) == (6, 1, {"mine"})


def test_a_sessions_own_query_and_fields_outlast_every_change_of_its_subscription():
    mine, theirs = StandingQuery(question="Mine?"), StandingQuery(question="Theirs?")
    state, _ = apply(Checkpoint(id="SPY"), feed(0, profile=Profile(window=10)))
    state, _ = apply(state, kinds.PutProfile(profile=Profile(window=10, lateness_s=5)))
    state, _ = apply(state, kinds.PutStanding(name="q", query=mine))
    for offset, (standing, lateness) in enumerate([({"q": theirs}, 0), ({"q": mine}, 5), ({}, 1)], 1):
        state, _ = apply(state, feed(offset, standing=standing, profile=Profile(window=12, lateness_s=lateness)))
        assert (state.standing, state.profile.lateness_s, state.profile.window) == ({"q": mine}, 5, 12)


def test_a_subscription_takes_no_session_past_the_limit_of_standing_queries():
    state, query = session(), StandingQuery(expression="close")
    for number in range(30):
        state, _ = apply(state, kinds.PutStanding(name=f"mine{number}", query=query))
    state, _ = apply(state, feed(0, standing={f"theirs{number}": query for number in range(61)}))
    assert (len(state.standing), sum(name.startswith("mine") for name in state.standing)) == (64, 30)


def test_a_feeds_outcomes_are_counted_by_partition():
    both = feed(0, 1).model_copy(update={"deliveries": feed(0, 1).deliveries + feed(1, partition=1).deliveries})
    assert apply(Checkpoint(id="SPY"), both)[1].by_source == {"t:0": {"accepted": 2}, "t:1": {"duplicates": 1}}
