import random
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headstart.lessons.rules.history import News
from headstart.schemas import mutations as kinds
from headstart.schemas.errors import RollbackTooDeep
from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar, Headline, Trade
from headstart.sessions.state import parts, window
from headstart.sessions.state.append import append
from tests.support.data import apply, session

NOON = 1710331200


def trade(second, price=1, size=1, **fields):
    return Trade(time=NOON + second, price=price, size=size, **fields)


def minute(number):
    return Bar(symbol="SPY", time=NOON + 60 * number, close=number)


def headline(second, text="News", symbols=("SPY",)):
    return Headline(symbols=symbols, time=NOON + second, text=text)


def push(state, *records):
    return apply(state, kinds.Append(records=list(records)))


def stored(state):
    return parts.read(parts.whole(state), "it")[0]


def seen(state):
    bars = window.visible(state)
    records = window.merged(bars, window.headlines_beside(bars, state), state.profile)
    return [record.close if isinstance(record, Bar) else record.text for record in records]


def test_a_bar_is_made_by_event_time_and_only_closing_it_bumps_the_version():
    state, outcome = push(session(), trade(30, 5), trade(10, 4, 2), trade(59, 6), trade(40, 9), trade(50, 1))
    assert (outcome.version, outcome.accepted, state.bars[:]) == (1, 5, ())
    state, outcome = push(stored(state), trade(60))
    assert (outcome.version, state.bars[:]) == (2, (Bar(time=NOON, open=4, high=9, low=1, close=6, volume=6),))


@pytest.mark.parametrize(("lateness", "closes"), [(0, [3]), (10, [])])
def test_a_bar_closes_once_the_watermark_has_passed_it_and_a_later_trade_mends_it(lateness, closes):
    state, _ = push(session(lateness_s=lateness), trade(0), trade(69), trade(59, 3))
    assert seen(state) == closes
    state, outcome = push(stored(push(state, trade(70))[0]), trade(59.5, 4), trade(30, 9))
    assert (outcome.accepted, state.bars[:]) == (2, (Bar(time=NOON, open=1, high=9, low=1, close=4, volume=4),))


def test_trades_with_jitter_make_the_bars_of_the_sorted_trades():
    draws = random.Random(0)
    trades = [trade(tick / 10, draws.randint(90, 110), draws.randint(1, 999) / 100) for tick in range(6001)]
    state, arriving = session(), sorted(trades, key=lambda each: each.time.timestamp() + draws.uniform(0, 0.3))
    for start in range(0, len(trades), 7):
        state, _ = push(state, *arriving[start : start + 7])
    assert (len(state.bars), state.bars) == (10, push(session(), *trades)[0].bars)


def test_ids_can_start_again_each_day():
    sent = [trade(86_400 * day + number, id=number) for day in range(3) for number in range(300)]
    state, outcome = push(session(), *sent)
    assert (outcome.accepted, push(stored(state), *sent)[1].duplicates) == (900, 900)


def test_a_trade_that_may_be_in_its_bar_already_is_late_and_never_counts_twice():
    sent = [trade(number, id=number) for number in range(3000)]
    state, outcome = push(stored(before := push(session(), *sent)[0]), *sent)
    assert (outcome.late, outcome.duplicates, state.bars) == (952, 2048, before.bars)


@pytest.mark.parametrize("lateness", [0, 70])
@pytest.mark.parametrize("batch", [1, 5, 12])
def test_trades_that_come_newest_first_make_the_same_bars(lateness, batch):
    trades, state = [trade(25 * number, number) for number in range(12)], session(lateness_s=lateness)
    expected, _ = push(state, *trades)
    for start in range(0, 12, batch):
        state, outcome = push(state, *trades[::-1][start : start + batch])
        assert not outcome.late
    assert (state.bars, state.trading.open_bars) == (expected.bars, expected.trading.open_bars)


@given(st.permutations([8, 9, 10, 11]), st.sampled_from(["", "NYSE:"]))
def test_trades_of_one_moment_stand_in_the_order_of_their_ids(numbers, exchange):
    state, _ = push(session(), *(trade(5, number, id=f"{exchange}{number}") for number in numbers), trade(60))
    assert (state.bars[0].open, state.bars[0].close) == (8, 11)


def test_a_back_fill_never_changes_a_feeds_own_bar():
    state, outcome = push(session(), trade(60), trade(120), trade(5, 7), minute(0), trade(6, 8), trade(61, 9))
    assert (seen(state), outcome.late) == ([0, 9], 1)


