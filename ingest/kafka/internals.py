"""Reaches into aiokafka in two places, since it has no public way to give up on a broker that is gone.

pyproject.toml pins its release series, and tests/ingest/kafka/test_internals.py fails if either has moved.
"""

import asyncio
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaError

STOP_SECONDS = 5


async def close_consumer(consumer: AIOKafkaConsumer) -> None:
    """With the broker gone, `stop` can wait long, or fail with its fetches' cancellation and leave the client open."""
    stopping = asyncio.ensure_future(consumer.stop())
    try:
        await asyncio.wait([stopping], timeout=STOP_SECONDS)
    finally:
        stopping.cancel()
        await consumer._client.close()


async def close_producer(producer: AIOKafkaProducer) -> None:
    """`stop` first waits for what is unsent, for ever if the broker is gone. No caller was told that it was sent."""
    with suppress(KafkaError, asyncio.CancelledError):
        await producer._sender.close()
    await producer.stop()
