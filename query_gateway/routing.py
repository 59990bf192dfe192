"""Finds the worker that owns a session, and tries again while the session is between owners."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from headstart.query_gateway.fleet import Fleet, no_worker
from headstart.query_gateway.remote import RemoteWorker
from headstart.schemas.answers import Answer
from headstart.schemas.errors import NotOwner, TimedOut, Unavailable
from headstart.schemas.mutations import Feed, Mutation, OnText, Owner
from headstart.schemas.queries import Query
from headstart.schemas.sessions import Outcome
from headstart.sessions import placement

T = TypeVar("T")
Locate = Callable[[], Awaitable[str]]

# Longer than a lease, which is how long a dead worker's sessions can stay out of reach.
MUTATION_SECONDS = 20
RETRY_SECONDS = 0.1
WATCH_SECONDS = 1


class Router:
    def __init__(self, fleet: Fleet, tenant: str) -> None:
        self._fleet, self._local, self.store = fleet, fleet.local, fleet.store.of_tenant(tenant)

    async def mutate(self, session_id: str, mutation: Mutation, key: str | None = None) -> Outcome:
        async def send(owner: Owner) -> Outcome:
            nonlocal key
            # A reply can be lost on the way back. A feed's offsets make its retry safe; the rest need a key.
            if key is None and isinstance(owner, RemoteWorker) and not isinstance(mutation, Feed):
                key = uuid.uuid4().hex
            return await owner.mutate(session_id, mutation, key)

        locate = partial(self._owner_of, session_id, fed=isinstance(mutation, Feed))
        try:
            async with asyncio.timeout(MUTATION_SECONDS):
                return await self._with_worker(locate, send)
        except TimeoutError:
            raise Unavailable(
                f"the worker that owns session {session_id!r} did not reply, so the change may or may not "
                "have been made: send it again, under the same Idempotency-Key"
            ) from None

    async def query(self, session_id: str, query: Query, on_text: OnText | None = None) -> Answer:
        begun = False

        def pass_on(text: str) -> None:
            nonlocal begun
            begun = True
            if on_text:
                on_text(text)

        async def ask(owner: Owner) -> Answer:
            if begun:
                raise Unavailable(f"session {session_id!r} lost its worker in the middle of the answer")
            return await owner.query(session_id, query, on_text and pass_on)

        try:
            async with asyncio.timeout(query.timeout_ms / 1000):
                return await self._with_worker(partial(self._owner_of, session_id), ask)
        except TimeoutError:
            raise TimedOut.after(query.timeout_ms) from None

    async def _with_worker(self, locate: Locate, call: Callable[[Owner], Awaitable[T]]) -> T:
        while True:
            address = await locate()
            try:
                worker = await self._fleet.reach(address, self.store.tenant)
                if isinstance(worker, RemoteWorker):
                    return await _unless_moved(call(worker), locate, address)
                return await call(worker)
            except NotOwner:
                self._fleet.forget(address)
                await asyncio.sleep(RETRY_SECONDS)

    async def _owner_of(self, session_id: str, *, fed: bool = False) -> str:
        """A session with no owner goes to the worker that feeds it, or else to the one that should have it."""
        if lease := await self.store.lease(session_id):
            return lease.owner
        workers, here = await self.store.workers(), self._local.address if self._local else None
        if self._local and not workers:
            self._local.loaded()
        if here and (not workers or (fed and any(worker.address == here for worker in workers))):
            return here
        state = (await self.store.snapshot(session_id)).checkpoint
        if worker := placement.place(self.store.tenant, state, workers):
            return worker.address
        raise no_worker()


async def _unless_moved(call: Awaitable[T], locate: Locate, address: str) -> T:
    """A worker that is paused or cut off neither replies nor hangs up. Only the store says that it is gone."""
    calling = asyncio.ensure_future(call)
    try:
        while not (await asyncio.wait([calling], timeout=WATCH_SECONDS))[0]:
            now = address
            with suppress(Unavailable):
                now = await locate()
            if now != address and not calling.done():
                raise NotOwner(f"the worker at {address} is no longer the one to ask")
        return calling.result()
    finally:
        calling.cancel()
