"""Writes to a Kafka topic."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from headstart.schemas.errors import Unavailable

ACKNOWLEDGE_SECONDS = 60

Send = Callable[[Iterable[tuple[str, str]]], Awaitable[None]]
"""Takes keys and values, and returns once they are acknowledged. One key's values stay in order."""


@asynccontextmanager
async def producer(kafka: str, topic: str) -> AsyncIterator[Send]:
    client = AIOKafkaProducer(bootstrap_servers=kafka, enable_idempotence=True)

    async def send(messages: Iterable[tuple[str, str]]) -> None:
        # An idempotent producer would retry for ever.
        async with asyncio.timeout(ACKNOWLEDGE_SECONDS):
            await asyncio.gather(*[await client.send(topic, value.encode(), key.encode()) for key, value in messages])

    try:
        await client.start()
        yield send
    except (KafkaError, TimeoutError) as error:
        reason = str(error) or f"no acknowledgement in {ACKNOWLEDGE_SECONDS} s"
        raise Unavailable(f"cannot write to topic {topic!r} on Kafka at {kafka}: {reason}") from error
    finally:
        # `stop` first waits for what is unsent, for ever if the broker is gone. No caller was told that it was sent.
        with suppress(KafkaError, asyncio.CancelledError):
            await client._sender.close()
        await client.stop()
