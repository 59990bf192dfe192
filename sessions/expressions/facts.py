"""Answers a plain factual question by an expression, and says which bars that covers."""

from typing import NamedTuple

from headstart.schemas.queries import Question
from headstart.sessions.answers.eligibility import figure_asked
from headstart.sessions.answers.fact_grammar import CHANGE, MOVES, UNKNOWN
from headstart.sessions.expressions import evaluation
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.parser import parse
from headstart.sessions.expressions.series import DAYS_KEPT, span_of
from headstart.sessions.expressions.timeline import Timeline
from headstart.sessions.expressions.vocabulary import MAX_BARS
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.moments import Moments

NOT_COMPUTED = Result.no_data(
    "It asks for a figure that cannot be computed from this wording, and the model would invent one: "
    "write it as an expression."
)


class Fact(NamedTuple):
    formula: str
    bars: int = 0
    """0 if it is about the trading day."""
    least_bars: int = 0
    """Under `bars` if the question is about as much of the window as the session holds."""

    def at(self, timeline: Timeline, moment: Moments) -> Result:
        held = int(moment.bars[0])
        if self.formula == UNKNOWN:
            return NOT_COMPUTED
        if held < (bars := max(self.least_bars, min(self.bars, held))):
            return Result.no_data(evaluation.too_few_bars(bars, held))
        (result,) = evaluation.at_each(parse(self.formula.format(bars=bars, before=bars - 1)), timeline, moment, {})
        if result.value is None:
            return result
        if self.formula in MOVES:
            way = "up" if result.value > 0 else "down" if result.value else "unchanged,"
            return result._replace(answer=f"{way} {abs(result.value):.2f}%")
        if " - " in self.formula:
            # A difference of prices is off in its last digits.
            result = Result.of_value(float(f"{result.value:.11g}"))
        return result._replace(span=span_of(timeline.state.bars.times[held - bars : held])) if bars else result


def asked_by(query: Question, state: Checkpoint) -> Fact | None:
    """Gives the fact that a query asks for, or None if it is no question of fact."""
    if not query.question or not (asked := figure_asked(query, state.id, state.profile.trend_phrasings)):
        return None
    formula, named = asked
    if "{days}" in formula:
        return Fact(formula.format(days=named) if named and named <= DAYS_KEPT else UNKNOWN)
    if named == 0:
        return Fact(formula)
    # A change over n bars starts from the close before them, as `roc` does.
    extra = int(formula == CHANGE)
    if not named:
        return Fact(formula, state.profile.window, 1 + extra)
    return Fact(formula, named + extra, named + extra) if named + extra <= MAX_BARS else Fact(UNKNOWN)
