"""Which of a session's standing queries are computed, in what order, and from which of the model's answers."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import or_

from headstart.schemas.errors import InvalidInput
from headstart.schemas.queries import Question, StandingQuery
from headstart.sessions.expressions import evaluation, facts
from headstart.sessions.expressions.checks import TREND, Standing, readers_last, reads_the_trend
from headstart.sessions.expressions.circuit import TERM_WORK
from headstart.sessions.expressions.evaluation import MISSING, Result
from headstart.sessions.expressions.facts import Fact
from headstart.sessions.expressions.parser import Expression, Reads, parse
from headstart.sessions.expressions.series import span_of
from headstart.sessions.expressions.terms import Cases, News, Source
from headstart.sessions.expressions.timeline import Timeline
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.moments import Moments
from headstart.sessions.state.window import MIN_TREND_BARS

SETS_KEPT = 4096

Known = Mapping[str | None, Result]
"""Results of one version, by the names of their standing queries. The trend's is under None."""
KnownAtEach = Mapping[str | None, Sequence[Result]]
"""The same for several moments: a result for each, or a single one for all."""


@dataclass(frozen=True)
class Step:
    """How to compute one answer. Its formula is a result if that can never be had."""

    formula: Expression | Fact | Result
    sources: Mapping[Source, str | None]
    """What each answer that it reads is known as. One that the session lacks is left out."""
    model_inputs: frozenset[str | None] = frozenset()
    """The model's answers that it reads, directly or through other expressions."""
    bars: int = 0
    """How many bars it reads. This and what follows count also through other expressions."""
    reads: Reads = Reads()  # noqa: RUF009 (it is immutable)
    news: tuple[News, ...] = ()
    reads_newest_story: bool = False
    """Whether it reads an answer about the newest story."""

    @property
    def reads_news(self) -> bool:
        return self.reads.news or self.reads_newest_story

    def at_newest(self, timeline: Timeline, known: Known, shared: Cases | None = None) -> Result:
        """`known` is as expressions read it. `shared` are the cases of the newest moment, for several steps."""
        if not isinstance(formula := self.formula, Expression):
            return formula.at(timeline, timeline.newest) if isinstance(formula, Fact) else formula
        inputs = self.inputs({name: [known[name]] for name in self.sources.values() if name in known})
        cases = shared or timeline.cases(timeline.newest, formula.bars, day=formula.reads.day)
        (result,) = evaluation.evaluate(formula, cases, inputs)
        times = timeline.state.bars.times
        # A recursive indicator's value depends on where it starts, so one with too short a history names it.
        return (
            result._replace(span=span_of(times))
            if 0 < len(times) < formula.bars and result.value is not None
            else result
        )

    def at_each(self, timeline: Timeline, moments: Moments, known: KnownAtEach) -> list[Result]:
        if isinstance(formula := self.formula, Result):
            return [formula] * len(moments.bars)
        if isinstance(formula, Fact):
            return [formula.at(timeline, moments.cut(slice(each, each + 1))) for each in range(len(moments.bars))]
        return evaluation.at_each(formula, timeline, moments, self.inputs(known))

    def inputs(self, known: KnownAtEach) -> evaluation.Inputs:
        sources = (each.source for each in self.formula.answers) if isinstance(self.formula, Expression) else ()
        return {each: known[self.sources[each]] if each in self.sources else [MISSING] for each in sources}


NO_TREND_YET = Result.no_data(f"A trend needs {MIN_TREND_BARS} bars: send more.")
_CYCLE = Result.no_data("Its subscriptions have made it read itself, through other expressions: change one of them.")


