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
from headstart.sessions.expressions.evaluation import Result, at_each, at_newest
from headstart.sessions.expressions.parser import parse
from headstart.sessions.expressions.terms import Source
from headstart.sessions.expressions.timeline import Timeline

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
    return at_newest(parse(text), Timeline.of_bars(table), {Source(name): [each] for name, each in answers.items()})


def at_every_bar(text, table):
    timeline = Timeline.of_bars(table)
    return at_each(parse(text), timeline, timeline.closes, {})


def values_of(text, table):
    return [np.nan if each.value is None else each.value for each in at_every_bar(text, table)]


TABLE = walk(600)
OPEN, HIGH, LOW, CLOSE, VOLUME, _ = np.ascontiguousarray(TABLE.T)
OF_A_SERIES = "wma hma rma dema tema trima sum median var linearreg linearreg_slope mom cmo trix"
OF_THE_RANGE = "willr cci natr adx plus_di minus_di"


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
        *((f"{name}(close, 9)", getattr(talib, name.upper())(CLOSE, 9)) for name in OF_A_SERIES.split()),
        *((f"{name}(9)", getattr(talib, name.upper())(HIGH, LOW, CLOSE, 9)) for name in OF_THE_RANGE.split()),
        ("macd(close, 12, 26, 9)", talib.MACD(CLOSE)[0]),
        ("macd(close, 12, 26, 9).signal", talib.MACD(CLOSE)[1]),
        ("macd(close).hist", talib.MACD(CLOSE)[2]),
        ("bbands(close, 20, 2).upper", talib.BBANDS(CLOSE, 20, 2, 2)[0]),
        ("bbands(close, 10, 1.5).lower[1]", np.r_[np.nan, talib.BBANDS(CLOSE, 10, 1.5, 1.5)[2][:-1]]),
        ("stoch(14, 3, 5).d", talib.STOCH(HIGH, LOW, CLOSE, 14, 3, 0, 5, 0)[1]),
        ("stochf(high, low, close, 14, 3).k", talib.STOCHF(HIGH, LOW, CLOSE, 14, 3)[0]),
        ("stochrsi(close, 14, 14, 3).d", talib.STOCHRSI(CLOSE, 14, 14, 3)[1]),
        ("aroon(25).up", talib.AROON(HIGH, LOW, 25)[1]),
        ("aroonosc(25)", talib.AROONOSC(HIGH, LOW, 25)),
        ("donchian(20).lower", talib.MIN(LOW, 20)),
        ("apo(close, 5, 10)", talib.APO(CLOSE, 5, 10)),
        ("ppo(close, 5, 10)", talib.PPO(CLOSE, 5, 10)),
        ("ultosc()", talib.ULTOSC(HIGH, LOW, CLOSE)),
        ("trange()", talib.TRANGE(HIGH, LOW, CLOSE)),
        ("sar(0.02, 0.2)", talib.SAR(HIGH, LOW)),
        ("mfi(14)", talib.MFI(HIGH, LOW, CLOSE, VOLUME)),
        ("cmf(20)", talib.CMF(HIGH, LOW, CLOSE, VOLUME)),
        ("adosc(3, 10) / 1000", talib.ADOSC(HIGH, LOW, CLOSE, VOLUME) / 1000),
        ("ad()", talib.AD(HIGH, LOW, CLOSE, VOLUME)),
        ("obv()", talib.OBV(CLOSE, VOLUME)),
        ("vwma(close, 9)", talib.VWMA(CLOSE, VOLUME, 9)),
        ("correl(close, volume, 30)", talib.CORREL(CLOSE, VOLUME, 30)),
        ("beta(open, close, 30)", talib.BETA(OPEN, CLOSE, 30)),
        ("sqrt(close) + log(close) * sign(close - open)", np.sqrt(CLOSE) + np.log(CLOSE) * np.sign(CLOSE - OPEN)),
        ("max(abs(close - open), 1) ** 2 // 1 % 3", np.maximum(abs(CLOSE - OPEN), 1) ** 2 // 1 % 3),
    ],
)
def test_values_match_ta_lib_on_the_whole_history_at_every_bar(text, expected):
    np.testing.assert_allclose(values_of(text, TABLE), expected, rtol=2e-6, atol=1e-4 if text[:3] == "cmo" else 1e-6)


