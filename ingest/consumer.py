"""Consumes the subscribed topics.

A poll is committed in this order, and a crash between any two steps repeats work but loses and doubles nothing:
1. each session's records, in one atomic step with their offsets;
2. each partition's floor, in the store, from which consumers resume;
3. Kafka's own offsets, which serve only to monitor lag.
"""

import asyncio
import logging
import re
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError

from headstart.infra.broker import Broker
from headstart.infra.repeating import in_background, repeat
from headstart.infra.subscriptions import Subscriptions
from headstart.ingest.dead_letters import DeadLetters
from headstart.ingest.dispatch import Dispatcher, source_of
from headstart.schemas.errors import Unavailable
from headstart.schemas.mutations import Owner
from headstart.schemas.subscriptions import StoredSubscription, Subscription

log = logging.getLogger(__name__)

POLL_MS = 500
# A session is committed once a poll, so large polls clear a backlog fastest.
MESSAGES_PER_POLL = 8000
LAG_CHECK_SECONDS = 1
SILENCE_CHECK_SECONDS = 10
STOP_SECONDS = 5
SESSION_TIMEOUT_MS = 10_000
# How soon a topic that is created after its subscription is noticed.
METADATA_AGE_MS = 3000


class Consumer(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        broker: Broker,
        stored: StoredSubscription,
        subscriptions: Subscriptions,
        owner: Owner,
        dead_letters: DeadLetters | None,
    ) -> None:
        self._broker, self._stored, self._subscriptions, self._owner = broker, stored, subscriptions, owner
        self._subscription = subscription = stored.subscription
        self._dispatcher = Dispatcher(subscription, partial(subscriptions.sessions_of, subscription.name), dead_letters)
        self._misplaced: Exception | None = None
        self._missing_topics: set[str] = set()

    async def run(self) -> None:
        """Ends at any failure. The next run resumes from the floors, so no poll is ever passed over."""
        self._misplaced = None
        self._consumer = AIOKafkaConsumer(
            **self._broker.client_options(),
            group_id=f"headstart.{quote(self._subscription.name, safe='')}",
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            session_timeout_ms=SESSION_TIMEOUT_MS,
            metadata_max_age_ms=METADATA_AGE_MS,
        )
        if self._subscription.pattern:
            self._consumer.subscribe(pattern=_pattern_of(self._subscription), listener=self)
        else:
            self._consumer.subscribe(self._subscription.topics, listener=self)
        self._placed: set[TopicPartition] = set()
        self._ends: dict[TopicPartition, int] = {}
        self._lag_checked_at = 0.0
        try:
            await self._consumer.start()
            async with in_background(repeat("looking for topics", self._explain_silence, SILENCE_CHECK_SECONDS)):
                while True:
                    polled = await self._consumer.getmany(timeout_ms=POLL_MS, max_records=MESSAGES_PER_POLL)
                    if self._misplaced:
                        raise self._misplaced
                    # aiokafka starts to fetch before we have said from where. The seek brings those records again.
                    if polled := {partition: polled[partition] for partition in polled.keys() & self._placed}:
                        await self._commit(polled)
                    await self._check_lag()
        except KafkaError as error:
            raise self._unavailable(error) from error
        finally:
            await _close(self._consumer)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """A poll that is still being committed may finish: sessions skip what the next owner repeats."""
        self._placed.difference_update(revoked)

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        try:
            floors = await self._subscriptions.floors(self._stored)
            for partition, end in (await self._consumer.end_offsets(list(assigned))).items():
                if (floor := floors.get(source_of(partition))) is None:
                    floor = await self._first_floor(partition, end)
                elif floor > end:
                    log.error(
                        "%s ends at offset %d, below the %d already read: if the topic was made anew, sessions will "
                        "skip its records as seen, so use another topic name",
                        *(source_of(partition), end, floor),
                    )
                self._consumer.seek(partition, floor)
                self._placed.add(partition)
        except Exception as error:
            # aiokafka would only log it, and go on from Kafka's offsets.
            self._misplaced = error

    async def _first_floor(self, partition: TopicPartition, end: int) -> int:
        """`latest` goes by the time of subscribing, so that nothing sent since is missed."""
        if (start := self._subscription.start) == "earliest":
            return int((await self._consumer.beginning_offsets([partition]))[partition])
        since = self._stored.created if start == "latest" else start
        found = (await self._consumer.offsets_for_times({partition: max(0, int(since.timestamp() * 1000))}))[partition]
        floor = int(found.offset) if found else end
        await self._subscriptions.set_floors(self._stored, {source_of(partition): floor})
        return floor

    async def _check_lag(self) -> None:
        """Between polls, all that was read is committed. A busy partition's end moves on, so it is noted first."""
        if time.monotonic() - self._lag_checked_at < LAG_CHECK_SECONDS:
            return
        self._lag_checked_at, assigned = time.monotonic(), set(self._placed)
        # A rebalance can take a partition away at any await, and the next check will do.
        with suppress(IllegalStateError):
            if unknown := [partition for partition in assigned if partition not in self._ends]:
                self._ends |= await self._consumer.end_offsets(unknown)
            reached = [each for each in assigned if await self._consumer.position(each) >= self._ends[each]]
            await self._subscriptions.mark_zero_lag(self._stored, map(source_of, reached))
            self._ends = {partition: self._ends[partition] for partition in assigned.difference(reached)}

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
        return Unavailable(f"Kafka at {self._broker.address} is unavailable: {self._broker.unreachable(error)}")

    async def _commit(self, polled: dict[TopicPartition, list[ConsumerRecord]]) -> None:
        feeds = await self._dispatcher.feeds(message for messages in polled.values() for message in messages)
        commits = (self._owner.mutate(session_id, feed) for session_id, feed in feeds.items())
        for result in await asyncio.gather(*commits, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
        floors = {partition: messages[-1].offset + 1 for partition, messages in polled.items()}
        await self._subscriptions.set_floors(self._stored, {source_of(key): floor for key, floor in floors.items()})
        # It fails if the partition has just moved, and nothing depends on it.
        with suppress(KafkaError, IllegalStateError):
            await self._consumer.commit(floors)


async def _close(consumer: AIOKafkaConsumer) -> None:
    """With the broker gone, `stop` can wait long, or fail with its fetches' cancellation and leave the client open."""
    stopping = asyncio.ensure_future(consumer.stop())
    try:
        await asyncio.wait([stopping], timeout=STOP_SECONDS)
    finally:
        stopping.cancel()
        await consumer._client.close()


def _pattern_of(subscription: Subscription) -> str:
    """For its named topics too, and never for those that it writes."""
    wanted = "|".join([f"(?:{subscription.pattern})", *map(re.escape, subscription.topics)])
    return "".join(f"(?!{re.escape(topic)}$)" for topic in subscription.written_topics) + f"(?:{wanted})$"
