"""Writes alerts to their topics."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from headstart.infra.kafka.broker import Broker
from headstart.ingest.kafka.producer import KafkaMessage, producer


@asynccontextmanager
async def open_topic(
    broker: Broker, topic: str
) -> AsyncIterator[Callable[[Sequence[tuple[str, str]]], Awaitable[object]]]:
    async with producer(broker, topic) as send:
        yield lambda pairs: send(KafkaMessage(key.encode(), value.encode()) for key, value in pairs)
