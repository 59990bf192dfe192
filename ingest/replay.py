"""Sends recorded bars on as a feed would: flat out, or paced by their own times."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from itertools import groupby
from typing import Protocol

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from headstart.schemas.errors import Unavailable
from headstart.schemas.records import Bar

BATCH = 500


class Sink(Protocol):
    async def __call__(self, bars: Sequence[Bar]) -> None:
        """Returns once the bars are acknowledged."""


async def paced(bars: Sequence[Bar], speed: float | None) -> AsyncIterator[Sequence[Bar]]:
    """Batches of bars, each when it is due at `speed` times real time. With no speed, at once."""
    started = time.monotonic()
    for batch in _batches(bars, by_time=speed is not None):
        if speed is not None:
            due = (batch[0].time - bars[0].time).total_seconds() / speed
            await asyncio.sleep(started + due - time.monotonic())
        yield batch


def _batches(bars: Sequence[Bar], by_time: bool) -> Iterator[Sequence[Bar]]:
    for _, group in groupby(bars, key=lambda bar: by_time and bar.time):
        together = list(group)
        yield from (together[start : start + BATCH] for start in range(0, len(together), BATCH))


@asynccontextmanager
async def kafka_sink(kafka: str, topic: str) -> AsyncIterator[Sink]:
    """Keyed by symbol, which keeps each symbol's bars in order on one partition."""
    producer = AIOKafkaProducer(bootstrap_servers=kafka, enable_idempotence=True)

    async def send(bars: Sequence[Bar]) -> None:
        acknowledgements = [
            await producer.send(
                topic, bar.model_dump_json(exclude_none=True).encode(), str(bar.symbol).encode()
            )
            for bar in bars
        ]
        await asyncio.gather(*acknowledgements)

    try:
        await producer.start()
        yield send
    except KafkaError as error:
        raise Unavailable(f"cannot write to topic {topic!r} on Kafka at {kafka}: {error}") from error
    finally:
        await producer.stop()
