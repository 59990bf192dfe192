"""Refuses an expression that reads an answer which does not exist, cannot be what it expects, or reads it in turn."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from headstart.schemas.errors import InvalidInput
from headstart.schemas.queries import StandingQuery
from headstart.sessions.expressions.hints import suggestion
from headstart.sessions.expressions.parser import Expression, parse
from headstart.sessions.expressions.terms import Reference

TREND = "trend"

Standing = Mapping[str, StandingQuery]


def check_standing(standing: Standing, names: Iterable[str], trends: Collection[str] = ()) -> None:
    """Checks the named queries against all of `standing`. `trends` are the trend's answers, if they are known."""
    for name in names:
        if text := standing[name].expression:
            try:
                check_references(expression := parse(text), standing, trends)
                _check_no_cycle(name, expression, standing)
            except InvalidInput as error:
                raise InvalidInput(f"standing.{name}.{error}") from None


def check_references(expression: Expression, standing: Standing, trends: Collection[str] = ()) -> None:
    for reference in expression.references:
        name = reference.source.name
        if reference.source.session is not None:
            raise expression.mistake(reference.place, "only a screen can read another session's answers")
        if name not in standing and name != TREND:
            raise unknown_answer(expression, reference, standing)
        query = None if name == TREND and reads_the_trend(expression, standing) else standing.get(name)
        if reference.function == "value" and (query is None or query.choices):
            raise expression.mistake(reference.place, f"{name!r} has no value: read its text with answer(...)")
        if reference not in expression.answers and (query is None or query.about != "headline"):
            raise expression.mistake(reference.place, f"{name!r} is no question about a headline")
        check_texts(expression, reference, _choices(query) if query else trends)


def reads_the_trend(expression: Expression, standing: Standing) -> bool:
    return TREND not in standing or not is_about(expression, _choices(standing[TREND]))


def is_about(expression: Expression, choices: Collection[str] | None) -> bool:
    """Says whether `trend` means a standing query of that name. Not if it is compared with what that never says."""
    texts = {text for each in expression.references if each.source.name == TREND for text, _ in each.compared_with}
    return not texts or bool(texts.intersection(choices or ()))


def check_texts(expression: Expression, reference: Reference, choices: Collection[str] | None) -> None:
    """Refuses a comparison with a misspelt choice, which would be false for ever."""
    for text, place in reference.compared_with:
        if choices and text not in choices:
            problem = f"{reference.source.name!r} never answers {text!r}: {suggestion(text, choices)}"
            raise expression.mistake(place, problem)


def unknown_answer(expression: Expression, reference: Reference, known: Iterable[str]) -> InvalidInput:
    name = reference.source.name
    return expression.mistake(
        reference.place, f"no standing query is called {name!r}: {suggestion(name, {*known, TREND})}"
    )


def readers_last(standing: Standing) -> list[str]:
    """Sorts the names so that each expression comes after those that it reads, as far as cycles allow."""
    ordered: dict[str, None] = {}
    begun: set[str] = set()

    def add(name: str) -> None:
        if name in standing and name not in begun:
            begun.add(name)
            for each in _read_by(standing[name]):
                add(each)
            ordered[name] = None

    for name in standing:
        add(name)
    return list(ordered)


def _choices(query: StandingQuery) -> tuple[str, ...] | None:
    if query.expression:
        return ("yes", "no") if parse(query.expression).root.kind == "condition" else None
    return query.choices


def _read_by(query: StandingQuery) -> list[str]:
    with suppress(InvalidInput):
        return [source.name for source in parse(query.expression).sources] if query.expression else []
    return []


def _check_no_cycle(name: str, expression: Expression, standing: Standing) -> None:
    seen: set[str] = set()
    for reference in expression.references:
        is_the_trend = reference.source.name == TREND and reads_the_trend(expression, standing)
        paths = [] if is_the_trend else [[name, reference.source.name]]
        for path in paths:
            if path[-1] == name:
                raise expression.mistake(reference.place, f"this makes a cycle: {' reads '.join(map(repr, path))}")
            if path[-1] in standing and path[-1] not in seen:
                seen.add(path[-1])
                paths += [[*path, each] for each in _read_by(standing[path[-1]])]
