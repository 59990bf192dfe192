"""Finds the worker that owns a session, and tries again while the session is between owners."""

import asyncio
import uuid
import zlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

import httpx2

from headstart.infra.store.base import Store
from headstart.query_gateway.remote import RemoteWorker
from headstart.schemas.answers import Answer
from headstart.schemas.errors import NotOwner, TimedOut, Unavailable
from headstart.schemas.mutations import Feed, Mutation, OnText, Owner
from headstart.schemas.queries import Query
from headstart.schemas.sessions import Outcome

T = TypeVar("T")

# Longer than a lease, which is how long a dead worker's sessions can stay out of reach.
MUTATION_SECONDS = 20
RETRY_SECONDS = 0.1


class LocalWorker:
    """This process's worker, which is absent while its model loads."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.worker: Owner | None = None

    def loaded(self) -> Owner:
        if self.worker is None:
            raise Unavailable("the worker is loading its model, or stopping: /readyz says when it is ready")
        return self.worker

    async def mutate(self, session_id: str, mutation: Mutation, key: str | None = None) -> Outcome:
        return await self.loaded().mutate(session_id, mutation, key)

    async def query(self, session_id: str, query: Query, on_text: OnText | None = None) -> Answer:
        return await self.loaded().query(session_id, query, on_text)


class Router:
    def __init__(self, store: Store, local: LocalWorker | None) -> None:
        self._store, self._local = store, local
        self._http = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=2),
            limits=httpx2.Limits(max_connections=None),
            trust_env=False,
        )

    async def mutate(self, session_id: str, mutation: Mutation, key: str | None = None) -> Outcome:
        async def send(owner: Owner) -> Outcome:
            nonlocal key
            # A reply can be lost on the way back. A feed's offsets make its retry safe; the rest need a key.
            if key is None and owner is not self._local and not isinstance(mutation, Feed):
                key = uuid.uuid4().hex
            return await owner.mutate(session_id, mutation, key)

        try:
            async with asyncio.timeout(MUTATION_SECONDS):
                return await self._with_owner(session_id, send)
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
                return await self._with_owner(session_id, ask)
        except TimeoutError:
            raise TimedOut.after(query.timeout_ms) from None

    async def check_ready(self) -> None:
        workers = await self._store.workers()
        if self._local:
            self._local.loaded()
        elif not workers:
            raise _no_worker()

    async def close(self) -> None:
        await self._http.aclose()

    async def _with_owner(self, session_id: str, call: Callable[[Owner], Awaitable[T]]) -> T:
        while True:
            try:
                return await call(await self._owner(session_id))
            except NotOwner:
                await asyncio.sleep(RETRY_SECONDS)

    async def _owner(self, session_id: str) -> Owner:
        if lease := await self._store.lease(session_id):
            address = lease.owner
        elif self._local:
            address = self._local.address
        elif addresses := sorted(worker.address for worker in await self._store.workers()):
            address = addresses[zlib.crc32(session_id.encode()) % len(addresses)]
        else:
            raise _no_worker()
        return self._local if self._local and address == self._local.address else RemoteWorker(self._http, address)


def _no_worker() -> Unavailable:
    return Unavailable("no worker is running: start `headstart worker` with the same --redis")
