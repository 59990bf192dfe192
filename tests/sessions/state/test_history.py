import numpy as np
import pytest
import talib
from hypothesis import given, settings
from hypothesis import strategies as st

from headstart.schemas import mutations as kinds
from headstart.schemas.queries import StandingQuery
from headstart.sessions.expressions.formulas import formulas_of
from headstart.sessions.expressions.timeline import Timeline
from tests.support.core import Driven
from tests.support.data import START, bar, bars_of, random_walk, session


def keeping(expression="sma(close, 1200)", minutes=()):
    return Driven(standing={"x": {"expression": expression}}, bars=map(bar, minutes), profile={"max_rollback": 3})


def closes(driven):
    return [each.close for each in driven.checkpoint.bars]


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(-30, 1), max_size=25), max_size=5))
def test_bars_do_not_depend_on_batches_or_on_being_stored(batches):
    counter = iter(range(1000))
    batches = [[next(counter) + jitter for jitter in batch] for batch in batches]
    driven = keeping()
    for batch in batches:
        driven.push(*map(bar, batch))
        driven.restart()
    assert closes(driven) == sorted({100 + minute for batch in batches for minute in batch})


def test_a_session_keeps_a_thousand_bars_and_more_while_an_expression_reads_them():
    driven = keeping(minutes=range(2000))
    driven.apply(kinds.RollBack(records=3))
    assert (closes(driven), driven.state.answers.results["x"].value) == (list(range(800, 2097)), 1496.5)
    driven.apply(kinds.DeleteStanding(name="x"))
    assert closes(driven) == list(range(1097, 2097))


def test_a_bar_older_than_all_that_a_full_session_keeps_is_late():
    driven = Driven(bars=map(bar, range(0, 2400, 2)))
    driven.push(bar(398), bar(401))
    assert (driven.outcome.late, driven.outcome.accepted, closes(driven)[:2]) == (1, 1, [501, 502])


def test_bars_that_come_newest_first_are_all_taken():
    driven = Driven(bars=map(bar, reversed(range(300))))
    assert (driven.outcome.accepted, closes(driven)) == (300, list(range(100, 400)))


@pytest.mark.parametrize(("name", "period"), [("sma", 200), ("rsi", 14), ("ema", 60)])
def test_an_expression_that_comes_after_the_bars_has_the_value_of_the_whole_series(name, period):
    driven = Driven(bars=(bars := random_walk(3000)))
    driven.apply(kinds.PutStanding(name="x", query=StandingQuery(expression=f"{name}(close, {period})")))
    whole = getattr(talib, name.upper())(np.array([each.close for each in bars]), period)[-1]
    assert driven.state.answers.results["x"].value == pytest.approx(whole, rel=1e-7)


def test_every_bar_can_be_corrected_for_a_split():
    driven = Driven(standing={"x": {"expression": "sma(close, 200)"}}, bars=bars_of(*[400] * 250, *[100] * 5))
    driven.push(*bars_of(*[100] * 255))
    assert (driven.outcome.corrected, driven.state.answers.results["x"].value) == (250, 100)


def test_a_bar_writes_as_much_with_five_thousand_held_as_with_a_hundred():
    def written(held):
        driven, sizes = keeping("sma(close, 5000)", range(held)), []
        for minute in range(held, held + 24):
            driven.push(bar(minute))
            sizes.append(sum(len(text or "") for text in driven.writes.parts.values()))
        return sum(sizes)

    assert written(5200) == pytest.approx(written(100), rel=0.05)


def test_a_bad_bar_can_be_removed_from_before_the_window():
    version = (driven := keeping(minutes=range(50))).checkpoint.version
    driven.apply(kinds.RemoveRecords(time=START + 60 * 30))
    assert (driven.outcome.removed, driven.checkpoint.version) == (1, version + 1)
    driven.restart()
    assert closes(driven) == [close for close in range(100, 150) if close != 130]


def test_bars_that_are_removed_and_sent_again_count_once():
    (driven := keeping(minutes=range(50))).apply(kinds.RemoveRecords(since=START + 60 * 40))
    driven.push(*map(bar, range(35, 60)))
    assert (closes(driven), driven.checkpoint.records) == (list(range(100, 160)), 60)


@pytest.mark.parametrize(
    ("expressions", "reason"),
    [({"a": 'value("b")', "b": 'value("a")'}, "read itself"), ({"a": 'value("b")', "b": "close >"}, "cannot be read")],
)
def test_what_subscriptions_leave_unworkable_is_no_data_and_spoils_nothing_else(expressions, reason):
    standing = {name: StandingQuery(expression=text) for name, text in (expressions | {"c": "close"}).items()}
    state = session(bars=map(bar, range(2))).changed(standing=standing)
    results = formulas_of(state).derive(Timeline(state), {})
    assert [reason in results[name].reason for name in "ab"] == [True, True]
    assert results["c"].value == 101
