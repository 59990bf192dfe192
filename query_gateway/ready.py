"""Serves a query from the answers that were computed ahead."""

from headstart.infra.store.base import Store
from headstart.schemas.answers import Answer, PrePosition
from headstart.schemas.queries import Query
from headstart.sessions import serving


async def ready_answer(store: Store, session_id: str, query: Query) -> Answer | None:
    """One read of the store. None sends the query on to the engine."""
    if not serving.may_be_ready(query):
        return None
    fields = serving.standing_field(query), serving.HEADER_FIELD
    latest_version = None
    if query.max_lag:
        snapshot = await store.snapshot(session_id)
        standing, header = (snapshot.latest.get(field) for field in fields)
        latest_version = snapshot.version
    else:
        standing, header = await store.ready(session_id, fields)
    # A standing answer is exact, so it comes before the gate's.
    for answer in (
        Answer.model_validate_json(standing) if standing else None,
        serving.fast_answer(query, PrePosition.model_validate_json(header)) if header else None,
    ):
        if answer is not None:
            answer.latest_version = latest_version or answer.version
            if serving.acceptable(query, answer):
                return answer
    return None
