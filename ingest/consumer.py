"""Consumes the subscribed topics.

A poll is committed in this order, and a crash between any two steps repeats work but loses and doubles nothing:
1. each session's records, in one atomic step with their offsets;
2. each partition's floor, in the store, from which consumers resume;
3. Kafka's own offsets, which serve only to monitor lag.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from urllib.parse import quote

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError

from headstart.infra import metrics
from headstart.infra.repeating import in_background, repeat
from headstart.infra.subscriptions import Subscriptions
from headstart.ingest.decoding import decode
from headstart.schemas.errors import Unavailable
from headstart.schemas.mutations import Feed, Owner
from headstart.schemas.records import Bar, Delivery
from headstart.schemas.sessions import Template
from headstart.schemas.subscriptions import StoredSubscription

log = logging.getLogger(__name__)

POLL_MS = 500
# A session is committed once a poll, so large polls clear a backlog fastest. Requests get a turn meanwhile.
MESSAGES_PER_POLL, MESSAGES_AT_ONCE = 8000, 100
SILENCE_CHECK_SECONDS = 10
STOP_SECONDS = 5
SESSION_TIMEOUT_MS = 10_000
# How soon a topic that is created after its subscription is noticed.
METADATA_AGE_MS = 3000


class Consumer(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, kafka: str, stored: StoredSubscription, subscriptions: Subscriptions, owner: Owner) -> None:
        self._kafka, self._stored, self._subscriptions, self._owner = kafka, stored, subscriptions, owner
        self._subscription = subscription = stored.subscription
        self._template = Template(profile=subscription.profile, standing=subscription.standing)
        self._misplaced: Exception | None = None
        self._missing_topics: set[str] = set()

    async def run(self) -> None:
        """Ends at any failure. The next run resumes from the floors, so no poll is ever passed over."""
        self._misplaced = None
        self._consumer = AIOKafkaConsumer(
            bootstrap_servers=self._kafka,
            group_id=f"headstart.{quote(self._subscription.name, safe='')}",
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            session_timeout_ms=SESSION_TIMEOUT_MS,
            metadata_max_age_ms=METADATA_AGE_MS,
        )
        self._consumer.subscribe(self._subscription.topics, listener=self)
        try:
            await self._consumer.start()
            async with in_background(repeat("looking for topics", self._explain_silence, SILENCE_CHECK_SECONDS)):
                while True:
                    polled = await self._consumer.getmany(timeout_ms=POLL_MS, max_records=MESSAGES_PER_POLL)
                    if self._misplaced:
                        raise self._misplaced
                    if polled:
                        await self._commit(polled)
        except KafkaError as error:
            raise self._unavailable(error) from error
        finally:
            await _close(self._consumer)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """A poll that is still being committed may finish: sessions skip what the next owner repeats."""

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        try:
            floors = await self._subscriptions.floors(self._stored)
            for partition, end in (await self._consumer.end_offsets(list(assigned))).items():
                if (floor := floors.get(_source(partition))) is None:
                    await self._consumer.seek_to_beginning(partition)
                    continue
                if floor > end:
                    log.error(
                        "%s ends at offset %d, below the %d already read: if the topic was made anew, sessions will "
                        "skip its records as seen, so use another topic name",
                        *(_source(partition), end, floor),
                    )
                self._consumer.seek(partition, floor)
        except Exception as error:
            # aiokafka would only log it, and go on from Kafka's offsets.
            self._misplaced = error

    async def _explain_silence(self) -> None:
        """A poll is just as empty when the broker is gone, or a topic is misspelt. aiokafka waits for both."""
        try:
            missing = set(self._subscription.topics) - await self._consumer.topics()
        except KafkaError as error:
            raise self._unavailable(error) from error
        for topic in missing - self._missing_topics:
            log.warning("subscription %r is waiting for the topic %r to exist", self._subscription.name, topic)
        self._missing_topics = missing

    def _unavailable(self, error: KafkaError) -> Unavailable:
        return Unavailable(f"Kafka at {self._kafka} is unavailable: {error}")

    async def _commit(self, polled: dict[TopicPartition, list[ConsumerRecord]]) -> None:
        feeds = await self._feeds(message for messages in polled.values() for message in messages)
        commits = (self._owner.mutate(session_id, feed) for session_id, feed in feeds.items())
        for result in await asyncio.gather(*commits, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
        floors = {partition: messages[-1].offset + 1 for partition, messages in polled.items()}
        await self._subscriptions.set_floors(self._stored, {_source(key): floor for key, floor in floors.items()})
        # It fails if the partition has just moved, and nothing depends on it.
        with suppress(KafkaError, IllegalStateError):
            await self._consumer.commit(floors)

    async def _feeds(self, messages: Iterable[ConsumerRecord]) -> dict[str, Feed]:
        deliveries: dict[str, list[Delivery]] = defaultdict(list)
        for count, message in enumerate(messages, 1):
            if count % MESSAGES_AT_ONCE == 0:
                await asyncio.sleep(0)
            for session_id, bars in self._bars_by_session(message).items():
                delivery = Delivery(topic=message.topic, partition=message.partition, offset=message.offset, bars=bars)
                deliveries[session_id].append(delivery)
        return {
            session_id: Feed(subscription=self._subscription.name, template=self._template, deliveries=its_own)
            for session_id, its_own in deliveries.items()
        }

    def _bars_by_session(self, message: ConsumerRecord) -> dict[str, list[Bar]]:
        if message.value is None:
            return {}  # a tombstone
        decoded, problems = decode(message.key, message.value)
        wanted = self._subscription.symbols
        bars = defaultdict(list)
        for symbol, bar in decoded:
            try:
                if wanted is None or symbol in wanted:
                    session_id = self._subscription.session_for(symbol)
                    bars[session_id].append(bar)
            except ValueError as error:
                problems.append(f"session_id: {error}")
        if problems:
            metrics.BAD_MESSAGES.inc()
            where = f"{_source(message)} at offset {message.offset}"
            log.warning("skipped %d bad record(s) in %s: %s", len(problems), where, problems[0])
        return bars


async def _close(consumer: AIOKafkaConsumer) -> None:
    """With the broker gone, `stop` can wait long, or fail with its fetches' cancellation and leave the client open."""
    stopping = asyncio.ensure_future(consumer.stop())
    try:
        await asyncio.wait([stopping], timeout=STOP_SECONDS)
    finally:
        stopping.cancel()
        await consumer._client.close()


def _source(place: TopicPartition | ConsumerRecord) -> str:
    return f"{place.topic}:{place.partition}"
