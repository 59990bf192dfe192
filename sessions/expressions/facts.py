"""Answers a plain factual question by an expression, and says which bars that covers."""

from typing import NamedTuple

from headstart.schemas.queries import Question
from headstart.sessions.answers.eligibility import figure_asked
from headstart.sessions.answers.fact_grammar import CHANGE
from headstart.sessions.expressions import evaluation
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.parser import parse
from headstart.sessions.expressions.series import Series, span_of
from headstart.sessions.expressions.vocabulary import MAX_BARS
from headstart.sessions.state.checkpoint import Checkpoint


class Fact(NamedTuple):
    formula: str
    bars: int
    least_bars: int
    """Under `bars` if the question is about as much of the window as the session holds."""

    def at_newest(self, series: Series) -> Result:
        bars = max(self.least_bars, min(self.bars, len(series)))
        if len(series) < bars:
            return Result.no_data(evaluation.too_few_bars(bars, len(series)))
        result = evaluation.at_newest(parse(self.formula.format(bars=bars, before=bars - 1)), series, {})
        if result.value is None:
            return result
        # A total is an average times a count, which can be off in its last digit.
        value = float(result.answer) if "*" in self.formula else result.value
        return result._replace(value=value, span=span_of(series[-bars:]))


def asked_by(query: Question, state: Checkpoint) -> Fact | None:
    """Gives the fact that a query asks for, or None if it is not a plain factual question."""
    if not query.question or not (asked := figure_asked(query, state.id, state.profile.trend_phrasings)):
        return None
    formula, named = asked
    # A change over n bars starts from the close before them, as `roc` does.
    extra = int(formula == CHANGE)
    if not named:
        return Fact(formula, state.profile.window, 1 + extra)
    return Fact(formula, named + extra, named + extra) if named + extra <= MAX_BARS else None