def test_headlines_are_told_from_those_held_without_comparing_each(monkeypatch):
    monkeypatch.setattr(Headline, "__eq__", lambda *_: pytest.fail("a linear scan"))
    sent = [headline(0, str(number % 300)) for number in range(600)]
    _, tally = append(session(max_rollback=4096), sent, 1000, 0)
    assert tally == {"accepted": 300, "duplicates": 300}


def test_equal_trades_are_distinct_unless_they_share_an_id():
    state, _ = push(session(), trade(0), trade(0), trade(0, id=7), trade(60))
    state, outcome = push(state, trade(0, id="7"), trade(61, id=8), trade(61, id=8))
    assert (state.bars[0].volume, outcome.duplicates, state.trading.open_bars[0].volume) == (3, 2, 2)


def test_the_timers_close_is_a_change_once_and_a_later_trade_mends_the_bar():
    state, _ = push(session(interval_s=5), trade(1, 7))
    for _ in range(2):
        state, outcome = apply(state, kinds.CloseBars(until=NOON + 5))
        assert (outcome.version, seen(state)) == (2, [7])
    assert seen(push(state, trade(4, 8))[0]) == [8]


def test_a_feeds_own_bar_outranks_one_made_of_its_trades():
    for records in ([trade(1, 9), minute(0), trade(60)], [trade(1, 9), trade(60), minute(0)]):
        assert seen(push(session(), *records)[0]) == [0]


def test_extreme_trades_break_nothing():
    huge = [trade(0, size=1.7e308), trade(1, size=1.7e308), trade(60)]
    state, outcome = push(
        session(), *huge, Trade(time="9999-12-31T23:59:59", price=1), Trade(time="0001-01-01", price=1)
    )
    assert (len(state.bars), outcome.late) == (1, 2)


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(-5, 99)), max_size=40), st.data())
def test_in_any_batches_and_within_the_lateness_bars_equal_those_of_the_sorted_trades(ticks, data):
    state, trades = session(lateness_s=400), [trade(*tick) for tick in ticks] + [trade(1000)]
    while trades:
        count = data.draw(st.integers(1, len(trades)))
        state, trades = push(state, *trades[:count])[0], trades[count:]
    by_minute = groupby(sorted(ticks, key=lambda tick: tick[0]), key=lambda tick: tick[0] // 60)
    prices = [[price for _, price in its_own] for _, its_own in by_minute]
    assert [(bar.open, bar.high, bar.low, bar.close, bar.volume) for bar in state.bars] == [
        (each[0], max(each), min(each), each[-1], len(each)) for each in prices
    ]


@given(st.permutations([*map(minute, range(3)), headline(59, "a"), headline(60, "b"), headline(500, "c")]))
def test_headlines_stand_by_the_bars_closing_times_in_whatever_order_they_come(records):
    assert seen(push(session(), *records)[0]) == ["a", 0, "b", 1, 2, "c"]


def test_the_profiles_interval_says_when_a_bar_closes():
    assert seen(push(session(interval_s=30), minute(0), minute(1), headline(45))[0]) == [0, "News", 1]


def test_headlines_have_their_own_limit_and_leave_with_their_bars():
    state = session(window=2, hop=1, headlines={"count": 2})
    state, _ = push(state, minute(0), minute(1), *(headline(61 + number, str(number)) for number in range(5)))
    assert seen(state) == [0, "3", "4", 1]
    state, outcome = push(state, headline(65, "4"), minute(2), minute(3), headline(70))
    assert (seen(state), outcome.duplicates, outcome.accepted) == ([2, 3], 1, 3)


def test_a_rollback_drops_the_newest_of_bars_and_headlines_alike():
    state = session(headlines={"count": 1}, max_rollback=3)
    state, _ = push(state, minute(0), headline(70, "a"), minute(1), headline(130, "b"), trade(150))
    state, _ = apply(state, kinds.RollBack(records=2))
    assert (seen(state), state.records + state.story_count, state.trading.open_bars) == ([0, "a"], 2, ())
    with pytest.raises(RollbackTooDeep, match="at most 2"):
        apply(state, kinds.RollBack(records=3))


def test_a_window_of_history_has_no_headline_from_after_its_close_or_of_another_symbol():
    headlines = [
        headline(-1, "old"),
        headline(5, "all", ["*"]),
        headline(6, "QQQ's", ["QQQ"]),
        headline(119),
        headline(120, "next"),
    ]
    assert [each.text for each in News(headlines, Profile()).beside([minute(0), minute(1)])] == ["all", "News"]
