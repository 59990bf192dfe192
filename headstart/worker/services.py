"""What all of a worker's sessions share."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import TypeVar

from headstart.alerts.channels import OpenTopic
from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Pin, Priority
from headstart.infra.process import metrics
from headstart.infra.settings import ServerSettings
from headstart.infra.store.base import Store
from headstart.lessons.service.news import News
from headstart.schemas.answers import Answer
from headstart.schemas.errors import Overloaded
from headstart.schemas.queries import Question
from headstart.sessions.prompt.branches import Reading
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.worker.peers import Peers
from headstart.worker.precompute.batches import Batches
from headstart.worker.precompute.refresh_queue import RefreshQueue
from headstart.worker.precompute.watchers import Watchers
from headstart.worker.session import View

T = TypeVar("T")


@dataclass(frozen=True)
class Services:
    engine: Engine
    store: Store
    watchers: Watchers
    settings: ServerSettings
    peers: Peers
    refresh_queue: RefreshQueue
    news: News
    open_topic: OpenTopic | None = None
    symbol_of: Callable[[Checkpoint], str] = field(default=attrgetter("id"))
    asking: set[object] = field(default_factory=set)
    audit_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def submit(self, job: Job, *, to_draft_model: bool = False) -> Job:
        return (self.engine.submit_draft if to_draft_model else self.engine.submit)(self._of_tenant(job))

    @property
    def queue_is_full(self) -> bool:
        return len(self.asking) >= self.settings.max_queries

    @contextmanager
    def place_in_queue(self) -> Iterator[None]:
        """Holds a place in the tenant's queue while a request needs the engine, or raises `Overloaded`."""
        if self.queue_is_full:
            raise Overloaded(f"{len(self.asking)} queries are waiting for the model: try again, or use mode 'ready'")
        self.asking.add(place := object())
        try:
            with metrics.QUERIES.track_inprogress():
                yield
        finally:
            self.asking.remove(place)

    async def read(self, job: Job, *, to_draft_model: bool = False) -> list[Reading]:
        """Submits a job and waits for its readings. If the wait ends early, so does the job."""
        self.submit(job, to_draft_model=to_draft_model)
        try:
            return [await asyncio.wrap_future(reading) for reading in job.readings]
        finally:
            job.cancel()

    async def refresh(self, job: Job, count: int) -> list[Reading]:
        """Gives the job's first readings. The caller has checked that it fits."""
        return await self._batches.read(self._of_tenant(job), count) if job.branches else []

    async def compute(self, view: View, question: Question, priority: Priority, pin: Pin | None = None) -> Answer:
        """Gives one question's exact answer. Below a query's priority, it raises `Skipped` if cells are short."""
        (reading,) = await self.read(
            Job(view.trunk_for(question), [view.interpreter.branch(view.state, question)], priority, pin)
        )
        return view.interpreter.answer(view.state, question, reading, "standing")

    @cached_property
    def _batches(self) -> Batches:
        return Batches(self.engine)

    def _of_tenant(self, job: Job) -> Job:
        job.tenant = self.store.tenant
        job.namespace = f"{self.store.tenant}/{job.namespace}"
        return job


def on_this_loop(callback: Callable[[T], object]) -> Callable[[T], None]:
    """Wraps a callback so that the engine's thread can call it. A pass can outlast the loop at shutdown."""
    loop = asyncio.get_running_loop()

    def call(argument: T) -> None:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(callback, argument)

    return call
