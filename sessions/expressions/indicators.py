"""The indicators of the language, which are TA-Lib's. One table has all that is said of each."""

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple

from headstart.sessions.expressions.series import BARS_SURE, Floats
from headstart.sessions.expressions.terms import Constant, Indicator, Term
from headstart.sessions.expressions.vocabulary import NAMES, Function, Mistake, ta_lib, whole, with_a_past


class _Spec(NamedTuple):
    ta_lib: str
    inputs: str
    """`x` is any series. The figures of a bar may be left out of a call."""
    parameters: Mapping[str, float] = {"timeperiod": 14}
    """By TA-Lib's names, with their usual values. One value can be for several names. A whole one is a length."""
    outputs: str = ""
    warm_up: int = 0
    """A recursive one reads so many more of its longest length. Its start then weighs under a millionth."""
    shortest: int = 2
    noise: Literal["price", "percent", None] = None
    halts: bool = False
    """Whether it stands still while the price does, so that flat bars do nothing to warm it up."""


_HL = "high low"
_HLC = "high low close"
_HLCV = "high low close volume"
_FAST_SLOW = {"fastperiod": 12, "slowperiod": 26}
_BANDS = "upper middle lower"
_TABLE = {
    "sma": _Spec("SMA", "x", shortest=1),
    "ema": _Spec("EMA", "x", warm_up=7, shortest=1),
    "wma": _Spec("WMA", "x"),
    "hma": _Spec("HMA", "x"),
    "rma": _Spec("RMA", "x", warm_up=14),
    "dema": _Spec("DEMA", "x", warm_up=9),
    "tema": _Spec("TEMA", "x", warm_up=10),
    "trima": _Spec("TRIMA", "x"),
    "vwma": _Spec("VWMA", "x volume"),
    "sum": _Spec("SUM", "x", shortest=1),
    "median": _Spec("MEDIAN", "x"),
    "highest": _Spec("MAX", "x", shortest=1),
    "lowest": _Spec("MIN", "x", shortest=1),
    "stdev": _Spec("STDDEV", "x", noise="price"),
    "var": _Spec("VAR", "x"),
    "linearreg": _Spec("LINEARREG", "x"),
    "linearreg_slope": _Spec("LINEARREG_SLOPE", "x", noise="price"),
    "correl": _Spec("CORREL", "x x"),
    "beta": _Spec("BETA", "x x"),
    "mom": _Spec("MOM", "x", shortest=1, noise="price"),
    "rsi": _Spec("RSI", "x", warm_up=14, halts=True),
    "cmo": _Spec("CMO", "x", warm_up=14, halts=True),
    "trix": _Spec("TRIX", "x", warm_up=10, noise="percent"),
    "macd": _Spec("MACD", "x", _FAST_SLOW | {"signalperiod": 9}, "macd signal hist", 8, noise="price"),
    "apo": _Spec("APO", "x", _FAST_SLOW, warm_up=8, noise="price"),
    "ppo": _Spec("PPO", "x", _FAST_SLOW, warm_up=8, noise="percent"),
    "bbands": _Spec("BBANDS", "x", {"timeperiod": 20, "nbdevup nbdevdn": 2.0}, _BANDS),
    "stochrsi": _Spec(
        "STOCHRSI", "x", {"timeperiod": 14, "fastk_period": 5, "fastd_period": 3}, "k d", 17, 1, halts=True
    ),
    "stoch": _Spec("STOCH", _HLC, {"fastk_period": 5, "slowk_period": 3, "slowd_period": 3}, "k d", shortest=1),
    "stochf": _Spec("STOCHF", _HLC, {"fastk_period": 5, "fastd_period": 3}, "k d", shortest=1),
    "willr": _Spec("WILLR", _HLC),
    "cci": _Spec("CCI", _HLC),
    "ultosc": _Spec("ULTOSC", _HLC, {"timeperiod1": 7, "timeperiod2": 14, "timeperiod3": 28}),
    "atr": _Spec("ATR", _HLC, warm_up=14, shortest=1),
    "natr": _Spec("NATR", _HLC, warm_up=14, shortest=1),
    "trange": _Spec("TRANGE", _HLC, {}),
    "adx": _Spec("ADX", _HLC, warm_up=17, halts=True),
    "plus_di": _Spec("PLUS_DI", _HLC, warm_up=14, halts=True),
    "minus_di": _Spec("MINUS_DI", _HLC, warm_up=14, halts=True),
    "aroon": _Spec("AROON", _HL, outputs="down up"),
    "aroonosc": _Spec("AROONOSC", _HL),
    "donchian": _Spec("DONCHIAN", _HL, {"timeperiod": 20}, _BANDS),
    "sar": _Spec("SAR", _HL, {"acceleration": 0.02, "maximum": 0.2}),
    "mfi": _Spec("MFI", _HLCV),
    "cmf": _Spec("CMF", _HLCV, {"timeperiod": 20}),
    "adosc": _Spec("ADOSC", _HLCV, {"fastperiod": 3, "slowperiod": 10}, warm_up=10),
    "ad": _Spec("AD", _HLCV, {}),
    "obv": _Spec("OBV", "close volume", {}),
}
# These never forget their start, so they read all the bars that a session is sure to hold.
_FROM_THE_START = "sar", "ad", "obv"
_HALT_LENGTHS = 3


