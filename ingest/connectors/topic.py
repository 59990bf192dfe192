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
from headstart.schemas.records import Bar, Notice
from headstart.schemas.sources import LiveSource

# Of each partition. A symbol with no message among them has its history sent again, which sessions ignore.
TAIL_MESSAGES = 50_000


class Topic:
    def __init__(self, broker: Broker, topic: str, source: LiveSource) -> None:
        self._broker = broker
        self._topic = topic
        self._source = source
        self._stack = AsyncExitStack()
        self._send: Send | None = None
        self._written: set[int] = set()

    async def prepare(self, symbols: Sequence[str]) -> dict[str, Held]:
        held, values = dict.fromkeys(symbols, Held()), await self._tail()
        for value in values:
            # Others may write to the topic too.
            with suppress(ValueError, LookupError, TypeError):
                record = orjson.loads(value)
                at, seconds = held[record["symbol"]], parse_time(record["time"]).timestamp()
                if "price" in record:
                    held[record["symbol"]] = at._replace(trade=max(at.trade or 0, seconds))
                elif record["interval"] == self._source.interval and seconds >= (at.bar or 0):
                    held[record["symbol"]] = at._replace(bar=seconds, close=float(record["close"]))
        self._written = set(map(hash, values))
        return held

    async def send(self, page: Page) -> None:
        """Writes what the topic lacks. Each message gives the calendar, since a subscription may start anywhere."""
        source, messages = self._source, list[KafkaMessage]()
        for record in page.records:
            stated = {"interval": "1d" if page.daily else source.interval} if isinstance(record, Bar) else {}
            value = record.model_copy(update=stated).model_dump_json(exclude_none=True).encode()
            if hash(value) not in self._written:
                split = None if messages else page.split
                notice = Notice(calendar=source.calendar, interval_s=source.interval_s, split=split)
                headers = [(Notice.HEADER, notice.model_dump_json(exclude_none=True).encode())]
                messages.append(KafkaMessage(page.symbol.encode(), value, headers if source.calendar else None))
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
