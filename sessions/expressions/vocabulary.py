"""The operators and functions of the language. Each checks its operands, and makes a term of them."""

import ast
import inspect
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from headstart.sessions.expressions.series import FIGURES, Floats
from headstart.sessions.expressions.terms import Constant, Earlier, Figure, Indicator, Kind, Operation, Term

MAX_BARS = 5000


class Mistake(Exception):
    """What is wrong with a part of an expression. The parser adds the place."""


def number(value: float) -> Constant:
    return Constant("number", np.float64(value))


NAMES: dict[str, Term] = {name: Figure("number", column) for column, name in enumerate(FIGURES)}
NAMES |= {"true": Constant("condition", np.float64(1)), "false": Constant("condition", np.float64(0))}


def _operation(kind: Kind, function: Callable[..., Any], *operands: Term) -> Term:
    constants = [each.value for each in operands if isinstance(each, Constant)]
    if len(constants) < len(operands):
        return Operation(kind, function, operands)
    with np.errstate(all="ignore"):
        value = np.float64(function(*constants))
    if not np.isfinite(value):
        raise Mistake("this has no finite value")
    return Constant(kind, value)


def _numbers(*terms: Term) -> tuple[Term, ...]:
    """A condition counts as 1 or 0, as in Python."""
    if any(term.kind == "text" for term in terms):
        raise Mistake("text can only be compared with `==`, `!=` or `in`; for a number, use value(...)")
    return terms


def _conditions(*terms: Term) -> tuple[Term, ...]:
    if any(term.kind not in ("condition", "value") for term in terms):
        raise Mistake("`and`, `or`, `not` and `if` take conditions, such as `close > 100`")
    return terms


def whole(term: Term, what: str, least: int) -> int:
    is_number = isinstance(term, Constant) and term.kind == "number"
    if isinstance(term, Constant) and is_number and least <= term.value <= MAX_BARS and term.value.is_integer():
        return int(term.value)
    raise Mistake(f"{what} must be a whole number from {least} to {MAX_BARS:,}")


# Operations of one kind share one function, by which a circuit groups them.
# Below, adding `0 * x` makes a result NaN wherever `x` is NaN or infinite.


def _arithmetic(ufunc: np.ufunc) -> Callable[..., Term]:
    def compute(*operands: Floats) -> Any:
        result = ufunc(*operands)
        return result + 0 * result

    return lambda *terms: _operation("number", compute, *_numbers(*terms))


def _power(base: Floats, exponent: Floats) -> Any:
    result = base**exponent
    return result + 0 * result + 0 * base + 0 * exponent


def _comparison(ufunc: np.ufunc) -> Callable[[Term, Term], Term]:
    def compute(left: Floats, right: Floats) -> Any:
        return ufunc(left, right) + 0 * (left - right)

    return lambda left, right: _operation("condition", compute, *_numbers(left, right))


def _same_text(left: Any, right: Any) -> Any:
    return np.where(np.equal(left, None) | np.equal(right, None), np.nan, left == right)  # type: ignore[call-overload]


def equal(left: Term, right: Term) -> Term:
    if (left.kind == "text") != (right.kind == "text"):
        raise Mistake('text is compared with a number: write answer("name") == "text", or value("name") == 1')
    return _operation("condition", _same_text, left, right) if left.kind == "text" else _equal_numbers(left, right)


def _not(part: Floats) -> Any:
    return (part == 0) + 0 * part


def negation(term: Term) -> Term:
    return _operation("condition", _not, *_conditions(term))


def _truth(term: Term) -> Term:
    return negation(negation(term)) if term.kind == "value" else term


def _all(*parts: Floats) -> Any:
    return reduce(np.multiply, parts)


def all_of(*terms: Term) -> Term:
    """If any part has no data, neither has the whole: missing data is never reported as false."""
    return _operation("condition", _all, *map(_truth, _conditions(*terms)))


def _any(*parts: Floats) -> Any:
    return np.where(reduce(np.fmax, parts) == 1, 1.0, reduce(np.add, parts))


def any_of(*terms: Term) -> Term:
    """One true part decides it, whether or not the others have data."""
    return _operation("condition", _any, *map(_truth, _conditions(*terms)))


def _either(test: Floats, one: Floats, other: Floats) -> Any:
    return np.where(test == 0, other, one) + 0 * test


def either(condition: Term, if_true: Term, if_false: Term) -> Term:
    """Only the side that is taken needs data."""
    kind: Kind = "condition" if if_true.kind == if_false.kind == "condition" else "number"
    operands = *_conditions(condition), *_numbers(if_true, if_false)
    return _operation(kind, _either, *operands)