def test_a_running_total_has_one_start_for_all_the_values_that_are_compared():
    table = walk(1200)
    steps = np.diff(talib.OBV(table[:, 3].copy(), table[:, 4].copy()))
    assert values_of("obv() - obv()[1]", table)[-50:] == steps[-50:].tolist()


@pytest.mark.parametrize("length", [2, 14])
def test_an_rsi_keeps_its_value_through_a_halt(length):
    prices = np.r_[CLOSE[:300], [CLOSE[299]] * 250, CLOSE[300:330]]
    np.testing.assert_allclose(values_of(f"rsi(close, {length})", closes(*prices)), talib.RSI(prices, length), 1e-4)
    assert result(f"rsi(close, {length})", closes(*[101.37] * 50)).value == 50


@pytest.mark.parametrize(
    "text",
    [
        "close > sma(close, 20) or close < sma(close, 20) or close != ema(close, 7)",
        "close - sma(close, 20) > 0 or roc(sma(close, 7), 1) != 0",
        "crossover(close, sma(close, 20)) or crossunder(sma(close, 5), sma(close, 20))",
        "close > bbands(close, 20, 2).upper or macd(close) != 0 or linearreg_slope(close, 14) < 0",
    ],
)
def test_rounding_decides_no_comparison_on_a_flat_price(text):
    for price in np.random.default_rng(0).uniform(0.01, 5000, 30).round(2):
        assert result(text, closes(*[price] * 40)).value is False
    assert result("close > close[1]", closes(64250.11, 64250.110001)).value is True


def test_a_rise_below_zero_is_a_rise():
    assert values_of("roc(close, 1)", closes(-10, -9.5, -19))[1:] == pytest.approx([5, -100])


@pytest.mark.parametrize(
    ("text", "expected"), [("ema(close, 10)", talib.EMA(CLOSE[-80:], 10)), ("rsi(close, 14)", talib.RSI(CLOSE[-211:]))]
)
def test_a_recursive_indicator_is_exactly_ta_libs_on_the_bars_that_it_reads(text, expected):
    assert parse(text).bars == len(expected)
    assert result(text, TABLE).value == expected[-1]


@pytest.mark.parametrize("text", ["ema(close, 5)[2]", "crossover(close, sma(close, 5))", "atr(3) / sma(volume, 4)"])
def test_one_bar_and_a_batch_give_the_same_results(text):
    table = TABLE[:120].copy()
    table[60, 4] = np.nan
    assert at_every_bar(text, table) == [result(text, table[:count]) for count in range(1, 121)]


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
        ('trend == "down"', 1, 'write answer("trend")'),
        ('news in ("bad", "neutral")', 1, 'write answer("news")'),
        ("day_close", 1, "use one of"),
        ("rocp(close, 5)", 1, "of TA-Lib's functions"),
        ("smma(close, 5)", 1, "did you mean 'rma'?"),
        ("lma(close, 5)", 1, "the reference"),
        ("range(5)", 1, "the reference"),
        ("vwap(20)", 1, "no brackets"),
        ("bbands(close, 20, 2)", 1, "upper, middle, lower"),
        ("rsi(close, 2).k", 1, "only one output"),
        ('headlines("1 month")', 1, '"30m"'),
        ('count("news", "bad", "31d")', 1, 'at most "30d"'),
        ('count("news", "bad", "1h", certified=1)', 1, "true or false"),
        ('headlines("1h")[1]', 1, "only the current value"),
        ("daily(sma(close, 401))", 1, "at most 400"),
        ('daily(of("SPY", close))', 1, "put it outside"),
        ("rvol(31)", 1, "from 1 to 30"),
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
    + - * / ** % < == != in not and or if else True None b"" ... 1j daily( of("x", vwap rvol( .k macd( age()"""


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(VOCABULARY.split()), max_size=7).map(" ".join))
def test_any_text_is_refused_or_computed(text):
    try:
        found = result(text, TABLE[:5], a=Result.of_value(2.0))
    except InvalidInput:
        return
    assert (found.value is None) == (found.basis == "no_data")
