"""One alert's rule: which sessions it watches, when it fires, and what a firing says."""

import ast
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from headstart.schemas.alerts import Alert
from headstart.schemas.base import digest
from headstart.schemas.events import Input
from headstart.schemas.records import Headline
from headstart.sessions.expressions import evaluation
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.parser import Expression, parse, parse_condition
from headstart.sessions.expressions.series import Series
from headstart.sessions.expressions.terms import Source

MAX_INPUTS = 16
_LOOKED_INTO = "crossover", "crossunder", "abs", "min", "max"


class Mark(NamedTuple):
    """All that an alert remembers of one session."""

    true: bool = False
    """Whether the condition held when it last had a value."""
    fired: float | None = None
    """The latest time, in seconds by the records, at which it fired."""
    repeats: int = 0
    """Counts the firings that were no later than an earlier one, as after a correction or a rollback."""


class Firing(NamedTuple):
    rule: "Rule"
    id: str
    time: datetime
    as_of: datetime | None
    result: Result
    inputs: dict[str, Input]
    headline: Headline | None


class Rule:
    def __init__(self, name: str, alert: Alert, alert_id: str = "", since: float = -math.inf) -> None:
        """Raises `InvalidInput` if `when` is no condition on one session. `alert_id` goes into each firing's id."""
        self.name, self.alert, self.id = name, alert, alert_id or digest(name, alert.when)
        self.since = since
        """When the alert was made, in seconds. A firing about an earlier moment is past."""
        self.expression = parse_condition(alert.when)
        for reference in self.expression.references:
            if reference.source.session is not None:
                raise self.expression.mistake(reference.place, "only a screen can read another session's answers")
        self._sessions = frozenset(alert.sessions or ())
        texts = dict.fromkeys(_figures(self.expression.text, ast.parse(self.expression.text, mode="eval").body))
        self._figures: list[Expression] = [parse(text) for text in list(texts)[:MAX_INPUTS]]

    def watches(self, session_id: str, subscriptions: Collection[str]) -> bool:
        """`subscriptions` are those that feed the session."""
        named = not self._sessions or session_id in self._sessions
        return named and (self.alert.subscription is None or self.alert.subscription in subscriptions)

    def turn(self, mark: Mark, seconds: float) -> tuple[Mark, int | None]:
        """Takes a turn to true at that time. Gives the new mark, and the firing's repeat or None in a cooldown."""
        if mark.fired is None or seconds > mark.fired:
            cooling = mark.fired is not None and seconds < mark.fired + self.alert.cooldown_s
            return (mark._replace(true=True), None) if cooling else (Mark(True, seconds, mark.repeats), 0)
        if self.alert.cooldown_s:
            return mark._replace(true=True), None
        return Mark(True, mark.fired, mark.repeats + 1), mark.repeats + 1

    def firing_id(self, session_id: str, times: Sequence[float], repeat: int) -> str:
        """Depends on no version and no clock, so a session that is read again from Kafka gives the same ids."""
        parts = self.id, session_id, times, repeat
        return f"msg_{digest(*parts)}{digest(parts)}"

    def inputs(self, series: Series, read: Mapping[Source, Result]) -> dict[str, Input]:
        """Gives the figures and the answers that the condition reads, by their text, as of the newest bar."""
        found: dict[str, Input] = {each.text: evaluation.at_newest(each, series, {}).value for each in self._figures}
        for reference in self.expression.references:
            result = read[reference.source]
            values: dict[str, Input] = {"answer": result.answer, "certified": result.basis != "unverified"}
            value = None if result.basis == "no_data" else values.get(reference.function, result.value)
            found[f'{reference.function}("{reference.source.name}")'] = value
        return found


def _figures(text: str, node: ast.AST) -> Iterator[str]:
    """Gives the texts of the largest parts that are one figure of the bars, such as `close` or `sma(close, 20)[1]`."""
    called = node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None
    if isinstance(node, ast.Name | ast.Subscript | ast.Call) and called not in _LOOKED_INTO:
        part = ast.get_source_segment(text, node) or ""
        if not any(isinstance(each, ast.Constant) and isinstance(each.value, str) for each in ast.walk(node)):
            yield from [part] if parse(part).needs else []
    else:
        for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
            yield from _figures(text, child)
