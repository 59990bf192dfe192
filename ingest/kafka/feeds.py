"""Keeps a consumer, and any output, running for each subscription in the store."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Self

from headstart.infra.background import in_background, repeat, stop
from headstart.infra.broker import Broker
from headstart.infra.subscriptions import Subscriptions
from headstart.ingest.kafka.consumer import Consumer
from headstart.ingest.kafka.dead_letters import DeadLetters
from headstart.ingest.kafka.output import OutputTopic
from headstart.schemas.events import SessionEvent
from headstart.schemas.mutations import Owner
from headstart.schemas.subscriptions import StoredSubscription

RECONCILE_SECONDS = 0.5
RETRY_SECONDS = 1


@dataclass(frozen=True)
class _Running:
    stored: StoredSubscription
    consumer: Consumer
    output: OutputTopic | None
    tasks: list[asyncio.Task[None]]


class Feeds:
    def __init__(self, broker: Broker, subscriptions: Subscriptions, owner: Owner, name: str) -> None:
        self._broker, self._subscriptions, self._owner, self._name = broker, subscriptions, owner, name
        self._running: dict[str, _Running] = {}

    @property
    def consumers(self) -> list[Consumer]:
        return [running.consumer for running in self._running.values()]

    def output_of(self, name: str) -> Callable[[SessionEvent], None] | None:
        running = self._running.get(name)
        return running.output.offer if running and running.output else None

    @asynccontextmanager
    async def running(self, consuming: asyncio.Event) -> AsyncIterator[Self]:
        """Outputs are there from the start, for the first answers. Nothing is read until `consuming` is set."""
        self._consuming = consuming
        try:
            await self._reconcile()
            async with in_background(repeat("reading the subscriptions", self._reconcile, RECONCILE_SECONDS)):
                yield self
        finally:
            await stop(*(task for running in self._running.values() for task in running.tasks))

    async def _reconcile(self) -> None:
        await self._subscriptions.restore_lost()
        wanted = await self._subscriptions.all()
        for name in [name for name, running in self._running.items() if wanted.get(name) != running.stored]:
            await stop(*self._running.pop(name).tasks)
        for name in wanted.keys() - self._running.keys():
            self._running[name] = self._start(name, wanted[name])

    def _start(self, name: str, stored: StoredSubscription) -> _Running:
        topic = stored.subscription.dead_letters
        dead_letters = DeadLetters(self._broker, topic) if topic else None
        consumer = Consumer(self._broker, stored, self._subscriptions, self._owner, dead_letters, self._name)

        async def consume() -> None:
            await self._consuming.wait()
            await consumer.run()

        loops = {f"consuming {name!r}": consume}
        output = OutputTopic(self._broker, stored.subscription.output) if stored.subscription.output else None
        if output:
            loops[f"the output of {name!r}"] = output.run
        if dead_letters:
            loops[f"the dead letters of {name!r}"] = dead_letters.run
        tasks = [asyncio.create_task(repeat(what, loop, RETRY_SECONDS)) for what, loop in loops.items()]
        return _Running(stored, consumer, output, tasks)
