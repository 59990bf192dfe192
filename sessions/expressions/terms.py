"""The parts of a parsed expression, and how each is computed.

An expression is computed for many cases at once: the bars of a batch, or the sessions of a screen. A term reads only
the bars that it needs, so its value never depends on how many more are held. NaN stands for no data, and 1 and 0 for
true and false.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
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
    indicators: dict[tuple[str, int, int], Floats]
    """Those that have been computed on these bars, so that expressions share them."""


class Size(NamedTuple):
    """What computing a term at one bar takes. A term that is used twice counts twice."""

    terms: int = 1
    bars: int = 1
    values: int = 1
    reads_answers: bool = False

    @classmethod
    def above(cls, operands: Sequence["Term"], back: int = 0, width: int = 1) -> "Size":
        sizes = [operand.size for operand in operands]
        return cls(
            1 + sum(size.terms for size in sizes),
            max(size.bars for size in sizes) + back + width - 1,
            1 + sum(size.values + size.terms * (width - 1) for size in sizes),
            any(size.reads_answers for size in sizes),
        )


@dataclass(frozen=True, eq=False)
class Term:
    kind: Kind

    @cached_property
    def size(self) -> Size:
        return Size()

    @cached_property
    def key(self) -> str:
        """Is the same for terms that compute the same."""
        raise NotImplementedError

    def compute(self, cases: Cases, back: int, width: int) -> Any:
        """Gives the values at `width` bars, of which the last is `back` before the newest, as [cases, width]."""
        raise NotImplementedError

    def leaves(self, bars: int = 1) -> Iterator[tuple["Term", int]]:
        """Lists the figures, answers and constants that it reads, each with the fewest bars that give a value."""
        yield self, bars


@dataclass(frozen=True, eq=False)
class Constant(Term):
    value: Any

    @cached_property
    def key(self) -> str:
        return repr(self.value)

    def compute(self, cases: Cases, back: int, width: int) -> Any:
        return self.value


@dataclass(frozen=True, eq=False)
class Figure(Term):
    column: int

    @cached_property
    def key(self) -> str:
        return f"#{self.column}"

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

    @cached_property
    def key(self) -> str:
        return f"{self.function}{tuple(self.source)!r}"

    def compute(self, cases: Cases, back: int, width: int) -> Any:
        return cases.answers[self.function, self.source]

    @cached_property
    def size(self) -> Size:
        return Size(reads_answers=True)


@dataclass(frozen=True, eq=False)
class Earlier(Term):
    term: Term
    bars: int

    @cached_property
    def key(self) -> str:
        return f"{self.term.key}[{self.bars}]"

    def compute(self, cases: Cases, back: int, width: int) -> Any:
        return self.term.compute(cases, back + self.bars, width)

    @cached_property
    def size(self) -> Size:
        return Size.above([self.term], back=self.bars)

    def leaves(self, bars: int = 1) -> Iterator[tuple[Term, int]]:
        return self.term.leaves(bars + self.bars)


@dataclass(frozen=True, eq=False)
class Operation(Term):
    function: Callable[..., Any]
    operands: Sequence[Term]

    @cached_property
    def key(self) -> str:
        return f"{id(self.function)}({','.join(operand.key for operand in self.operands)})"

    def compute(self, cases: Cases, back: int, width: int) -> Any:
        return self.function(*[operand.compute(cases, back, width) for operand in self.operands])

    @cached_property
    def size(self) -> Size:
        return Size.above(self.operands)

    def leaves(self, bars: int = 1) -> Iterator[tuple[Term, int]]:
        for operand in self.operands:
            yield from operand.leaves(bars)


@dataclass(frozen=True, eq=False)
class Indicator(Term):
    """One of TA-Lib's functions. It has a value once it has `least_bars`, and reads up to `bars`."""

    function: Callable[..., Floats]
    operands: Sequence[Term]
    period: int
    least_bars: int
    bars: int

    @cached_property
    def key(self) -> str:
        return f"{id(self.function)}({','.join(operand.key for operand in self.operands)};{self.period})"

    def compute(self, cases: Cases, back: int, width: int) -> Floats:
        if (values := cases.indicators.get(key := (self.key, back, width))) is None:
            values = cases.indicators[key] = self._compute(cases, back, width)
        return values

    def _compute(self, cases: Cases, back: int, width: int) -> Floats:
        shape = len(cases.bars), width + self.bars - 1
        inputs = [operand.compute(cases, back, shape[1]) for operand in self.operands]
        inputs = [each if each.shape == shape else np.broadcast_to(each, shape) for each in inputs]
        function, period = self.function, self.period
        gaps = np.isnan(inputs[0] if len(inputs) == 1 else sum(inputs))
        if not gaps.any():
            # Copied out at once, or each case's whole result would stay in memory.
            values = np.empty((shape[0], width))
            for case, operands in enumerate(zip(*inputs, strict=True)):
                values[case] = function(*operands, period)[-width:]
            return values
        # TA-Lib has no rule for a gap, so each case starts after its last.
        starts = (gaps * np.arange(1, shape[1] + 1)).max(axis=1).tolist()
        values = np.full(shape, np.nan)
        for case, start in enumerate(starts):
            if shape[1] - start >= self.least_bars:
                values[case, start:] = function(*[each[case, start:] for each in inputs], period)
        return values[:, -width:]

    @cached_property
    def size(self) -> Size:
        return Size.above(self.operands, width=self.bars)

    def leaves(self, bars: int = 1) -> Iterator[tuple[Term, int]]:
        for operand in self.operands:
            yield from operand.leaves(bars + self.least_bars - 1)
