"""Which of the answers computed ahead a query may be served."""

from collections.abc import Mapping
from datetime import UTC, datetime

from headstart.schemas.answers import Answer, PrePosition
from headstart.schemas.base import digest
from headstart.schemas.errors import DataTooOld
from headstart.schemas.queries import Query, Question
from headstart.sessions.answers import basis
from headstart.sessions.answers.eligibility import figure_asked, is_trend_query, keeps_to_choices
from headstart.sessions.state.checkpoint import Checkpoint

HEADER_FIELD = "header"
TREND_FIELD = "trend"


def _named(query: Question) -> str:
    """Names an answer by what was asked, so that it can never be served for another question."""
    if query.expression:
        return f"expression:{digest(query.expression)}"
    named = digest(query.question, query.choices, None if query.choices else query.max_tokens)
    return named if query.about == "window" else f"{query.about}:{named}"


def public_field(name: str) -> str:
    """Gives the field in which programs that read Redis find a standing query's answer."""
    return f"answer:{name}"


def standing_field(query: Question) -> str:
    return f"standing:{_named(query)}"


def asked_field(query: Question) -> str:
    """Where a cached or promoted answer is kept. Every wording of the trend shares `TREND_FIELD` instead."""
    return f"asked:{_named(query)}"


def fields_for(query: Question) -> tuple[str, ...]:
    return standing_field(query), HEADER_FIELD, TREND_FIELD, asked_field(query)


def standing_fields(standing: Mapping[str, Question], name: str) -> set[str]:
    """Gives a standing query's fields. Of those that differ only in `max_tokens`, the least serves any length."""
    query = standing[name]
    unbounded = standing_field(query.model_copy(update={"max_tokens": None}))
    lengths = [
        each.max_tokens or 0
        for each in standing.values()
        if (each.question, each.choices, each.about) == (query.question, query.choices, query.about)
    ]
    return {standing_field(query), *([unbounded] if (query.max_tokens or 0) == min(lengths) else [])}


def fields_of(standing: Mapping[str, Question], name: str) -> list[str]:
    """Lists every field that a standing query's answer is stored in."""
    return [*standing_fields(standing, name), public_field(name)]


def may_be_computed(query: Query) -> bool:
    return query.mode != "cold" and not query.explain


def may_be_ready(query: Query) -> bool:
    return may_be_computed(query) and not query.recall


def is_standing(query: Question, state: Checkpoint) -> bool:
    """Says whether a standing query's answer would be served for this one."""
    names = [name for name, each in state.standing.items() if each.question == query.question]
    return any(standing_field(query) in standing_fields(state.standing, name) for name in names)


def is_pre_positioned(query: Query, state: Checkpoint, *, trend: bool) -> bool:
    """Says whether the refresh of a version may answer the query. `trend` is whether it asks for the trend."""
    gated = query.mode == "auto" and (trend or state.profile.gate.any_question)
    return may_be_ready(query) and (is_standing(query, state) or gated)


def asks_for_trend(query: Question, ready: PrePosition) -> bool:
    return is_trend_query(query, ready.session, ready.probabilities, ready.phrasings)


def fast_answer(query: Query, ready: PrePosition) -> Answer | None:
    """The paper's Algorithm 2. None is a fall-through. The gap was judged when the pre-position was published."""
    if query.mode == "exact" or not ready.fired:
        return None
    trend = asks_for_trend(query, ready)
    if not trend and not _takes_anyway(query, ready):
        return None
    grounds: basis.Grounds = {"basis": ready.basis, "reason": ready.reason, "risk_bound": ready.risk_bound}
    return Answer(
        session=ready.session,
        answer=ready.answer,
        path="fast",
        version=ready.version,
        latest_version=ready.version,
        as_of=ready.as_of,
        gap=ready.gap,
        probabilities=ready.probabilities,
        **grounds if trend else basis.unverified(basis.OTHER_QUESTION),
        warnings=ready.warnings,
        due=ready.due,
        fingerprint=ready.fingerprint,
    )


def _takes_anyway(query: Question, ready: PrePosition) -> bool:
    return (
        ready.any_question
        and keeps_to_choices(query, ready.probabilities)
        and standing_field(query) not in ready.reserved
        and not figure_asked(query, ready.session, ready.phrasings)
    )


def acceptable(query: Query, answer: Answer) -> bool:
    return (
        answer.latest_version - answer.version <= query.max_lag
        and far_enough(query, answer.version, answer.as_of)
        and young_enough(query, answer.as_of)
    )


def far_enough(query: Query, version: int, as_of: datetime | None) -> bool:
    if query.min_as_of is not None and (as_of is None or as_of < query.min_as_of):
        return False
    return version >= query.min_version


def young_enough(query: Query, as_of: datetime | None) -> bool:
    if query.max_data_age_ms is None:
        return True
    return as_of is not None and (datetime.now(UTC) - as_of).total_seconds() * 1000 <= query.max_data_age_ms


def check_age(query: Query, as_of: datetime | None) -> None:
    if not young_enough(query, as_of):
        newest = f"the newest price is from {as_of.isoformat()}" if as_of else "there is no price yet"
        raise DataTooOld(f"max_data_age_ms is {query.max_data_age_ms}, and {newest}")
