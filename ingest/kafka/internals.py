"""Reaches into aiokafka where it has no public way to do what we need.

pyproject.toml pins its release series, and tests/ingest/kafka/test_internals.py fails if any of these has moved.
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


def assignment_number(consumer: AIOKafkaConsumer) -> int:
    """Gives the group's generation, which all its members share until the next rebalance."""
    return int(consumer._coordinator.generation)


def stay_in_group(consumer: AIOKafkaConsumer) -> None:
    """Counts as a call for messages. A member that makes none for too long leaves its group."""
    with consumer._subscription.fetch_context():
        pass


def set_fetch_wait(consumer: AIOKafkaConsumer, milliseconds: int) -> None:
    """Sets how long a broker may hold a request for idle partitions. Until it replies, its others are not fetched."""
    consumer._fetcher._fetch_max_wait_ms = milliseconds
