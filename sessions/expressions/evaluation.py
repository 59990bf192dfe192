"""Computes a parsed expression: at the newest bar, at each bar of a batch, or for each of many sessions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from headstart.schemas.answers import Answer, Basis, Span
from headstart.sessions.expressions import series as tables
from headstart.sessions.expressions.parser import Expression
from headstart.sessions.expressions.series import FIGURES, TIME, Floats, Series
from headstart.sessions.expressions.terms import Cases, Reference, Source

_STRONGEST_FIRST: tuple[Basis, ...] = "computed", "certified", "unverified", "no_data"
# Bounds the memory of one step.
_VALUES_AT_ONCE = 500_000


class Result(NamedTuple):
    """An expression's outcome, and also what it reads of another answer."""

    answer: str
    value: float | bool | None = None
    basis: Basis = "computed"
    reason: str | None = None
    span: Span | None = None

    @classmethod
    def of_answer(cls, answer: Answer) -> Self:
        return cls(answer.answer, answer.value, answer.basis, answer.reason)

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


def at_newest(expression: Expression, series: Series, inputs: Inputs) -> Result:
    return _evaluate(expression, tables.last(series, expression.bars).T[None], inputs)[0]


def at_each(expression: Expression, series: Series, count: int, inputs: Inputs) -> list[Result]:
    """Gives what `at_newest` would have given after each of the last `count` bars, oldest first."""
    if count < 2:
        return [at_newest(expression, series, inputs)] * count
    frames = sliding_window_view(tables.last(series, count + expression.bars - 1), expression.bars, axis=0)
    step, results = max(1, _VALUES_AT_ONCE // expression.work), []
    for start in range(0, count, step):
        some = {source: each if len(each) == 1 else each[start : start + step] for source, each in inputs.items()}
        results += _evaluate(expression, frames[start : start + step], some)
    return results


def across(expression: Expression, sessions: Sequence[Sequence[bytes]], inputs: Inputs) -> list[Result]:
    """Gives `at_newest` of each session. It takes the expression's `columns` of each, packed."""
    size, frames = expression.bars * tables.VALUE_BYTES, np.empty((len(sessions), tables.COLUMNS, expression.bars))
    for column, of_each in zip(expression.columns, zip(*sessions, strict=True), strict=True):
        joined = b"".join([packed[-size:].rjust(size, tables.NAN_BYTE) for packed in of_each])
        frames[:, column] = np.frombuffer(joined, "<f8").reshape(-1, expression.bars)
    return _evaluate(expression, frames, inputs)


def _evaluate(expression: Expression, frames: Floats, inputs: Inputs) -> list[Result]:
    answers = {(each.function, each.source): _column(each, inputs[each.source]) for each in expression.references}
    with np.errstate(all="ignore"):
        values = expression.root.compute(Cases(frames, answers), 0, 1).ravel().tolist()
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
    remedy = "send more (old bars are kept only for standing expressions)"
    return f"It needs {needed:,} bar(s), and the session holds {held:,}: {remedy}."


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
