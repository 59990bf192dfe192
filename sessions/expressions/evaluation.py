"""Computes a parsed expression: at the newest moment, at each of many, or for each of many sessions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from headstart.schemas.answers import Answer, Basis, Span
from headstart.sessions.expressions import series as tables
from headstart.sessions.expressions.parser import Expression
from headstart.sessions.expressions.series import BARS_KEPT, FIGURES, TIME
from headstart.sessions.expressions.terms import Cases, Reference, Source

if TYPE_CHECKING:
    from headstart.sessions.expressions.timeline import Timeline
    from headstart.sessions.state.moments import Moments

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


NO_NEWS = Result("")
"""What an expression reads for an answer about a headline while no story is fresh. It equals no choice."""
MISSING = Result.no_data("The session has no standing query of that name: add it.")

Inputs = Mapping[Source, Sequence[Result]]
"""For each source of an expression's `answers`, a result for each case, or a single one for all."""


def at_newest(expression: Expression, timeline: "Timeline", inputs: Inputs) -> Result:
    return at_each(expression, timeline, timeline.newest, inputs)[0]


def at_each(expression: Expression, timeline: "Timeline", moments: "Moments", inputs: Inputs) -> list[Result]:
    """Gives what `at_newest` would have given at each of the moments."""
    results = []
    for part in slices(len(moments.bars), expression.work + expression.bars * tables.WIDE):
        cases = timeline.cases(moments.cut(part), expression.bars, day=expression.reads.day)
        some = {source: each if len(each) == 1 else each[part] for source, each in inputs.items()}
        results += evaluate(expression, cases, some)
    return results


def slices(cases: int, values_a_case: int) -> list[slice]:
    """Cuts so many cases into steps that each take little memory."""
    step = max(1, _VALUES_AT_ONCE // values_a_case)
    return [slice(start, start + step) for start in range(0, cases, step)]


def columns_of(references: Iterable[Reference], inputs: Inputs) -> dict[tuple[str, Source], Any]:
    return {(each.function, each.source): _column(each, inputs[each.source]) for each in references}


def evaluate(expression: Expression, cases: Cases, inputs: Inputs) -> list[Result]:
    frames = cases.bars
    if expression.answers:
        cases.answers = columns_of(expression.answers, inputs)
    with np.errstate(all="ignore"):
        values = expression.root.compute(cases, 0, 1).ravel().tolist()
    if len(values) != len(frames):
        values *= len(frames)
    results, kind = [], expression.root.kind
    grounds = [(each.source, inputs[each.source]) for each in expression.answers]
    grounds += [(each.reference.source, each.results(cases)) for each in expression.news if each.reference]
    for case, value in enumerate(values):
        read = [(source, each[case % len(each)]) for source, each in grounds]
        if not math.isfinite(value):
            results.append(Result.no_data(_why_undecided(expression, cases, case, read)))
            continue
        is_condition = kind == "condition" or (kind == "value" and isinstance(read[0][1].value, bool))
        result = (_YES if value else _NO) if is_condition else Result.of_value(value)
        results.append(_with_weakest_basis(result, read) if read else result)
    return results


_YES, _NO = Result.of_value(True), Result.of_value(False)


def _column(reference: Reference, results: Sequence[Result]) -> Any:
    if reference.function == "answer":
        return np.array([[None if each.basis == "no_data" else each.answer] for each in results], object)
    if reference.function == "value":
        return np.array([[each.value] for each in results], float)
    return np.array([[None if each.basis == "no_data" else is_certified(each)] for each in results], float)


def is_certified(result: Result) -> bool:
    return result.basis != "unverified" and result is not NO_NEWS


def _label(source: Source) -> str:
    return repr(source.name) if source.session is None else f"{source.name!r} of {source.session!r}"


def _with_weakest_basis(result: Result, read: Sequence[tuple[Source, Result]]) -> Result:
    """An input with no data, such as beside a true part of an `or`, had no say in the result."""
    used = [(source, each) for source, each in read if each.basis != "no_data"]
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


def _why_undecided(expression: Expression, cases: Cases, case: int, read: Sequence[tuple[Source, Result]]) -> str:
    frame = cases.bars[case]
    held = len(frame[TIME]) - int(np.isnan(frame[TIME]).sum())
    if held < (needed := max(expression.needs.values(), default=0)):
        return too_few_bars(needed, held)
    for column, count in expression.needs.items():
        if len(gaps := np.flatnonzero(np.isnan(frame[column, -count:]))):
            row = frame[:, gaps[-1] - count]
            if column > TIME:
                return _why_no_day(column, row.tolist())
            return (
                f"The bar of {tables.time_of(row[TIME]).isoformat()} has no {FIGURES[column]}: send bars that have one."
            )
    for lookup in expression.lookups:
        if reason := cases.timeline.why_not(lookup, *frame[lookup.columns, -1:]):
            return reason
    for place, (source, each) in enumerate(read):
        if each.basis == "no_data":
            return _passed_on(source, "has no data", each)
        if place < len(expression.answers) and expression.answers[place].function == "value" and each.value is None:
            return f"{_label(source)} is the model's answer, which has no value: read it with answer(...)."
    reasons = (each.results(cases)[case].reason for each in expression.news if not each.reference)
    return next(filter(None, reasons), _NOT_FINITE)


_NOT_FINITE = "It has no finite value on these bars, as after a division by zero: guard against that with max(...)."


def _why_no_day(column: int, row: Sequence[float]) -> str:
    if math.isnan(row[tables.DATE]):
        return (
            "It depends on the trading day, which is not known for these bars: "
            "set the profile's calendar, such as XNYS or 24/7, and send bars of a day or less."
        )
    if column == tables.PREV_CLOSE:
        return "The session has no close of the trading day before: send that day's bars, or load daily bars."
    if math.isnan(row[tables.DAY_CLOSE]):
        return "The day has had no bar in regular hours yet."
    if column == tables.MINUTES:
        return "It is before the day's open, or the bars are daily."
    return "The session's bars of this day begin after its open, or one of them lacks that figure: send them all."
