"""The operators and functions of the language. Each checks its operands, and makes a term of them."""

import ast
from collections.abc import Callable
from functools import cache, partial, reduce
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from headstart.sessions.expressions import series
from headstart.sessions.expressions.series import FIGURES, Floats
from headstart.sessions.expressions.terms import ROUNDING, Constant, Earlier, Figure, Kind, Operation, Term

MAX_BARS = 5000


@cache
def ta_lib() -> ModuleType:
    """Imports TA-Lib, and so pandas if that is installed. Servers do so at their start, and commands if need be."""
    import talib.abstract

    return talib


class Mistake(Exception):
    """What is wrong with a part of an expression. The parser adds the place."""


def number(value: float) -> Constant:
    return Constant("number", np.float64(value))


NAMES: dict[str, Term] = {name: Figure("number", column) for column, name in enumerate(FIGURES)}
NAMES |= {
    "day_open": Figure("number", series.DAY_OPEN),
    "day_high": Figure("number", series.DAY_HIGH),
    "day_low": Figure("number", series.DAY_LOW),
    "day_volume": Figure("number", series.DAY_VOLUME),
    "prev_close": Figure("number", series.PREV_CLOSE),
    "in_hours": Figure("condition", series.IN_HOURS),
    "minutes_since_open": Figure("number", series.MINUTES),
}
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
    """Refuses text. A condition counts as 1 or 0, as in Python."""
    if any(term.kind == "text" for term in terms):
        raise Mistake("text can only be compared with `==`, `!=` or `in`; for a number, use value(...)")
    return terms


def _conditions(*terms: Term) -> tuple[Term, ...]:
    if any(term.kind not in ("condition", "value") for term in terms):
        raise Mistake("`and`, `or`, `not` and `if` take conditions, such as `close > 100`")
    return terms


def whole(term: Term, what: str, least: int, most: int = MAX_BARS) -> int:
    is_number = isinstance(term, Constant) and term.kind == "number"
    if isinstance(term, Constant) and is_number and least <= term.value <= most and term.value.is_integer():
        return int(term.value)
    raise Mistake(f"{what} must be a whole number from {least} to {most:,}")


# Operations of one kind share one function, by which a circuit groups them.
# Below, adding `0 * x` makes a result NaN wherever `x` is NaN or infinite.


def _arithmetic(ufunc: Callable[..., Any]) -> Callable[..., Term]:
    def compute(*operands: Floats) -> Any:
        result = ufunc(*operands)
        return result + 0 * result

    return lambda *terms: _operation("number", compute, *_numbers(*terms))


def _power(base: Floats, exponent: Floats) -> Any:
    result = base**exponent
    return result + 0 * result + 0 * base + 0 * exponent


def _difference(left: Floats, right: Floats) -> Any:
    """Is 0 where the two differ only by rounding, as a flat price and its mean do."""
    result = left - right
    return result * (abs(result) > ROUNDING * abs(left))


def _comparison(ufunc: np.ufunc) -> Callable[[Term, Term], Term]:
    def compute(left: Floats, right: Floats) -> Any:
        difference = _difference(left, right)
        return ufunc(difference, 0) + 0 * difference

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
    """Makes an `and`. If any part has no data, neither has the whole: missing data is never reported as false."""
    return _operation("condition", _all, *map(_truth, _conditions(*terms)))


def _any(*parts: Floats) -> Any:
    return np.where(reduce(np.fmax, parts) == 1, 1.0, reduce(np.add, parts))


def any_of(*terms: Term) -> Term:
    """Makes an `or`. One true part decides it, whether or not the others have data."""
    return _operation("condition", _any, *map(_truth, _conditions(*terms)))


def _either(test: Floats, one: Floats, other: Floats) -> Any:
    return np.where(test == 0, other, one) + 0 * test


def either(condition: Term, if_true: Term, if_false: Term) -> Term:
    """Makes an `if`. Only the side that is taken needs data."""
    kind: Kind = "condition" if if_true.kind == if_false.kind == "condition" else "number"
    operands = *_conditions(condition), *_numbers(if_true, if_false)
    return _operation(kind, _either, *operands)


def with_a_past(*terms: Term) -> tuple[Term, ...]:
    if not all(term.size.has_past for term in terms):
        raise Mistake("only the current value of the news or of another answer can be read: use figures of bars here")
    return _numbers(*terms)


def earlier(term: Term, bars: int) -> Term:
    return term if isinstance(term, Constant) or not bars else Earlier(term.kind, with_a_past(term)[0], bars)


_equal_numbers = _comparison(np.equal)
OPERATORS: dict[type[ast.AST], Callable[..., Term]] = {
    ast.Add: _arithmetic(np.add),
    ast.Sub: _arithmetic(_difference),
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


NAMES["vwap"] = OPERATORS[ast.Div](Figure("number", series.TURNOVER), NAMES["day_volume"])


def _percent(now: Floats, before: Floats) -> Any:
    """TA-Lib's, but that a rise from below zero is a rise."""
    return np.where(before == 0, 0 * now, (now / before - 1) * 100 * np.sign(before) * (_difference(now, before) != 0))


def _roc(term: Term, length: Term) -> Term:
    return _change(term, earlier(term, whole(length, "the length of roc", 1)))


def _seconds(unit: int, count: Term) -> Term:
    return OPERATORS[ast.Mult](count, number(unit))


_change = _arithmetic(_percent)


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
    options: tuple[str, ...] = ()
    """The arguments that go by name."""
    outputs: tuple[str, ...] = ()
    """If it has several. `make` is then told the `output`."""


FUNCTIONS = {
    "roc": Function(_roc, (2,), "roc(close, 14)"),
    "abs": Function(_arithmetic(np.absolute), (1,), "abs(close - open)"),
    "sign": Function(_arithmetic(np.sign), (1,), "sign(close - open)"),
    "sqrt": Function(_arithmetic(np.sqrt), (1,), "sqrt(252)"),
    "log": Function(_arithmetic(np.log), (1,), "log(close / close[1])"),
    "exp": Function(_arithmetic(np.exp), (1,), "exp(1)"),
    "minutes": Function(partial(_seconds, 60), (1,), "minutes(15)"),
    "hours": Function(partial(_seconds, 3600), (1,), "hours(2)"),
    "days": Function(partial(_seconds, 86_400), (1,), "days(1)"),
    "min": Function(_extreme(np.minimum), range(2, 100), "min(open, close)"),
    "max": Function(_extreme(np.maximum), range(2, 100), "max(open, close)"),
    "crossover": Function(_crossover, (2,), "crossover(close, sma(close, 20))"),
    "crossunder": Function(lambda a, b: _crossover(b, a), (2,), "crossunder(close, sma(close, 20))"),
}
