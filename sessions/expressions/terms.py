"""The parts of a parsed expression, and how each is computed.

An expression is computed for many cases at once: the bars of a batch, or the sessions of a screen. A term reads only
the bars that it needs, so its value never depends on how many more are held. NaN stands for no data, and 1 and 0 for
true and false.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from headstart.sessions.expressions.series import BARS_SURE, WIDE, Floats

if TYPE_CHECKING:
    from headstart.sessions.expressions.evaluation import Result
    from headstart.sessions.expressions.timeline import Timeline
    from headstart.sessions.state.moments import Moments

# Two numbers that differ by less than this share of the larger differ only by rounding.
ROUNDING = 1e-12

Kind = Literal["number", "condition", "text", "value"]
"""A `value` is another answer's, which may turn out to be a number or a condition."""


class Source(NamedTuple):
    """A standing answer that an expression reads. `session` is None for the session's own."""

    name: str
    session: str | None = None


@dataclass(slots=True)
class Cases:
    bars: Floats
    """Its shape is [cases, columns, bars], with the newest bar last."""
    timeline: "Timeline"
    moments: "Moments | None"
    """None in a screen, whose cases are sessions, and whose timeline has only what they share."""
    answers: Mapping[tuple[str, Source], Any] = field(default_factory=dict)
    """By function and source. Each has the shape [cases, 1]."""
    computed: dict[object, Any] = field(default_factory=dict)
    """What has been worked out for these cases, so that expressions share it."""
    halted: set[int] = field(default_factory=set)
    """The cases of a screen that need more bars than it has read."""


