"""Writes to a Kafka topic."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from headstart.schemas.errors import Unavailable

Send = Callable[[Iterable[tuple[str, str]]], Awaitable[None]]
"""Takes keys and values, and returns once they are acknowledged. One key's values stay in order."""


@asynccontextmanager
async def producer(kafka: str, topic: str) -> AsyncIterator[Send]:
    client = AIOKafkaProducer(bootstrap_servers=kafka, enable_idempotence=True)

    async def send(messages: Iterable[tuple[str, str]]) -> None:
        await asyncio.gather(*[await client.send(topic, value.encode(), key.encode()) for key, value in messages])

    try:
        await client.start()
        yield send
    except KafkaError as error:
        raise Unavailable(f"cannot write to topic {topic!r} on Kafka at {kafka}: {error}") from error
    finally:
        await client.stop()
