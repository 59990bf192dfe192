"""Keeps a consumer, and any output, running for each subscription in the store."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from headstart.infra.broker import Broker
from headstart.infra.repeating import in_background, repeat, stop
from headstart.infra.subscriptions import Subscriptions
from headstart.ingest.consumer import Consumer
from headstart.ingest.dead_letters import DeadLetters
from headstart.ingest.output import OutputTopic
from headstart.schemas.mutations import Owner
from headstart.schemas.subscriptions import StoredSubscription

RECONCILE_SECONDS = 0.5
RETRY_SECONDS = 1


@dataclass(frozen=True)
class _Running:
    stored: StoredSubscription
    output: OutputTopic | None
    tasks: list[asyncio.Task[None]]


class Feeds:
    def __init__(self, broker: Broker, subscriptions: Subscriptions, owner: Owner) -> None:
        self._broker, self._subscriptions, self._owner = broker, subscriptions, owner
        self._running: dict[str, _Running] = {}
        self.consuming = asyncio.Event()

    def output_of(self, name: str) -> OutputTopic | None:
        return running.output if (running := self._running.get(name)) else None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Outputs are there from the start, for the first answers. Nothing is read until `consuming` is set."""
        try:
            await self._reconcile()
            async with in_background(repeat("reading the subscriptions", self._reconcile, RECONCILE_SECONDS)):
                yield
        finally:
            await stop(*(task for running in self._running.values() for task in running.tasks))

    async def _reconcile(self) -> None:
        wanted = await self._subscriptions.all()
        for name in [name for name, running in self._running.items() if wanted.get(name) != running.stored]:
            await stop(*self._running.pop(name).tasks)
        for name in wanted.keys() - self._running.keys():
            self._running[name] = self._start(name, wanted[name])

    def _start(self, name: str, stored: StoredSubscription) -> _Running:
        topic = stored.subscription.dead_letters
        dead_letters = DeadLetters(self._broker, topic) if topic else None
        consumer = Consumer(self._broker, stored, self._subscriptions, self._owner, dead_letters)

        async def consume() -> None:
            await self.consuming.wait()
            await consumer.run()

        chores = {f"consuming {name!r}": consume}
        output = OutputTopic(self._broker, stored.subscription.output) if stored.subscription.output else None
        if output:
            chores[f"the output of {name!r}"] = output.run
        if dead_letters:
            chores[f"the dead letters of {name!r}"] = dead_letters.run
        tasks = [asyncio.create_task(repeat(what, chore, RETRY_SECONDS)) for what, chore in chores.items()]
        return _Running(stored, output, tasks)
