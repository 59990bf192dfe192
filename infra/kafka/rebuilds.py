"""Requests to rebuild sessions from Kafka. They wait in the store, so that any worker can finish one."""

from datetime import UTC, datetime

from headstart.infra.store.base import Store
from headstart.schemas.base import parsed
from headstart.schemas.errors import LimitReached, NotFound
from headstart.schemas.subscriptions import Rebuild

TABLE = "rebuilds"
MAX_WAITING = 1000
FINISHED_KEPT = 100


async def listed(store: Store) -> list[Rebuild]:
    """Lists them oldest first. A row that cannot be read is left out, and the next request replaces it."""
    found = (parsed(Rebuild, text) for text in (await store.table(TABLE)).values())
    return sorted(filter(None, found), key=lambda rebuild: rebuild.requested)


async def get(store: Store, session_id: str) -> Rebuild:
    if rebuild := parsed(Rebuild, await store.row(TABLE, session_id)):
        return rebuild
    raise NotFound(f"no rebuild of session {session_id!r} was asked for lately")


async def request(store: Store, session_id: str) -> Rebuild:
    """Stores a request, or gives the one that is under way already."""
    rebuilds = await listed(store)
    waiting = {each.session: each for each in rebuilds if not each.finished}
    if session_id in waiting:
        return waiting[session_id]
    if len(waiting) >= MAX_WAITING:
        raise LimitReached(f"{MAX_WAITING} rebuilds are waiting already")
    if old := [each.session for each in rebuilds if each.finished][:-FINISHED_KEPT]:
        await store.delete(TABLE, old)
    await save(store, rebuild := Rebuild(session=session_id, requested=datetime.now(UTC)))
    return rebuild


async def save(store: Store, rebuild: Rebuild) -> None:
    await store.put(TABLE, {rebuild.session: rebuild.model_dump_json()})