class Size(NamedTuple):
    """What computing a term at one bar takes. A term that is used twice counts twice."""

    terms: int = 1
    bars: int = 1
    values: int = 1
    further: int = 1
    """The values for each further bar at which it is computed."""
    has_past: bool = True

    @classmethod
    def above(cls, operands: Sequence["Term"], back: int = 0, width: int = 1) -> "Size":
        sizes = [operand.size for operand in operands]
        return cls(
            1 + sum(size.terms for size in sizes),
            max(size.bars for size in sizes) + back + width - 1,
            1 + sum(size.values + size.further * (width - 1) for size in sizes),
            1 + sum(size.further for size in sizes),
            all(size.has_past for size in sizes),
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
        """Lists the figures, answers, news and lookups that it reads, each with the fewest bars that give a value."""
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
    """A call of `answer`, `value` or `certified`, or the standing query that `count` or `age` names."""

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
        return Size(has_past=False)


@dataclass(frozen=True, eq=False)
class News(Term):
    """A call of `count`, `headlines`, `mentions` or `age`. It reads the stories of the `span` up to a moment."""

    function: str
    span: float = 0
    text: str = ""
    """The choice that is counted, or the words that are looked for."""
    reference: Reference | None = None
    certified: bool = False

    @cached_property
    def key(self) -> str:
        return repr((self.function, self.span, self.text, self.reference and self.reference.source, self.certified))

    def results(self, cases: Cases) -> list["Result"]:
        if (found := cases.computed.get(self.key)) is None:
            assert cases.moments, "a screen reads whole sessions for their news"
            found = cases.computed[self.key] = cases.timeline.news(self, cases.moments)
        return found

    def compute(self, cases: Cases, back: int, width: int) -> Floats:
        return np.array([[each.value] for each in self.results(cases)], float)

    @cached_property
    def size(self) -> Size:
        return Size(values=20, has_past=False)

    def leaves(self, bars: int = 1) -> Iterator[tuple[Term, int]]:
        return ((each, bars) for each in (self, self.reference) if each)


@dataclass(frozen=True, eq=False)
class Lookup(Term):
    """A call of `daily`, `of` or `rvol`. For each bar, it looks up something that is kept beside the bars."""

    function: str
    columns: tuple[int, ...]
    """Those of the bar by which it looks."""
    term: Term
    """What it computes there. For `rvol`, that is the number of days."""
    session: str = ""

    @cached_property
    def key(self) -> str:
        return f"{self.function}({self.session!r},{self.term.key})"

    def compute(self, cases: Cases, back: int, width: int) -> Floats:
        end = cases.bars.shape[2] - back
        by = [cases.bars[:, column, end - width : end].ravel() for column in self.columns]
        return cases.timeline.look_up(self, *by).reshape(-1, width)

    @cached_property
    def size(self) -> Size:
        inner = self.term.size
        return Size(1 + inner.terms, 1, 1 + inner.values, 1 + inner.values)

    def leaves(self, bars: int = 1) -> Iterator[tuple[Term, int]]:
        yield self, bars
        yield from ((Figure("number", column), bars) for column in self.columns)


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

    call: str
    """Its name, parameters and output."""
    function: Callable[..., Floats]
    operands: Sequence[Term]
    least_bars: int
    bars: int
    noise: Literal["price", "percent", None] = None
    """If it is a difference: its unit, in which rounding leaves something in the place of 0."""
    halt: int = 0
    """If it stands still with the price: after so many flat bars, it reads further back for its start."""
    running: bool = False
    """Whether it is a running total. All its values then start from one bar, so that they can be compared."""

    @cached_property
    def key(self) -> str:
        return f"{self.call}({','.join(operand.key for operand in self.operands)})"

    def compute(self, cases: Cases, back: int, width: int) -> Floats:
        if (values := cases.computed.get(key := (self.key, back, width))) is not None:
            return values  # type: ignore[no-any-return]
        shape = len(cases.bars), width + self.bars - 1
        inputs = [operand.compute(cases, back, shape[1]) for operand in self.operands]
        inputs = [each if each.shape == shape else np.broadcast_to(each, shape) for each in inputs]
        if self.running:
            inputs = [np.where(np.arange(shape[1]) < back + width - 1, np.nan, each) for each in inputs]
        values = cases.computed[key] = self._of_inputs(inputs, width)
        if self.noise:
            values[abs(values) <= ROUNDING * (abs(inputs[0][:, -width:]) if self.noise == "price" else 100)] = 0
        if self.halt:
            recent = inputs[0][:, self.bars - 1 - self.halt : self.bars]
            for case in (recent == recent[:, :1]).all(axis=1).nonzero()[0].tolist():
                values[case] = self._after_halt(cases, case, back, width)
        return values

    def _after_halt(self, cases: Cases, case: int, back: int, width: int) -> Floats | float:
        if not cases.moments:
            cases.halted.add(case)
            return np.nan
        deeper = replace(self, bars=max(self.bars, BARS_SURE), halt=0)
        moment = cases.moments.cut(slice(case, case + 1))
        alone = cases.timeline.cases(moment, deeper.size.bars + back + width, day=cases.bars.shape[1] == WIDE)
        return deeper.compute(alone, back, width)

    def _of_inputs(self, inputs: Sequence[Floats], width: int) -> Floats:
        function = self.function
        shape = (len(inputs[0]), inputs[0].shape[1])
        gaps = np.isnan(inputs[0] if len(inputs) == 1 else sum(inputs))
        if not gaps.any():
            # Copied out at once, or each case's whole result would stay in memory.
            values = np.empty((shape[0], width))
            for case, operands in enumerate(zip(*inputs, strict=True)):
                values[case] = function(*operands)[-width:]
            return values
        # TA-Lib has no rule for a gap, so each case starts after its last.
        starts = (gaps * np.arange(1, shape[1] + 1)).max(axis=1).tolist()
        values = np.full(shape, np.nan)
        for case, start in enumerate(starts):
            if shape[1] - start >= self.least_bars:
                values[case, start:] = function(*[each[case, start:] for each in inputs])
        return values[:, -width:]

    @cached_property
    def size(self) -> Size:
        return Size.above(self.operands, width=self.bars)

    def leaves(self, bars: int = 1) -> Iterator[tuple[Term, int]]:
        for operand in self.operands:
            yield from operand.leaves(bars + self.least_bars - 1)
