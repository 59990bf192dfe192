"""Which of a session's standing queries are computed, in what order, and from which of the model's answers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from headstart.schemas.errors import InvalidInput
from headstart.schemas.queries import Question, StandingQuery
from headstart.sessions.expressions import evaluation, facts
from headstart.sessions.expressions.checks import TREND, Standing, readers_last
from headstart.sessions.expressions.circuit import TERM_WORK
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.facts import Fact
from headstart.sessions.expressions.parser import Expression, parse
from headstart.sessions.expressions.series import Ints, Series, span_of
from headstart.sessions.expressions.terms import Cases, Source
from headstart.sessions.state.checkpoint import Checkpoint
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
    """How many bars it reads, also through other expressions."""

    def at_newest(self, series: Series, known: Known, shared: Cases | None = None) -> Result:
        """A recursive indicator's value depends on where it starts, so one with too short a history names it."""
        if not isinstance(formula := self.formula, Expression):
            return formula.at_newest(series) if isinstance(formula, Fact) else formula
        inputs = {each: [known[self.sources[each]] if each in self.sources else MISSING] for each in formula.sources}
        result = evaluation.at_newest(formula, series, inputs, shared)
        short = 0 < len(series) < formula.bars and result.value is not None
        return result._replace(span=span_of(series)) if short else result

    def at_each(self, series: Series, ends: Ints, known: KnownAtEach) -> list[Result]:
        """Gives its result when there were each of so many bars."""
        if isinstance(formula := self.formula, Result):
            return [formula] * len(ends)
        if isinstance(formula, Fact):
            return [formula.at_newest(series[:end]) for end in ends]
        return evaluation.at_each(formula, series, ends, self.inputs(known))

    def inputs(self, known: KnownAtEach) -> evaluation.Inputs:
        sources = self.formula.sources if isinstance(self.formula, Expression) else ()
        return {each: known[self.sources[each]] if each in self.sources else [MISSING] for each in sources}


MISSING = Result.no_data("The session has no standing query of that name: add it.")
NO_TREND_YET = Result.no_data(f"A trend needs {MIN_TREND_BARS} bars: send more.")
_CYCLE = Result.no_data("Its subscriptions have made it read itself, through other expressions: change one of them.")


class Formulas:
    """How to compute a set of standing queries. Sessions with the same set share these."""

    def __init__(self, standing: Standing, asked: Mapping[str, Fact]) -> None:
        self._standing, self._computed = standing, {*asked, *(name for name in standing if standing[name].expression)}
        self.steps: dict[str, Step] = {}
        """The computed standing queries, each after those that it reads."""
        for name in readers_last(standing):
            if name in self._computed:
                self.steps[name] = self.step_for(asked.get(name) or _parsed(standing[name].expression or ""))
        self.bars = max((step.bars for step in self.steps.values()), default=0)
        self.reads_trend = any(None in step.model_inputs for step in self.steps.values())
        formulas = [step.formula for step in self.steps.values() if isinstance(step.formula, Expression)]
        self.work = sum(each.work + TERM_WORK * each.root.size.terms for each in formulas)

    def step_for(self, formula: Expression | Fact | Result) -> Step:
        """Gives the step of any formula that may read these standing queries, such as a query's or an alert's."""
        if not isinstance(formula, Expression):
            return Step(formula, {}, bars=formula.bars if isinstance(formula, Fact) else 0)
        sources: dict[Source, str | None] = {each: None for each in formula.sources if each.name == TREND}
        sources |= {each: each.name for each in formula.sources if each.name in self._standing}
        if any(name in self._computed and name not in self.steps for name in sources.values()):
            return Step(_CYCLE, {})
        read = [self.steps[name] for name in sources.values() if name in self.steps]
        direct = frozenset(name for name in sources.values() if name not in self.steps)
        bars = max([formula.bars, *(step.bars for step in read)])
        return Step(formula, sources, direct.union(*(step.model_inputs for step in read)), bars)

    def derive(self, series: Series, known: Known) -> dict[str, Result]:
        """Computes the standing queries that are not known yet, as far as all that they read is."""
        if not (due := self.derivable(known)):
            return {}
        found, shared = dict(known), evaluation.newest_case(series, max(1, self.bars))
        for name in due:
            found[name] = self.steps[name].at_newest(series, found, shared)
        return {name: found[name] for name in due}

    def derivable(self, known: Known) -> list[str]:
        return [name for name, step in self.steps.items() if name not in known and step.model_inputs <= known.keys()]

    def read_at_each(self, names: Iterable[str | None], series: Series, ends: Ints, known: KnownAtEach) -> KnownAtEach:
        """Adds to the model's answers the computed ones of these names, and all that those read."""
        found = dict(known)

        def add(name: str | None) -> None:
            if name is not None and name not in found:
                for source in (step := self.steps[name]).sources.values():
                    add(source)
                found[name] = step.at_each(series, ends, found)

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
    """A stored expression that no longer parses spoils only its own answer."""
    try:
        return parse(text)
    except InvalidInput as error:
        return Result.no_data(f"It cannot be read, so replace it: {error}.")
