import math
import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import talib
from hypothesis import given, settings
from hypothesis import strategies as st

from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import Bar
from headstart.sessions.expressions import series
from headstart.sessions.expressions.evaluation import Result, across, at_each, at_newest
from headstart.sessions.expressions.parser import parse
from headstart.sessions.expressions.terms import Source

START = datetime(2024, 3, 1, tzinfo=UTC)


def walk(count, seed=0):
    rng, close, bars = random.Random(seed), 100.0, []
    for number in range(count):
        opening, close = close, round(close * math.exp(rng.gauss(0, 0.01)), 2)
        high, low = max(opening, close) + rng.random(), min(opening, close) - rng.random()
        time = START + timedelta(minutes=number)
        bars.append(Bar(time=time, open=opening, high=high, low=low, close=close, volume=rng.randrange(1, 1000)))
    return series.of_bars(bars)


def closes(*values):
    return series.of_bars([Bar(time=START + timedelta(minutes=n), close=each) for n, each in enumerate(values)])


def result(text, table, **answers):
    return at_newest(parse(text), table, {Source(name): [each] for name, each in answers.items()})


TABLE = walk(600)
OPEN, HIGH, LOW, CLOSE, VOLUME, _ = np.ascontiguousarray(TABLE.T)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sma(close, 200)", talib.SMA(CLOSE, 200)),
        ("ema(close, 12)", talib.EMA(CLOSE, 12)),
        ("rsi(close, 14)", talib.RSI(CLOSE, 14)),
        ("atr(14)", talib.ATR(HIGH, LOW, CLOSE, 14)),
        ("atr(high, low, close, 1)", talib.ATR(HIGH, LOW, CLOSE, 1)),
        ("stdev(close, 20)", talib.STDDEV(CLOSE, 20)),
        ("roc(close, 5)", talib.ROC(CLOSE, 5)),
        ("highest(high, 20)[1]", np.r_[np.nan, talib.MAX(HIGH, 20)[:-1]]),
        ("lowest(low, 20)", talib.MIN(LOW, 20)),
        ("sma(volume, 1)", VOLUME),
        ("sma(rsi(close, 14), 5)", talib.SMA(talib.RSI(CLOSE, 14), 5)),
        ("ema(ema(close, 12) - ema(close, 26), 9)", talib.EMA(talib.EMA(CLOSE, 12) - talib.EMA(CLOSE, 26), 9)),
        ("sma(close > open, 10)", talib.SMA((CLOSE > OPEN).astype(float), 10)),
        ("max(abs(close - open), 1) ** 2 // 1 % 3", np.maximum(abs(CLOSE - OPEN), 1) ** 2 // 1 % 3),
    ],
)
def test_values_match_ta_lib_on_the_whole_history_at_every_bar(text, expected):
    results = at_each(parse(text), TABLE, np.arange(len(TABLE)) + 1, {})
    values = [np.nan if each.value is None else each.value for each in results]
    np.testing.assert_allclose(values, expected, rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "expected"), [("ema(close, 10)", talib.EMA(CLOSE[-80:], 10)), ("rsi(close, 14)", talib.RSI(CLOSE[-211:]))]
)
def test_a_recursive_indicator_is_exactly_ta_libs_on_the_bars_that_it_reads(text, expected):
    assert parse(text).bars == len(expected)
    assert result(text, TABLE).value == expected[-1]


@pytest.mark.parametrize("text", ["ema(close, 5)[2]", "crossover(close, sma(close, 5))", "atr(3) / sma(volume, 4)"])
def test_one_bar_a_batch_and_a_screen_give_the_same_results(text):
    table, expression = TABLE[:120].copy(), parse(text)
    table[60, 4] = np.nan
    one_by_one = [at_newest(expression, table[:count], {}) for count in range(1, 121)]
    assert at_each(expression, table, np.arange(120) + 1, {}) == one_by_one
    sessions = [[table[:count, column].tobytes() for column in expression.columns] for count in range(1, 121)]
    assert across(expression, sessions, {}) == one_by_one


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("close[1]", 2.0),
        ("1 < close[1] < close", True),
        ("not close == 4 or false", False),
        ("close in (3, 4)", True),
        ("crossover(close, 2)", True),
        ("crossover(close, 1)", False),
        ("crossunder(3, close)", True),
        ("min(close, close[2], 7)", 1.0),
        ("close > 3 or volume > 0", True),
        ("close if close > 3 else volume", 4.0),
        ("close > 9 if false else close > 3", True),
        ("sma(2, 1 + 1)\n + 1", 3.0),
    ],
)
def test_operators(text, value):
    found = result(text, closes(1, 2, 4))
    assert (found.value, type(found.value), found.basis) == (value, type(value), "computed")
    assert found.answer == ({True: "yes", False: "no"}[value] if isinstance(value, bool) else f"{value:g}")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("close > sma(close, 200)", "needs 200 bar(s), and the session holds 3"),
        ("close < 0 and rsi(close, 3) < 30", "needs 4 bar(s)"),
        ("not volume > 0", "2024-03-01T00:02:00+00:00 has no volume"),
        ("close < 0 or highest(high, 2) > 0", "has no high"),
        ("volume ** 0", "has no volume"),
        ("1 if volume > 0 else 2", "has no volume"),
        ("1 / (close - 4) > 0", "division by zero"),
        ("(close * 1e300) ** 2 > 0", "no finite value"),
    ],
)
def test_what_cannot_be_known_is_no_data_and_never_no(text, reason):
    found = result(text, closes(1, 2, 4))
    assert (found.answer, found.value, found.basis) == ("", None, "no_data")
    assert reason in found.reason


