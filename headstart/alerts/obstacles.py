"""Finds the alerts that cannot fire, for lack of a standing query, a certificate or a calendar."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from headstart.schemas.answers import OVERDUE
from headstart.schemas.errors import InvalidInput
from headstart.schemas.queries import Question, StandingQuery
from headstart.sessions.answers import basis, covers
from headstart.sessions.expressions.checks import TREND
from headstart.sessions.expressions.evaluation import at_newest
from headstart.sessions.expressions.parser import parse
from headstart.sessions.expressions.timeline import Timeline
from headstart.sessions.plan import Plan
from headstart.sessions.state import moments
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.stamps import LEAST_DAY

_ANY_QUERY = StandingQuery(expression="true")


class Needs(NamedTuple):
    """What a condition cannot be true without."""

    answers: frozenset[str]
    certified: frozenset[str]
    choices: dict[str, str]
    """The answer that a standing query must have."""
    calendar: bool
    day: bool
    """The figures of the trading day, which take a calendar or daily bars."""


@lru_cache(4096)
def needs_of(when: str) -> Needs:
    answers, certified, choices = set[str](), set[str](), dict[str, str]()
    day = False
    for part in _conjuncts(ast.parse(when, mode="eval").body):
        if not any(isinstance(each, ast.BoolOp | ast.IfExp) for each in ast.walk(part)):
            # `overdue` is no expression, and another's text can grow past the limit when it is written anew.
            with suppress(InvalidInput):
                day |= parse(ast.unparse(part)).reads.day
            answers |= {name for each in ast.walk(part) if (name := _read_by(each, "answer", "value", "count"))}
        if name := _read_by(part, "certified"):
            certified.add(name)
        if (name := _read_by(getattr(part, "left", part), "count")) and (choice := _certified_choice(part)):
            certified.add(name)
            choices[name] = choice
        if isinstance(part, ast.Compare) and [type(each) for each in part.ops] == [ast.Eq]:
            sides = part.left, part.comparators[0]
            for call, text in (sides, sides[::-1]):
                if (name := _read_by(call, "answer")) and isinstance(text, ast.Constant):
                    choices[name] = str(text.value)
    return Needs(frozenset(answers | certified), frozenset(certified), choices, when == OVERDUE, day)


def in_plan(needs: Needs, state: Checkpoint, plan: Plan) -> str | None:
    """Says why it cannot fire for any session that has this plan."""
    if needs.calendar and not state.profile.calendar:
        return "Its sessions have no calendar, by which to tell that data is overdue: set one, such as XNYS or 24/7."
    for name in sorted(needs.answers - state.standing.keys() - {TREND}):
        return f"It reads {name!r}, and its sessions have no such question: add the question, or change the alert."
    for name in sorted(needs.certified):
        query = state.standing.get(name, Question())
        reason = plan.interpreter.why_uncovered(state, query)
        if not reason and name in plan.on_headline and (covered := plan.asked(name).covered):
            its = covered.get(needs.choices.get(name, ""), ())
            reason = its if isinstance(its, str) else None
        if reason and reason != basis.NOT_GATED:
            return _uncertified(name, reason)
    return None


def in_session(needs: Needs, state: Checkpoint, plan: Plan) -> str | None:
    """Says so if the session has no trading day, or its feed has shifted from all that a needed certificate is for."""
    if needs.day and not state.profile.calendar and 0 < moments.interval_of(state) < LEAST_DAY:
        return "It reads the trading day, and its sessions have no calendar: set one, such as XNYS or 24/7."
    for name in sorted(needs.certified & plan.on_headline.keys()):
        covered = plan.asked(name).covered or {}
        wanted = (each for choice, each in covered.items() if needs.choices.get(name, choice) == choice)
        held = [cover for each in wanted if not isinstance(each, str) for cover in each]
        latest = covers.latest_of(state)
        if held and all(covers.holds(cover, latest) is False for cover in held):
            return _uncertified(name, covers.UNLIKE)
    return None


def _uncertified(name: str, reason: str) -> str:
    return f"It needs a certified answer of {name!r}, and there can be none. {reason}"


def _certified_choice(comparison: ast.expr) -> str | None:
    """Gives the choice of a count of certified answers, if the comparison is false while there are none."""
    expression = parse(ast.unparse(comparison))
    if expression.answers or expression.needs or len(expression.news) > 1 or not expression.news[0].certified:
        return None
    no_news = Checkpoint("", standing=dict.fromkeys((each.name for each in expression.sources), _ANY_QUERY))
    return None if at_newest(expression, Timeline(no_news), {}).value else expression.news[0].text


def _conjuncts(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        for each in node.values:
            yield from _conjuncts(each)
    else:
        yield node


def _read_by(node: ast.AST, *functions: str) -> str | None:
    called = isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in functions
    first = node.args[0] if called and isinstance(node, ast.Call) and node.args else None
    return first.value if isinstance(first, ast.Constant) and isinstance(first.value, str) else None