def is_in_ta_lib(word: str) -> bool:
    return word.upper() in ta_lib().get_functions()


def _indicator(name: str, *terms: Term, output: str | None = None) -> Term:
    spec = _TABLE[name]
    outputs = _TABLE[name].outputs.split()
    inputs = spec.inputs.split()
    output = output or name
    if outputs and output not in outputs:
        raise Mistake(f"{name} has the outputs {', '.join(outputs)}: write {_example(name)}")
    given = len(inputs) if len(terms) == len(inputs) + len(spec.parameters) else inputs.count("x")
    operands = with_a_past(*terms[:given], *(NAMES[each] for each in inputs[given:]))
    usual = list(spec.parameters.values())
    values = [_parameter(name, *pair) for pair in zip(terms[given:], usual, strict=False)] or usual
    function, least = _bound(name, tuple(values), outputs.index(output) if outputs else None)
    longest = max((each for each in values if isinstance(each, int)), default=0)
    bars = BARS_SURE if name in _FROM_THE_START else least + spec.warm_up * longest
    halt = _HALT_LENGTHS * longest * spec.halts
    running = name in _FROM_THE_START
    return Indicator("number", f"{name}{values}.{output}", function, operands, least, bars, spec.noise, halt, running)


def _parameter(name: str, term: Term, usual: float) -> float:
    if isinstance(usual, int):
        return whole(term, f"the length of {name}", _TABLE[name].shortest)
    if not (isinstance(term, Constant) and term.kind == "number" and 0 < term.value <= 100):
        raise Mistake(f"a factor of {name} must be a number above 0, and at most 100")
    return float(term.value)


@lru_cache(1024)
def _bound(name: str, values: tuple[float, ...], output: int | None) -> tuple[Callable[..., Floats], int]:
    """Gives the function of the inputs alone, and the fewest bars that give it a value."""
    spec = _TABLE[name]
    if values == (1,) and name in ("sma", "ema", "sum", "highest", "lowest"):
        return (lambda x: x), 1
    named = {each: value for names, value in zip(spec.parameters, values, strict=True) for each in names.split()}
    described: Any = ta_lib().abstract.Function(spec.ta_lib)
    described.set_parameters(named)
    if (lookback := described.lookback) < 0:
        raise Mistake(f"{name} does not take these lengths: write {_example(name)}")
    # The wrapper only converts pandas' series, and takes longer than the indicator.
    function = partial(inspect.unwrap(getattr(ta_lib(), spec.ta_lib)), **named)
    return function if output is None else lambda *inputs: function(*inputs)[output], lookback + 1


def _example(name: str) -> str:
    spec = _TABLE[name]
    arguments = [*("close", "volume")[: spec.inputs.count("x")], *(f"{each:g}" for each in spec.parameters.values())]
    return f"{name}({', '.join(arguments)})" + "".join(f".{each}" for each in spec.outputs.split()[:1])


def _function(name: str, spec: _Spec) -> Function:
    """Several parameters can be left out together, for their usual values."""
    series, parameters = spec.inputs.count("x"), len(spec.parameters)
    counts = series + parameters, len(spec.inputs.split()) + parameters, *[series] * (parameters > 1)
    return Function(partial(_indicator, name), counts, _example(name), outputs=tuple(spec.outputs.split()))


FUNCTIONS = {name: _function(name, spec) for name, spec in _TABLE.items()}
