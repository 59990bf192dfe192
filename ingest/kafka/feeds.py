"""Keeps a consumer, and any output, running for each subscription in the store."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

from headstart.infra.kafka.broker import Broker
from headstart.infra.kafka.subscription_tables import table_of
from headstart.infra.kafka.subscription_warnings import SubscriptionWarnings
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.tasks.background import in_background, repeat, stop
from headstart.ingest.kafka.consumer import Consumer
from headstart.ingest.kafka.output import OutputTopic
from headstart.ingest.kafka.poll import empty_feed
from headstart.ingest.kafka.poll_writer import send_to_all
from headstart.ingest.kafka.rebuild import Rebuilder
from headstart.schemas.events import SessionEvent
from headstart.schemas.mutations import Owner
from headstart.schemas.sessions import MAX_STANDING
from headstart.schemas.subscriptions import StoredSubscription
from headstart.sessions.state.checkpoint import Checkpoint

RECONCILE_SECONDS = 0.5
RETRY_SECONDS = 1
STRAGGLER_SECONDS = 3
# How long a change waits for the poll that is being committed. A session whose commit is cancelled loses its cells.
SETTLE_SECONDS = 10


@dataclass(frozen=True)
class _Running:
    stored: StoredSubscription
    consumer: Consumer
    output: OutputTopic | None
    tasks: list[asyncio.Task[None]]


class Feeds:
    def __init__(
        self, broker: Broker, subscriptions: Subscriptions, owner: Owner, name: str, max_future_seconds: float
    ) -> None:
        self._broker = broker
        self._subscriptions = subscriptions
        self._owner = owner
        self._name = name
        self._max_future_seconds = max_future_seconds
        self._rebuilder = Rebuilder(broker, subscriptions, owner, name, max_future_seconds)
        self._running: dict[str, _Running] = {}

    @property
    def consumers(self) -> list[Consumer]:
        return [running.consumer for running in self._running.values()]

    def output_of(self, name: str) -> Callable[[SessionEvent], None] | None:
        running = self._running.get(name)
        return running.output.offer if running and running.output else None

    def symbol_of(self, state: Checkpoint) -> str:
        """A session's id is its symbol, unless a subscription made it from a template."""
        feeding = filter(None, map(self._running.get, state.templates))
        return next(filter(None, (each.stored.subscription.symbol_of(state.id) for each in feeding)), state.id)

    @asynccontextmanager
    async def running(self, consuming: asyncio.Event) -> AsyncIterator[Self]:
        """Outputs are there from the start, for the first answers. Nothing is read until `consuming` is set."""
        self._consuming = consuming
        try:
            await self._reconcile()
            async with in_background(
                repeat("reading the subscriptions", self._reconcile, RECONCILE_SECONDS),
                repeat("rebuilding sessions", self._rebuild, RETRY_SECONDS),
            ):
                yield self
        finally:
            await stop(*(task for running in self._running.values() for task in running.tasks))

    async def _reconcile(self) -> None:
        await self._subscriptions.restore_lost()
        wanted = await self._subscriptions.all()
        for name in [name for name, running in self._running.items() if wanted.get(name) != running.stored]:
            deleted = name not in wanted or wanted[name].generation != self._running[name].stored.generation
            if not deleted:
                await self._running[name].consumer.settle(SETTLE_SECONDS)
            ended = self._running.pop(name)
            await stop(*ended.tasks)
            # Its consumer has gone on writing since the delete.
            if deleted:
                await self._subscriptions.drop_tables(ended.stored)
        for name in wanted.keys() - self._running.keys():
            self._running[name] = self._start(name, wanted[name])

    async def _rebuild(self) -> None:
        await self._consuming.wait()
        await self._rebuilder.take_requests()

    async def _update_sessions(self, stored: StoredSubscription) -> None:
        """Gives every session a changed profile and standing queries, so that none waits for its next record."""
        await self._consuming.wait()
        store = self._subscriptions.store
        name = stored.subscription.name
        defaults = stored.subscription.defaults
        if await store.row(table_of(stored, "followed"), "revision") != str(stored.revision):
            # The second round is for sessions that other workers made before they noticed the change.
            for pause in (0, STRAGGLER_SECONDS):
                await asyncio.sleep(pause)
                behind = await self._subscriptions.sessions_of(name, lambda state: state.templates[name] != defaults)
                await send_to_all(self._owner, behind, empty_feed(stored, store.generation))
            crowded = await self._subscriptions.sessions_of(
                name,
                lambda state: len(state.standing) >= MAX_STANDING and bool(defaults.standing.keys() - state.standing),
            )
            await SubscriptionWarnings(store, stored).report_crowded(crowded)
            await store.put(table_of(stored, "followed"), {"revision": str(stored.revision)})
        await asyncio.Event().wait()

    def _start(self, name: str, stored: StoredSubscription) -> _Running:
        consumer = Consumer(
            self._broker, stored, self._subscriptions, self._owner, self._name, self._max_future_seconds
        )

        async def consume() -> None:
            await self._consuming.wait()
            await consumer.run()

        loops: dict[str, Callable[[], Awaitable[None]]] = {
            f"consuming {name!r}": consume,
            f"writing the dead letters of {name!r}": consumer.forward_dead_letters,
            f"updating the sessions of {name!r}": partial(self._update_sessions, stored),
        }
        output = OutputTopic(self._broker, stored.subscription.output) if stored.subscription.output else None
        if output:
            loops[f"the output of {name!r}"] = output.run
        tasks = [asyncio.create_task(repeat(what, loop, RETRY_SECONDS)) for what, loop in loops.items()]
        return _Running(stored, consumer, output, tasks)
