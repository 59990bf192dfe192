import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headstart.schemas import mutations as kinds
from headstart.schemas.queries import StandingQuery
from headstart.schemas.sessions import Checkpoint
from headstart.sessions.expressions import series
from headstart.sessions.expressions.standing import plan_of
from headstart.sessions.state.mutations import apply
from tests.support.data import START, bar, session


def keeping(expression="sma(close, 20)"):
    state = session(window=4, max_rollback=3)
    return apply(state, kinds.PutStanding(name="x", query=StandingQuery(expression=expression)))[0]


def appended(state, minutes):
    return apply(state, kinds.Append(records=[bar(minute) for minute in minutes]))[0]


def closes(state):
    return series.of_session(state)[:, 3].tolist()


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(-3, 1), max_size=25), max_size=5))
def test_history_does_not_depend_on_batches_or_on_being_stored(batches):
    counter = iter(range(1000))
    batches = [[next(counter) + jitter for jitter in batch] for batch in batches]
    state = keeping()
    for batch in batches:
        state = Checkpoint.model_validate_json(appended(state, batch).model_dump_json())
    assert state.history == appended(keeping(), [minute for batch in batches for minute in batch]).history
    assert np.all(np.diff(series.of_session(state)[:, series.TIME]) > 0)


def test_the_deepest_rollback_leaves_all_that_an_expression_reads_and_no_more():
    state = apply(appended(keeping(), range(100)), kinds.RollBack(records=3))[0]
    assert closes(state) == list(range(177, 197))
    assert closes(appended(state, range(97, 110))) == list(range(187, 210))


def test_history_goes_with_the_expression_that_needed_it():
    state = apply(appended(keeping(), range(50)), kinds.DeleteStanding(name="x"))[0]
    assert "history" not in appended(state, [50]).model_dump()


def test_a_bad_bar_can_be_removed_from_the_history():
    before = appended(keeping(), range(50))
    after, outcome = apply(before, kinds.RemoveRecords(time=START + 60 * 30))
    assert (outcome.removed, after.version) == (1, before.version + 1)
    assert closes(after) == [close for close in closes(before) if close != 130]


def test_bars_that_are_removed_and_sent_again_count_once():
    state = apply(appended(keeping(), range(50)), kinds.RemoveRecords(since=START + 60 * 40))[0]
    assert closes(appended(state, range(35, 60))) == list(range(137, 160))


@pytest.mark.parametrize(
    ("expressions", "reason"),
    [({"a": 'value("b")', "b": 'value("a")'}, "read itself"), ({"a": 'value("b")', "b": "close >"}, "cannot be read")],
)
def test_what_subscriptions_leave_unworkable_is_no_data_and_spoils_nothing_else(expressions, reason):
    standing = {name: StandingQuery(expression=text) for name, text in (expressions | {"c": "close"}).items()}
    state = appended(session(), range(2)).model_copy(update={"standing": standing})
    results = plan_of(state).derive(series.of_session(state), {})
    assert [reason in results[name].reason for name in "ab"] == [True, True]
    assert results["c"].value == 101
