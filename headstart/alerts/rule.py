"""One alert's rule: which sessions it watches, where its firings go, and what they say."""

import ast
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import inf

from headstart.schemas.alerts import Alert
from headstart.schemas.answers import OVERDUE
from headstart.schemas.base import digest
from headstart.schemas.events import Input
from headstart.sessions.expressions import evaluation
from headstart.sessions.expressions.parser import Expression, parse, parse_condition
from headstart.sessions.expressions.timeline import Timeline
from headstart.sessions.state.moments import Moments

MAX_INPUTS = 16
_LOOKED_INTO = "crossover", "crossunder", "abs", "min", "max"
_ANSWERS = "answer", "value", "certified"


class Rule:
    def __init__(self, name: str, alert: Alert, alert_id: str = "", since: float = -inf) -> None:
        """Raises `InvalidInput` if `when` is no condition on one session. `alert_id` goes into each firing's id."""
        self.since = since
        """When the alert was made, in seconds. A firing about an earlier moment is `past`."""
        self.name, self.alert, self.id = name, alert, alert_id or digest(name, alert.when)
        self.on_overdue = alert.when.strip() == OVERDUE
        """Such an alert goes by the clock, and is true at no moment of the timeline."""
        self.expression = replace(parse("false"), text=OVERDUE) if self.on_overdue else parse_condition(alert.when)
        for reference in self.expression.references:
            if reference.source.session is not None:
                raise self.expression.mistake(reference.place, "only a screen can read another session's answers")
        self._sessions = frozenset(alert.sessions or ())
        text = self.expression.text
        parts = () if self.on_overdue else _figures(text, ast.parse(text, mode="eval").body)
        self._figures = list({each.text: each for each in parts}.values())[:MAX_INPUTS]

    def watches(self, session_id: str, subscriptions: Collection[str]) -> bool:
        """`subscriptions` are those that feed the session."""
        named = not self._sessions or session_id in self._sessions
        return named and (self.alert.subscription is None or self.alert.subscription in subscriptions)

    def firing_id(self, session_id: str, moment: Sequence[object]) -> str:
        """Depends on no version and no clock, so a session that is read again from Kafka gives the same ids."""
        parts = self.id, session_id, moment, 0
        return f"msg_{digest(*parts)}{digest(parts)}"

    def inputs(self, timeline: Timeline, moment: Moments, read: evaluation.Inputs) -> dict[str, Input]:
        """Gives the figures and the answers that the condition reads at one moment, by their text."""
        found: dict[str, Input] = {
            each.text: evaluation.at_each(each, timeline, moment, {})[0].value for each in self._figures
        }
        for reference in self.expression.answers:
            (result,) = read[reference.source]
            values: dict[str, Input] = {"answer": result.answer or None, "certified": evaluation.is_certified(result)}
            value = None if result.basis == "no_data" else values.get(reference.function, result.value)
            found[f'{reference.function}("{reference.source.name}")'] = value
        return found


def _figures(text: str, node: ast.AST) -> Iterator[Expression]:
    """Gives the largest parts that are one figure, such as `close`, `sma(close, 20)[1]` or `headlines("1h")`."""
    called = node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None
    if called in _ANSWERS:
        return
    if isinstance(node, ast.Name | ast.Subscript | ast.Call | ast.Attribute) and called not in _LOOKED_INTO:
        part = parse(ast.get_source_segment(text, node) or "")
        yield from [part] if (part.needs or part.news) and not part.answers else []
    else:
        for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
            yield from _figures(text, child)
