"""A Kafka topic as a source's destination. Its last messages say how far an earlier run had got."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

import orjson
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError, UnknownTopicOrPartitionError

from headstart.infra.kafka.broker import Broker
from headstart.ingest.connectors.base import Held, Page
from headstart.ingest.kafka.internals import close_consumer
from headstart.ingest.kafka.producer import ACKNOWLEDGE_SECONDS, KafkaMessage, Send, producer
from headstart.schemas.base import parse_time
from headstart.schemas.errors import Forbidden, Unavailable

# Of each partition. A symbol with no message among them has its history sent again, which sessions ignore.
TAIL_MESSAGES = 50_000


class Topic:
    def __init__(self, broker: Broker, topic: str) -> None:
        self._broker = broker
        self._topic = topic
        self._stack = AsyncExitStack()
        self._send: Send | None = None
        self._written: set[int] = set()

    async def prepare(self, symbols: Sequence[str]) -> dict[str, Held]:
        held, values = dict.fromkeys(symbols, Held()), await self._tail()
        for value in values:
            # Others may write to the topic too.
            with suppress(ValueError, LookupError, TypeError):
                record = orjson.loads(value)
                (bar, trade), seconds = held[record["symbol"]], parse_time(record["time"]).timestamp()
                newest = (
                    Held(max(bar or 0, seconds), trade) if "close" in record else Held(bar, max(trade or 0, seconds))
                )
                held[record["symbol"]] = newest
        self._written = set(map(hash, values))
        return held

    async def send(self, page: Page) -> None:
        """A topic has no way to mark daily bars as standing beside the others."""
        values = [] if page.daily else [record.model_dump_json(exclude_none=True).encode() for record in page.records]
        messages = [KafkaMessage(page.symbol.encode(), value) for value in values if hash(value) not in self._written]
        # A failure closes the producer, and the next page opens another.
        async with self._stack:
            send = self._send or await self._stack.enter_async_context(producer(self._broker, self._topic))
            self._send = None
            await send(messages)
            self._send = send
            self._stack = self._stack.pop_all()

    async def close(self) -> None:
        await self._stack.aclose()

    async def _tail(self) -> list[bytes]:
        consumer, values = AIOKafkaConsumer(self._topic, **self._broker.client_options()), list[bytes]()
        try:
            async with asyncio.timeout(ACKNOWLEDGE_SECONDS):
                await consumer.start()
                partitions = [TopicPartition(self._topic, each) for each in consumer.partitions_for_topic(self._topic)]
                starts, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
                for partition in partitions:
                    consumer.seek(partition, max(starts[partition], ends[partition] - TAIL_MESSAGES))
                while [each for each in partitions if await consumer.position(each) < ends[each]]:
                    for messages in (await consumer.getmany(timeout_ms=200)).values():
                        values += (message.value for message in messages)
        except TopicAuthorizationFailedError:
            raise Forbidden(f"topic {self._topic!r} must be readable too, to find where the last run stopped") from None
        except UnknownTopicOrPartitionError:
            raise Unavailable(f"topic {self._topic!r} does not exist, and the broker did not create it") from None
        except (KafkaError, TimeoutError) as error:
            reason = self._broker.unreachable(error) or "no reply"
            raise Unavailable(
                f"cannot read topic {self._topic!r} on Kafka at {self._broker.address}: {reason}"
            ) from None
        finally:
            await close_consumer(consumer)
        return values