class Formulas:
    """How to compute a set of standing queries. Sessions with the same set share these."""

    def __init__(self, standing: Standing, asked: Mapping[str, Fact]) -> None:
        self._standing = standing
        self._computed = {*asked, *(name for name in standing if standing[name].expression)}
        self.on_headline = frozenset(name for name, query in standing.items() if query.about == "headline")
        self.steps: dict[str, Step] = {}
        """The computed standing queries, each after those that it reads."""
        for name in readers_last(standing):
            if name in self._computed:
                self.steps[name] = self.step_for(asked.get(name) or _parsed(standing[name].expression or ""))
        self.bars = max((step.bars for step in self.steps.values()), default=0)
        self.reads = reduce(or_, (step.reads for step in self.steps.values()), Reads())
        self.may_wait = frozenset(
            name for name, step in self.steps.items() if step.reads.others or step.reads.judged_span
        )
        """Those that may wait for another session's bar, or for earlier stories to be judged."""
        self.reads_trend = any(None in step.model_inputs for step in self.steps.values())
        formulas = [step.formula for step in self.steps.values() if isinstance(step.formula, Expression)]
        self.work = sum(each.work + TERM_WORK * each.root.size.terms for each in formulas)

    def step_for(self, formula: Expression | Fact | Result) -> Step:
        """Gives the step of any formula that may read these standing queries, such as a query's or an alert's."""
        if isinstance(formula, Fact):
            return Step(formula, {}, bars=formula.bars, reads=Reads(prices=True))
        if isinstance(formula, Result):
            return Step(formula, {})
        sources: dict[Source, str | None] = {each: each.name for each in formula.sources if each.name in self._standing}
        if Source(TREND) in formula.sources and reads_the_trend(formula, self._standing):
            sources[Source(TREND)] = None
        if any(name in self._computed and name not in self.steps for name in sources.values()):
            return Step(_CYCLE, {})
        read = [self.steps[name] for name in sources.values() if name in self.steps]
        direct = frozenset(name for name in sources.values() if name not in self.steps)
        bars = max([formula.bars, *(step.bars for step in read)])
        reads = reduce(or_, (step.reads for step in read), formula.reads)
        news = tuple({term.key: term for term in chain(formula.news, *(step.news for step in read))}.values())
        newest = any(each.source.name in self.on_headline for each in formula.answers)
        newest |= any(step.reads_newest_story for step in read)
        return Step(formula, sources, direct.union(*(step.model_inputs for step in read)), bars, reads, news, newest)

    def derive(self, timeline: Timeline, known: Known, waiting: Container[str] = ()) -> dict[str, Result]:
        """Computes the standing queries that are not known yet and not `waiting`, as far as all that they read is."""
        lacking = (pair for pair in self.steps.items() if pair[0] not in known and pair[0] not in waiting)
        if not (due := [name for name, step in lacking if step.model_inputs <= known.keys()]):
            return {}
        found = timeline.as_read(known)
        shared = timeline.cases(timeline.newest, max(1, self.bars), day=self.reads.day)
        for name in due:
            found[name] = self.steps[name].at_newest(timeline, found, shared)
        return {name: found[name] for name in due}

    def read_at_each(
        self, names: Iterable[str | None], timeline: Timeline, at: Moments, known: KnownAtEach
    ) -> KnownAtEach:
        """Adds to the model's answers the computed ones of these names, and all that those read."""
        found = dict(known)

        def add(name: str | None) -> None:
            if name in self.steps and name not in found:
                for source in (step := self.steps[name]).sources.values():
                    add(source)
                found[name] = step.at_each(timeline, at, found)

        for name in names:
            add(name)
        return found


_compiled: dict[object, Formulas] = {}


def formulas_of(state: Checkpoint) -> Formulas:
    standing = state.standing
    asked = {name: fact for name, query in standing.items() if (fact := facts.asked_by(query, state))}
    # Hashing the queries themselves would take ten times as long.
    key = *((name, *vars(query).values()) for name, query in standing.items()), *asked.items()
    if (found := _compiled.get(key)) is None:
        if len(_compiled) >= SETS_KEPT:
            _compiled.clear()
        found = _compiled[key] = Formulas(standing, asked)
    return found


def window_questions(state: Checkpoint) -> dict[str, StandingQuery]:
    """Gives the standing queries that the model answers about the window, and so anew for each version."""
    computed = formulas_of(state).steps
    return {name: query for name, query in state.standing.items() if query.about == "window" and name not in computed}


def headline_questions(state: Checkpoint) -> dict[str, StandingQuery]:
    return {name: query for name, query in state.standing.items() if query.about == "headline"}


def formula_of(query: Question, state: Checkpoint) -> Expression | Fact | None:
    """Gives what computes a query's answer, or None if it is a question for the model."""
    return parse(query.expression) if query.expression else facts.asked_by(query, state)


def _parsed(text: str) -> Expression | Result:
    """Parses a stored expression. One that no longer parses spoils only its own answer."""
    try:
        return parse(text)
    except InvalidInput as error:
        return Result.no_data(f"It cannot be read, so replace it: {error}.")
