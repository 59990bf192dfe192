"""Finds the worker that owns a session, and tries again while the session is between owners."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from headstart.cluster.load_shedder import LoadShedder
from headstart.cluster.remote_worker import RemoteWorker
from headstart.cluster.workers import Workers, no_worker
from headstart.infra.tasks.background import abandon, in_time
from headstart.lessons.stored import questions
from headstart.schemas.answers import Answer
from headstart.schemas.chat import ChatCall, ChatRequest
from headstart.schemas.chat_results import ChatResult
from headstart.schemas.errors import NotOwner, Overloaded, Unavailable
from headstart.schemas.mutations import (
    CheckDefaults,
    Feed,
    Mutation,
    OnDelta,
    OnText,
    Owner,
    ReloadAlerts,
    ReloadQuestions,
)
from headstart.schemas.queries import Query
from headstart.schemas.questions import Consultation, Queue, Registration
from headstart.schemas.sessions import Outcome, SessionDefaults
from headstart.schemas.workers import WorkerInfo
from headstart.sessions.state import placement

P = TypeVar("P")
T = TypeVar("T")
Locate = Callable[[], Awaitable[str]]

# Longer than a lease, which is how long a dead worker's sessions can stay out of reach.
MUTATION_SECONDS = 20
RETRY_SECONDS = 0.1
WATCH_SECONDS = 1
TELL_SECONDS = 2


class Router:
    def __init__(self, workers: Workers, tenant: str) -> None:
        self._workers = workers
        self._local = workers.local
        self.store = workers.store.of_tenant(tenant)
        self.shedder = LoadShedder(self.store)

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

    async def register(self, name: str, question: Registration) -> None:
        """Gives a question to every session, once a worker has found that it fits the model."""
        check = CheckDefaults(defaults=SessionDefaults(standing={name: question.query}))
        await self.mutate(check.ANY_SESSION, check)
        await questions.register(self.store, name, question)
        await self.tell_all(ReloadQuestions())

    async def tell_all(self, note: ReloadAlerts | ReloadQuestions) -> None:
        """Waits for each worker that can be reached. One that cannot finds the change by itself, within a second."""

        async def tell(address: str) -> None:
            with suppress(Unavailable, Overloaded, TimeoutError):
                async with asyncio.timeout(TELL_SECONDS):
                    while True:
                        try:
                            worker = await self._workers.reach(address, self.store.tenant)
                            await worker.mutate(note.ANY_SESSION, note)
                            return
                        except NotOwner:
                            self._workers.forget(address)
                            await asyncio.sleep(RETRY_SECONDS)

        await asyncio.gather(*(tell(worker.address) for worker in await self.store.workers()))

    async def query(self, session_id: str, query: Query, on_text: OnText | None = None) -> Answer:
        address = ""

        async def locate() -> str:
            nonlocal address
            return (address := await self._owner_of(session_id))

        def ask(owner: Owner, pass_on: OnText | None) -> Awaitable[Answer]:
            return owner.query(session_id, query, pass_on)

        try:
            answer = await self._streaming(locate, ask, on_text, query.timeout_ms)
        except Overloaded as error:
            self.shedder.refused(address, session_id, error)
            raise
        self.shedder.has_room(address)
        return answer

    async def chat(self, call: ChatCall, on_delta: OnDelta | None = None) -> ChatResult:
        """Sends a chat to the worker that has its cells, by its id or its first message. It has no lease."""
        chosen = ""

        async def locate() -> str:
            nonlocal chosen
            if call.session is not None:
                return await self._owner_of(call.session)
            live = await self._live_workers()
            if all(worker.address != chosen for worker in live):
                chosen = placement.by_hash(call.conversation_id or _opening_of(call.request), live).address
            return chosen

        def ask(owner: Owner, pass_on: OnDelta | None) -> Awaitable[ChatResult]:
            return owner.chat(call, pass_on)

        return await self._streaming(locate, ask, on_delta, call.request.headstart.timeout_ms)

    async def consult(self, call: Consultation) -> Queue:
        """Asks the worker that has read a question's stories, which its name decides."""

        async def locate() -> str:
            return placement.by_hash(call.name, await self._live_workers()).address

        return await self._with_worker(locate, lambda owner: owner.consult(call))

    async def _streaming(
        self,
        locate: Locate,
        ask: Callable[[Owner, Callable[[P], object] | None], Awaitable[T]],
        on_piece: Callable[[P], object] | None,
        timeout_ms: int,
    ) -> T:
        """Asks a worker within a time limit. Once a piece has gone out, no other worker may start again."""
        begun = False

        def pass_on(piece: P) -> None:
            nonlocal begun
            begun = True
            if on_piece:
                on_piece(piece)

        async def attempt(owner: Owner) -> T:
            if begun:
                raise Unavailable("the worker was lost in the middle of the answer: ask again")
            return await ask(owner, on_piece and pass_on)

        return await in_time(self._with_worker(locate, attempt), timeout_ms)

    async def _with_worker(self, locate: Locate, call: Callable[[Owner], Awaitable[T]]) -> T:
        while True:
            address = await locate()
            try:
                worker = await self._workers.reach(address, self.store.tenant)
                if isinstance(worker, RemoteWorker):
                    return await _unless_moved(call(worker), locate, address)
                return await call(worker)
            except NotOwner:
                self._workers.forget(address)
                await asyncio.sleep(RETRY_SECONDS)

    async def _owner_of(self, session_id: str, *, fed: bool = False) -> str:
        """Gives the owner's address. With no owner, that of the worker that feeds it, or else that should have it."""
        # If the lease has been lost unawares, the store refuses the feed's commit, and the next try looks it up.
        if fed and self._local and self._local.host and self._local.host.holds(self.store.tenant, session_id):
            return self._local.address
        if lease := await self.store.lease(session_id):
            return lease.owner
        live = await self._live_workers()
        if fed and self._local and any(worker.address == self._local.address for worker in live):
            return self._local.address
        checkpoint = (await self.store.snapshot(session_id)).checkpoint_or_blank
        return placement.place(self.store.tenant, checkpoint, live).address

    async def _live_workers(self) -> list[WorkerInfo]:
        """Lists at least one worker. Our own may be missing from a store that was just flushed."""
        if live := await self.store.workers():
            return live
        if not self._local:
            raise no_worker()
        self._local.loaded()
        return [WorkerInfo(address=self._local.address, kafka=False)]


def _opening_of(request: ChatRequest) -> str:
    return next((message.content or "" for message in request.messages if message.role == "user"), "")[:4096]


async def _unless_moved(call: Awaitable[T], locate: Locate, address: str) -> T:
    """Awaits a remote call while the store still names that worker. A paused one never replies or hangs up."""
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
        abandon(calling)
