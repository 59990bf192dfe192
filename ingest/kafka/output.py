"""Writes events to Kafka: a subscription's to its output topic, and firings to their alerts' topics."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from headstart.infra.kafka.broker import Broker
from headstart.ingest.kafka.producer import KafkaMessage, producer
from headstart.schemas.events import SessionEvent
from headstart.schemas.subscriptions import Output
from headstart.sessions.answers.event_filter import EventFilter

EVENTS_QUEUED = 10_000


class OutputTopic:
    """The engine never waits for Kafka. Past the queue's length old events are dropped, and `skipped` says so."""

    def __init__(self, broker: Broker, output: Output) -> None:
        self._broker, self._topic = broker, output.topic
        self._filter = EventFilter(changes_only=output.changes)
        self._queued: deque[SessionEvent] = deque(maxlen=EVENTS_QUEUED)
        self._unsent: list[KafkaMessage] = []
        self._arrived = asyncio.Event()

    def offer(self, event: SessionEvent) -> None:
        self._queued.append(event)
        self._arrived.set()

    async def run(self) -> None:
        """Ends at any failure. The next run starts with the batch that was not acknowledged."""
        async with producer(self._broker, self._topic) as send:
            while True:
                await send(self._unsent)
                self._unsent = []
                await self._arrived.wait()
                self._arrived.clear()
                while self._queued:
                    if event := self._filter.see(self._queued.popleft()):
                        self._unsent.append(KafkaMessage(event.session.encode(), event.model_dump_json().encode()))


@asynccontextmanager
async def open_topic(
    broker: Broker, topic: str
) -> AsyncIterator[Callable[[Sequence[tuple[str, str]]], Awaitable[object]]]:
    async with producer(broker, topic) as send:
        yield lambda pairs: send(KafkaMessage(key.encode(), value.encode()) for key, value in pairs)
