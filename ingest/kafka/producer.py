"""Writes to a Kafka topic."""

import asyncio
import random
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, UnknownTopicOrPartitionError
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.structs import RecordMetadata

from headstart.infra.kafka.broker import Broker
from headstart.ingest.kafka.internals import close_producer
from headstart.schemas.errors import Unavailable

ACKNOWLEDGE_SECONDS = 60


class KafkaMessage(NamedTuple):
    key: bytes | None
    value: bytes
    headers: list[tuple[str, bytes]] | None = None


Send = Callable[[Iterable[KafkaMessage]], Awaitable[list[RecordMetadata]]]
"""Returns once the messages are acknowledged, with their places. One key's messages stay in order."""


def _crc32(key: bytes | None, partitions: list[int], available: list[int]) -> int:
    """Places a key as librdkafka does by default. aiokafka's own way, murmur2, is that of Java's client."""
    return sorted(partitions)[zlib.crc32(key) % len(partitions)] if key else random.choice(available or partitions)


@asynccontextmanager
async def producer(broker: Broker, topic: str) -> AsyncIterator[Send]:
    partitioner = _crc32 if broker.partitioner == "crc32" else DefaultPartitioner()
    client = AIOKafkaProducer(**broker.client_options(), enable_idempotence=True, partitioner=partitioner)

    async def send(messages: Iterable[KafkaMessage]) -> list[RecordMetadata]:
        # An idempotent producer would retry for ever.
        async with asyncio.timeout(ACKNOWLEDGE_SECONDS):
            sent = [await client.send(topic, value, key, headers=headers) for key, value, headers in messages]
            return await asyncio.gather(*sent)

    try:
        await client.start()
        yield send
    except (KafkaError, TimeoutError) as error:
        reason = broker.unreachable(error) or f"no acknowledgement in {ACKNOWLEDGE_SECONDS} s"
        if isinstance(error, UnknownTopicOrPartitionError):
            reason = "it does not exist, and the broker did not create it"
        raise Unavailable(f"cannot write to topic {topic!r} on Kafka at {broker.address}: {reason}") from error
    finally:
        await close_producer(client)