def _with_a_past(*terms: Term) -> tuple[Term, ...]:
    if any(term.size.reads_answers for term in terms):
        raise Mistake("only the current value of another answer can be read: write its expression here instead")
    return terms


def earlier(term: Term, bars: int) -> Term:
    return term if isinstance(term, Constant) or not bars else Earlier(term.kind, _with_a_past(term)[0], bars)


_equal_numbers = _comparison(np.equal)
OPERATORS: dict[type[ast.AST], Callable[..., Term]] = {
    ast.Add: _arithmetic(np.add),
    ast.Sub: _arithmetic(np.subtract),
    ast.Mult: _arithmetic(np.multiply),
    ast.Div: _arithmetic(np.divide),
    ast.FloorDiv: _arithmetic(np.floor_divide),
    ast.Mod: _arithmetic(np.mod),
    ast.Pow: lambda *terms: _operation("number", _power, *_numbers(*terms)),
    ast.USub: _arithmetic(np.negative),
    ast.UAdd: _arithmetic(np.positive),
    ast.Not: negation,
    ast.Eq: equal,
    ast.NotEq: lambda left, right: negation(equal(left, right)),
    ast.Lt: _comparison(np.less),
    ast.LtE: _comparison(np.less_equal),
    ast.Gt: _comparison(np.greater),
    ast.GtE: _comparison(np.greater_equal),
}


class _FromTaLib(NamedTuple):
    name: str
    extra_bars: int = 0
    """One, if it starts from the change between two bars."""
    periods: int = 1
    """How many periods it reads. A recursive one's start then weighs under a millionth."""
    shortest: int = 1


_INDICATORS = {
    "sma": _FromTaLib("SMA"),
    "ema": _FromTaLib("EMA", periods=8),
    "rsi": _FromTaLib("RSI", extra_bars=1, periods=15, shortest=2),
    "atr": _FromTaLib("ATR", extra_bars=1, periods=15),
    "stdev": _FromTaLib("STDDEV", shortest=2),
    "roc": _FromTaLib("ROC", extra_bars=1),
    "highest": _FromTaLib("MAX"),
    "lowest": _FromTaLib("MIN"),
}


@cache
def ta_lib() -> dict[str, Callable[..., Floats]]:
    """Importing TA-Lib imports pandas, if that is installed. Servers do so at their start, and commands if need be."""
    import talib

    # The wrapper only converts pandas' series, and takes longer than the indicator.
    return {name: inspect.unwrap(getattr(talib, spec.name)) for name, spec in _INDICATORS.items()}


def _indicator(name: str, *terms: Term) -> Term:
    spec = _INDICATORS[name]
    period = whole(terms[-1], f"the length of {name}", spec.shortest)
    operands = _numbers(*terms[:-1]) or (NAMES["high"], NAMES["low"], NAMES["close"])
    if period == 1 and not spec.extra_bars:
        return OPERATORS[ast.UAdd](*operands)
    least, bars = period + spec.extra_bars, period * spec.periods + spec.extra_bars
    return Indicator("number", ta_lib()[name], _with_a_past(*operands), period, least, bars)


def _crossover(rising: Term, other: Term) -> Term:
    return all_of(OPERATORS[ast.Gt](rising, other), OPERATORS[ast.LtE](earlier(rising, 1), earlier(other, 1)))


def _extreme(ufunc: np.ufunc) -> Callable[..., Term]:
    def compute(*parts: Floats) -> Any:
        return reduce(ufunc, parts)

    return lambda *terms: _operation("number", compute, *_numbers(*terms))


class Function(NamedTuple):
    make: Callable[..., Term]
    arguments: range | tuple[int, ...]
    example: str


FUNCTIONS = {name: Function(partial(_indicator, name), (2,), f"{name}(close, 14)") for name in _INDICATORS} | {
    "atr": Function(partial(_indicator, "atr"), (1, 4), "atr(14)"),
    "abs": Function(_arithmetic(np.absolute), (1,), "abs(close - open)"),
    "min": Function(_extreme(np.minimum), range(2, 100), "min(open, close)"),
    "max": Function(_extreme(np.maximum), range(2, 100), "max(open, close)"),
    "crossover": Function(_crossover, (2,), "crossover(close, sma(close, 20))"),
    "crossunder": Function(lambda a, b: _crossover(b, a), (2,), "crossunder(close, sma(close, 20))"),
}
