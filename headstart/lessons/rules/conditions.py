"""Labels each window of history by an expression, at its last bar."""

from collections.abc import Iterable, Sequence

from headstart.lessons.rules.history import Labeller, by_symbol
from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import Bar
from headstart.sessions.expressions import evaluation, series
from headstart.sessions.expressions.parser import Expression, parse_condition
from headstart.sessions.expressions.timeline import Timeline

_WORDS_FOR_FALSE = "no", "false"


def parse_when(text: str) -> Expression:
    expression = parse_condition(text)
    if expression.references:
        raise expression.mistake(expression.references[0].place, "a file has bars, and no standing answers to read")
    if expression.news or expression.reads.others:
        raise expression.mistake(0, "a window is labelled by its own symbol's bars, and by no news or other symbol")
    return expression


def choice_for_true(choices: Sequence[str]) -> int:
    """The first choice stands for true, unless it is a word for false."""
    return int(choices[0].casefold() in _WORDS_FOR_FALSE)


def labeller(expression: Expression, bars: Iterable[Bar], choices: Sequence[str]) -> Labeller:
    """The expression reads all of a symbol's earlier bars. A window for which it has no data gets no label."""
    true, labels, reason = choice_for_true(choices), {}, "The files have no bars."
    for its_own in by_symbol(bars).values():
        timeline = Timeline.of_bars(series.of_bars(its_own))
        results = evaluation.at_each(expression, timeline, timeline.closes, {})
        for bar, result in zip(its_own, results, strict=True):
            if result.value is not None:
                labels[bar.symbol, bar.time] = true if result.value else 1 - true
        reason = results[-1].reason or reason
    if not labels:
        raise InvalidInput(f"the expression has no data at any bar. {reason}")
    return lambda window: labels.get((window[-1].symbol, window[-1].time))
