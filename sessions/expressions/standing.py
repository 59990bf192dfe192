"""Which of a session's standing queries are computed, in what order, and from which of the model's answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from headstart.schemas.answers import Answer
from headstart.schemas.errors import InvalidInput
from headstart.schemas.queries import Question, StandingQuery
from headstart.schemas.sessions import Checkpoint
from headstart.sessions.answers import precomputed
from headstart.sessions.expressions import evaluation, facts
from headstart.sessions.expressions.checks import TREND, Standing, readers_last
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.facts import Fact
from headstart.sessions.expressions.parser import Expression, parse
from headstart.sessions.expressions.series import Series, span_of
from headstart.sessions.expressions.terms import Source
from headstart.sessions.state.jumps import warnings_of
from headstart.sessions.state.window import MIN_TREND_BARS

PLANS_KEPT = 4096
# A term takes about as long as this many values.
TERM_WORK = 500

Known = Mapping[str | None, Result]
"""Results of one version, by the names of their standing queries. The trend's is under None."""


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

    def at_newest(self, series: Series, known: Known) -> Result:
        """A recursive indicator's value depends on where it starts, so one with too short a history names it."""
        (result,) = self.at_each(series, 1, {name: [known[name]] for name in self.sources.values()})
        short = isinstance(self.formula, Expression) and 0 < len(series) < self.formula.bars
        return result._replace(span=span_of(series)) if short and result.value is not None else result

    def at_each(self, series: Series, count: int, known: Mapping[str | None, Sequence[Result]]) -> list[Result]:
        if isinstance(formula := self.formula, Result):
            return [formula] * count
        if isinstance(formula, Fact):
            return [formula.at_newest(series[: len(series) - back]) for back in reversed(range(count))]
        inputs = {each: known[self.sources[each]] if each in self.sources else [MISSING] for each in formula.sources}
        return evaluation.at_each(formula, series, count, inputs)


MISSING = Result.no_data("The session has no standing query of that name: add it.")
NO_TREND_YET = Result.no_data(f"A trend needs {MIN_TREND_BARS} bars: send more.")
_CYCLE = Result.no_data("Its subscriptions have made it read itself, through other expressions: change one of them.")


class Plan:
    """How to compute a set of standing queries. Sessions with the same set share one plan."""

    def __init__(self, standing: Standing, asked: Mapping[str, Fact]) -> None:
        self._standing, self._computed = standing, {*asked, *(name for name in standing if standing[name].expression)}
        self.steps: dict[str, Step] = {}
        """The computed standing queries, each after those that it reads."""
        for name in readers_last(standing):
            if name in self._computed:
                self.steps[name] = self.step_for(asked.get(name) or _parsed(standing[name].expression or ""))
        self.fields = {name: precomputed.fields_of(standing, name) for name in standing}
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
        found, derived = dict(known), {}
        for name, step in self.steps.items():
            if name not in found and step.model_inputs <= found.keys():
                found[name] = derived[name] = step.at_newest(series, found)
        return derived

    def can_derive(self, known: Known) -> bool:
        return any(name not in known and step.model_inputs <= known.keys() for name, step in self.steps.items())

    def inputs_at_each(
        self, step: Step, series: Series, count: int, known: Known
    ) -> dict[str | None, Sequence[Result]]:
        """Gives what a step reads at each of the last `count` bars. `known` has its model inputs, which stay fixed."""
        found: dict[str | None, Sequence[Result]] = {name: [known[name]] for name in step.model_inputs}

        def add_inputs(reader: Step) -> None:
            for name in reader.sources.values():
                if name is not None and name not in found:
                    add_inputs(self.steps[name])
                    found[name] = self.steps[name].at_each(series, count, found)

        add_inputs(step)
        return found

    def stored(self, answers: Mapping[str, Answer]) -> dict[str, str]:
        """Gives the store's fields for these standing answers."""
        encoded = {name: answer.model_dump_json() for name, answer in answers.items()}
        return {field: text for name, text in encoded.items() for field in self.fields[name]}


_plans: dict[object, Plan] = {}


def plan_of(state: Checkpoint) -> Plan:
    standing = state.standing
    asked = {name: fact for name, query in standing.items() if (fact := facts.asked_by(query, state))}
    # Hashing the queries themselves would take ten times as long.
    key = *((name, *vars(query).values()) for name, query in standing.items()), *asked.items()
    if (plan := _plans.get(key)) is None:
        if len(_plans) >= PLANS_KEPT:
            _plans.clear()
        plan = _plans[key] = Plan(standing, asked)
    return plan


def window_questions(state: Checkpoint) -> dict[str, StandingQuery]:
    """Gives the standing queries that the model answers about the window, and so anew for each version."""
    computed = plan_of(state).steps
    return {name: query for name, query in state.standing.items() if query.about == "window" and name not in computed}


def headline_questions(state: Checkpoint) -> dict[str, StandingQuery]:
    return {name: query for name, query in state.standing.items() if query.about == "headline"}


def formula_of(query: Question, state: Checkpoint) -> Expression | Fact | None:
    """Gives what computes a query's answer, or None if it is a question for the model."""
    return parse(query.expression) if query.expression else facts.asked_by(query, state)


def answer_of(result: Result, state: Checkpoint, fingerprint: str) -> Answer:
    return Answer(
        session=state.id,
        answer=result.answer,
        path="standing",
        version=state.version,
        latest_version=state.version,
        as_of=state.as_of,
        gap=0,
        probabilities=None,
        basis=result.basis,
        reason=result.reason,
        value=result.value,
        span=result.span,
        warnings=warnings_of(state),
        fingerprint=fingerprint,
    )


def _parsed(text: str) -> Expression | Result:
    """A stored expression that no longer parses spoils only its own answer."""
    try:
        return parse(text)
    except InvalidInput as error:
        return Result.no_data(f"It cannot be read, so replace it: {error}.")
