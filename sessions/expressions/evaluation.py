"""Computes a parsed expression: at the newest bar, at each bar of a batch, or for each of many sessions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from headstart.schemas.answers import Answer, Basis, Span
from headstart.sessions.expressions import series as tables
from headstart.sessions.expressions.parser import Expression
from headstart.sessions.expressions.series import BARS_KEPT, FIGURES, TIME, Floats, Ints, Series
from headstart.sessions.expressions.terms import Cases, Reference, Source

_STRONGEST_FIRST: tuple[Basis, ...] = "computed", "certified", "unverified", "no_data"
# Bounds the memory of one step.
_VALUES_AT_ONCE = 500_000


class Result(NamedTuple):
    """An answer without its session and version: an expression's, or the model's."""

    answer: str
    value: float | bool | None = None
    basis: Basis = "computed"
    reason: str | None = None
    span: Span | None = None
    gap: float = 0.0
    probabilities: dict[str, float] | None = None
    risk_bound: float | None = None

    @classmethod
    def of_answer(cls, answer: Answer) -> Self:
        return cls(*(getattr(answer, name) for name in cls._fields))

    @classmethod
    def of_value(cls, value: float | bool) -> Self:
        if isinstance(value, bool):
            return cls("yes" if value else "no", value)
        return cls(f"{value + 0.0:.15g}", value)

    @classmethod
    def no_data(cls, reason: str) -> Self:
        return cls("", None, "no_data", reason)


Inputs = Mapping[Source, Sequence[Result]]
"""For each of an expression's `sources`, a result for each case, or a single one for all."""


def at_newest(expression: Expression, series: Series, inputs: Inputs, shared: Cases | None = None) -> Result:
    """`shared` is from `newest_case`, for several expressions on these bars."""
    return _evaluate(expression, shared or newest_case(series, expression.bars), inputs)[0]


def newest_case(series: Series, bars: int) -> Cases:
    return Cases(tables.last(series, bars).T.copy()[None], {}, {})


def at_each(expression: Expression, series: Series, ends: Ints, inputs: Inputs) -> list[Result]:
    """Gives what `at_newest` would have given when there were each of so many bars."""
    results = []
    for part in slices(len(ends), expression.work + expression.bars * tables.COLUMNS):
        cases = Cases(tables.frames(series, ends[part], expression.bars), {}, {})
        some = {source: each if len(each) == 1 else each[part] for source, each in inputs.items()}
        results += _evaluate(expression, cases, some)
    return results


def slices(cases: int, values_a_case: int) -> list[slice]:
    """Cuts so many cases into steps that each take little memory."""
    step = max(1, _VALUES_AT_ONCE // values_a_case)
    return [slice(start, start + step) for start in range(0, cases, step)]


def columns_of(references: Iterable[Reference], inputs: Inputs) -> dict[tuple[str, Source], Any]:
    return {(each.function, each.source): _column(each, inputs[each.source]) for each in references}


def across(expression: Expression, sessions: Sequence[Sequence[bytes]], inputs: Inputs) -> list[Result]:
    """Gives `at_newest` of each session. It takes the expression's `columns` of each, packed."""
    size, frames = expression.bars * tables.VALUE_BYTES, np.empty((len(sessions), tables.COLUMNS, expression.bars))
    for column, of_each in zip(expression.columns, zip(*sessions, strict=True), strict=True):
        joined = b"".join([packed[-size:].rjust(size, tables.NAN_BYTE) for packed in of_each])
        frames[:, column] = np.frombuffer(joined, "<f8").reshape(-1, expression.bars)
    return _evaluate(expression, Cases(frames, {}, {}), inputs)


def _evaluate(expression: Expression, cases: Cases, inputs: Inputs) -> list[Result]:
    frames = cases.bars
    if expression.references:
        cases = cases._replace(answers=columns_of(expression.references, inputs))
    with np.errstate(all="ignore"):
        values = expression.root.compute(cases, 0, 1).ravel().tolist()
    if len(values) != len(frames):
        values *= len(frames)
    results, kind = [], expression.root.kind
    for case, value in enumerate(values):
        read = {source: inputs[source][case % len(inputs[source])] for source in expression.sources}
        if not math.isfinite(value):
            results.append(Result.no_data(_why_undecided(expression, frames[case], read)))
            continue
        is_condition = kind == "condition" or (kind == "value" and isinstance(read[expression.sources[0]].value, bool))
        result = (_YES if value else _NO) if is_condition else Result.of_value(value)
        results.append(_with_weakest_basis(result, read) if read else result)
    return results


_YES, _NO = Result.of_value(True), Result.of_value(False)


def _column(reference: Reference, results: Sequence[Result]) -> Any:
    if reference.function == "answer":
        return np.array([[None if each.basis == "no_data" else each.answer] for each in results], object)
    if reference.function == "value":
        return np.array([[each.value] for each in results], float)
    return np.array([[None if each.basis == "no_data" else each.basis != "unverified"] for each in results], float)


def _label(source: Source) -> str:
    return repr(source.name) if source.session is None else f"{source.name!r} of {source.session!r}"


def _with_weakest_basis(result: Result, read: Mapping[Source, Result]) -> Result:
    """An input with no data, such as beside a true part of an `or`, had no say in the result."""
    used = [(source, each) for source, each in read.items() if each.basis != "no_data"]
    if not used:
        return result
    source, weakest = max(used, key=lambda pair: _STRONGEST_FIRST.index(pair[1].basis))
    reason = _passed_on(source, "is unverified", weakest) if weakest.basis == "unverified" else None
    return Result(result.answer, result.value, weakest.basis, reason)


def _passed_on(source: Source, state: str, read: Result) -> str:
    """Along a chain of expressions, only the first cause is told."""
    reason = read.reason or ""
    return reason if reason.startswith("It reads ") else f"It reads {_label(source)}, which {state}. {reason}".strip()


def too_few_bars(needed: int, held: int) -> str:
    kept = f" (more than {BARS_KEPT:,} are kept only for a standing expression or an alert)" * (needed > BARS_KEPT)
    return f"It needs {needed:,} bar(s), and the session holds {held:,}: send more{kept}."


def _why_undecided(expression: Expression, frame: Floats, read: Mapping[Source, Result]) -> str:
    held = len(frame[TIME]) - int(np.isnan(frame[TIME]).sum())
    if held < (needed := max(expression.needs.values(), default=0)):
        return too_few_bars(needed, held)
    for column, count in expression.needs.items():
        if len(gaps := np.flatnonzero(np.isnan(frame[column, -count:]))):
            time = tables.time_of(frame[TIME, -count:][gaps[-1]]).isoformat()
            return f"The bar of {time} has no {FIGURES[column]}: send bars that have one."
    for reference in expression.references:
        if (each := read[reference.source]).basis == "no_data":
            return _passed_on(reference.source, "has no data", each)
        if reference.function == "value" and each.value is None:
            return f"{_label(reference.source)} is the model's answer, which has no value: read it with answer(...)."
    return "It has no finite value on these bars, as after a division by zero: guard against that with max(...)."
