"""Serves queries from the answers that were computed ahead."""

from collections.abc import Callable, Iterator, Sequence

from headstart.infra.store.base import Store
from headstart.infra.store.snapshot import Snapshot
from headstart.infra.tasks.background import in_time
from headstart.schemas.answers import Answer, PrePosition
from headstart.schemas.base import parsed
from headstart.schemas.events import NamedAnswer
from headstart.schemas.queries import Query
from headstart.sessions.answers import precomputed

OnHit = Callable[[str, int, str], object]
"""Is told the session, the version and the field that were served."""


async def ready_answer(store: Store, session_id: str, query: Query, on_hit: OnHit) -> Answer | None:
    """Gives the stored answer to a query, or None if the engine has to answer it."""
    if not precomputed.may_be_ready(query) or not (found := await look_up(store, session_id, query)):
        return None
    field, answer = found
    on_hit(session_id, answer.version, field)
    return answer


async def look_up(store: Store, session_id: str, query: Query) -> tuple[str, Answer] | None:
    """Finds a ready answer and its field, in one read of the store, unless `max_lag` calls for a second."""
    fields = precomputed.fields_for(query)

    async def look() -> tuple[str, Answer] | None:
        found = pick(query, fields, await store.ready(session_id, fields), None)
        if not found and query.max_lag:
            snapshot = await store.snapshot(session_id)
            found = pick(query, fields, [snapshot.latest.get(field) for field in fields], snapshot.version)
        return found

    return await in_time(look(), query.timeout_ms)


def named_answers(snapshot: Snapshot, max_lag: int = 0, *, any_judgement: bool = False) -> Iterator[NamedAnswer]:
    """Yields a session's trend and its standing answers, as far as they are ready.

    With `any_judgement`, a headline's answer may be of any version, since a new bar brings no event for it.
    """
    if snapshot.damaged:
        return
    for name, asked in [(None, Query()), *sorted(snapshot.checkpoint.standing.items())]:
        lag = snapshot.version if any_judgement and asked.about == "headline" else max_lag
        query = Query(**dict(asked) | {"max_lag": lag, "mode": "exact" if name else "auto"})
        fields = precomputed.fields_for(query)
        if found := pick(query, fields, [snapshot.latest.get(field) for field in fields], snapshot.version):
            yield NamedAnswer(name=name, **dict(found[1]))


def pick(
    query: Query, fields: Sequence[str], stored: Sequence[str | None], latest_version: int | None
) -> tuple[str, Answer] | None:
    for field, answer in _candidates(query, fields, stored):
        answer.latest_version = latest_version or answer.version
        if precomputed.acceptable(query, answer):
            return field, answer
    return None


def _candidates(query: Query, fields: Sequence[str], stored: Sequence[str | None]) -> Iterator[tuple[str, Answer]]:
    """Yields the stored answers that could serve a query. A standing query's is exact, so it comes first."""
    standing, header, trend, asked = stored
    if answer := parsed(Answer, standing):
        yield fields[0], answer
    if ready := parsed(PrePosition, header):
        if fast := precomputed.fast_answer(query, ready):
            yield precomputed.HEADER_FIELD, fast
        if trend and precomputed.asks_for_trend(query, ready) and (answer := parsed(Answer, trend)):
            yield precomputed.TREND_FIELD, answer
    if answer := parsed(Answer, asked):
        yield fields[-1], answer