def test_a_result_takes_the_weakest_basis_of_what_it_reads():
    text, table = 'answer("news") == "bad" and certified("news") and value("fall")', closes(1)
    fall = Result.of_value(True)
    assert result(text, table, news=Result("bad", None, "certified"), fall=fall) == Result("yes", True, "certified")
    guess = result(text, table, news=Result("bad", None, "unverified", "It is a guess."), fall=fall)
    assert guess == Result("no", False, "unverified", "It reads 'news', which is unverified. It is a guess.")
    assert result(text, table, news=Result.no_data("No headline."), fall=fall).basis == "no_data"
    assert result('value("fall")', table, fall=fall).value is True
    assert "has no value" in result('value("news") > 1', table, news=Result("bad", None, "certified")).reason


@pytest.mark.parametrize(
    ("text", "place", "problem"),
    [
        ("close > smaa(close, 200)", 9, "did you mean 'sma'?"),
        ("1 + Close", 5, "did you mean 'close'?"),
        ('answer("é") == "é" and clos', 24, "unknown name 'clos'"),
        ("close >", 8, "invalid syntax"),
        ("close = 1", 7, "`==`"),
        ("close > 1 AND close < 2", 11, "write `and`"),
        ("close > 1 || close < 2", 12, "write `or`"),
        ("close > 1 ? 1 : 0", 11, "if condition else"),
        ("ta.sma(close, 2)", 1, "no `ta.`"),
        ("sma(close, 20", 4, "never closed"),
        ("sma(close)", 1, "write sma(close, 14)"),
        ("sma(close, 2.5)", 1, "whole number"),
        ("sma(close, length=2)", 1, "by position"),
        ("close[-1]", 1, "whole number from 0"),
        ("close[1:2]", 7, "not part of the language"),
        ("close and volume", 1, "take conditions"),
        ("close ^ 2", 1, "the operators are"),
        ("close is 2", 1, "the operators are"),
        ('answer("news")', 1, "gives text"),
        ('answer("news") > 1', 1, "text can only be compared"),
        ('sma(value("x"), 3)', 1, "only the current value"),
        ("close > 1 # and\n volume > 1", 11, "comment"),
        ("close.__class__", 1, "not part of the language"),
        ("__import__('os')", 1, "unknown function"),
        ("(lambda: 1)()", 1, "plain name"),
        ("[x for x in close]", 1, "not part of the language"),
        ("f'{close}'", 1, "not part of the language"),
        ("'a' * 10**9", 1, "text can only"),
        ("9**9**9**9", 4, "no finite value"),
        ("1" + "0" * 400, 1, "too large"),
        ("ema(close, 1000)", 1, "8,000 bars"),
        ("-" * 990 + "1", None, "nests at most"),
        ("(" * 490 + "1" + ")" * 490, None, "nested"),
        ("crossover(" * 20 + "close" + ", 1)" * 20, None, "at most 250 terms"),
        ("max(" + "sma(close, 5000)," * 30 + "1)", 1, "100,000 values"),
        ("1+" * 501, 1001, "1,000 characters"),
        ("close\0", 6, "not printable"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_mistake_is_refused_at_its_place(text, place, problem):
    with pytest.raises(InvalidInput) as refusal:
        parse(text)
    assert f"at character {place or ''}" in str(refusal.value)
    assert problem in str(refusal.value)


VOCABULARY = """close volume 1 2 0 3.5 sma( rsi( atr( max( abs( crossover( value("a") answer("a") "x" ( ) ) , [1]
    + - * / ** % < == != in not and or if else True None b"" ... 1j"""


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(VOCABULARY.split()), max_size=7).map(" ".join))
def test_any_text_is_refused_or_computed(text):
    try:
        found = result(text, TABLE[:5], a=Result.of_value(2.0))
    except InvalidInput:
        return
    assert (found.value is None) == (found.basis == "no_data")
