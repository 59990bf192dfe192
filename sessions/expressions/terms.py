"""The parts of a parsed expression, and how each is computed.

An expression is computed for many cases at once: the bars of a batch, or the sessions of a screen. A term reads only
the bars that it needs, so its value never depends on how many more are held. NaN stands for no data, and 1 and 0 for
true and false.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from headstart.sessions.expressions.series import Floats

Kind = Literal["number", "condition", "text", "value"]
"""A `value` is another answer's, which may turn out to be a number or a condition."""


class Source(NamedTuple):
    """A standing answer that an expression reads. `session` is None for the session's own."""

    name: str
    session: str | None = None


class Cases(NamedTuple):
    bars: Floats
    """Its shape is [cases, columns, bars], with the newest bar last."""
    answers: Mapping[tuple[str, Source], Any]
    """By function and source. Each has the shape [cases, 1]."""


@dataclass(frozen=True, eq=False)
class Term:
    kind: Kind

    def compute(self, cases: Cases, back: int, width: int) -> Any:
        """Gives the values at `width` bars, of which the last is `back` before the newest, as [cases, width]."""
        raise NotImplementedError

    def reads(self, back: int = 0, width: int = 1, *, least: bool = False) -> Iterator[tuple["Term", int, int]]:
        """Lists each `compute` that this one leads to. With `least`, recursive indicators read the fewest bars."""
        yield self, back, width


@dataclass(frozen=True, eq=False)
class Constant(Term):
    value: Any

    def compute(self, cases: Cases, back: int, width: int) -> Any:
        return self.value


@dataclass(frozen=True, eq=False)
class Figure(Term):
    column: int

    def compute(self, cases: Cases, back: int, width: int) -> Floats:
        end = cases.bars.shape[2] - back
        return cases.bars[:, self.column, end - width : end]


@dataclass(frozen=True, eq=False)
class Reference(Term):
    """A call of `answer`, `value` or `certified`."""

    function: str
    source: Source
    place: int
    compared_with: list[tuple[str, int]] = field(default_factory=list)
    """The texts that an answer is compared with, and their places."""

    def compute(self, cases: Cases, back: int, width: int) -> Any:
        return cases.answers[self.function, self.source]


@dataclass(frozen=True, eq=False)
class Earlier(Term):
    term: Term
    bars: int

    def compute(self, cases: Cases, back: int, width: int) -> Any:
        return self.term.compute(cases, back + self.bars, width)

    def reads(self, back: int = 0, width: int = 1, *, least: bool = False) -> Iterator[tuple[Term, int, int]]:
        yield self, back, width
        yield from self.term.reads(back + self.bars, width, least=least)


@dataclass(frozen=True, eq=False)
class Operation(Term):
    function: Callable[..., Any]
    operands: Sequence[Term]

    def compute(self, cases: Cases, back: int, width: int) -> Any:
        return self.function(*[operand.compute(cases, back, width) for operand in self.operands])

    def reads(self, back: int = 0, width: int = 1, *, least: bool = False) -> Iterator[tuple[Term, int, int]]:
        yield self, back, width
        for operand in self.operands:
            yield from operand.reads(back, width, least=least)


@dataclass(frozen=True, eq=False)
class Indicator(Term):
    """One of TA-Lib's functions. It has a value once it has `least_bars`, and reads up to `bars`."""

    function: Callable[..., Floats]
    operands: Sequence[Term]
    period: int
    least_bars: int
    bars: int

    def compute(self, cases: Cases, back: int, width: int) -> Floats:
        shape = len(cases.bars), width + self.bars - 1
        inputs = [operand.compute(cases, back, shape[1]) for operand in self.operands]
        inputs = [each if each.shape == shape else np.broadcast_to(each, shape) for each in inputs]
        function, period = self.function, self.period
        gaps = np.isnan(inputs[0] if len(inputs) == 1 else sum(inputs))
        if not gaps.any():
            return np.array([function(*case, period)[-width:] for case in zip(*inputs, strict=True)])
        # TA-Lib has no rule for a gap, so each case starts after its last.
        starts = (gaps * np.arange(1, shape[1] + 1)).max(axis=1).tolist()
        values = np.full(shape, np.nan)
        for case, start in enumerate(starts):
            if shape[1] - start >= self.least_bars:
                values[case, start:] = function(*[each[case, start:] for each in inputs], period)
        return values[:, -width:]

    def reads(self, back: int = 0, width: int = 1, *, least: bool = False) -> Iterator[tuple[Term, int, int]]:
        yield self, back, width
        for operand in self.operands:
            yield from operand.reads(back, width + (self.least_bars if least else self.bars) - 1, least=least)
