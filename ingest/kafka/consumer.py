"""Consumes the subscribed topics.

A poll is committed in this order, and a crash between any two steps repeats work, but no record is lost or doubled:
1. each session's records, in one atomic step with their offsets;
2. the dead letters, of which a crash can leave two copies;
3. each partition's resume offset, with its counts, in the store, from which consumers resume;
4. Kafka's own offsets, which serve only to monitor lag.
"""

import asyncio
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError

from headstart.infra.kafka.broker import Broker
from headstart.infra.kafka.subscription_warnings import SubscriptionWarnings
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.process import metrics
from headstart.infra.tasks.background import in_background, repeat
from headstart.ingest.kafka.dead_letters import DeadLetters, report
from headstart.ingest.kafka.dispatch import Dispatcher
from headstart.ingest.kafka.fetching import fetch, new_consumer
from headstart.ingest.kafka.internals import close_consumer
from headstart.ingest.kafka.partition_reports import PartitionReports
from headstart.ingest.kafka.poll import Poll, empty_feed, source_of
from headstart.ingest.kafka.poll_writer import PollWriter
from headstart.ingest.kafka.registry.pauses import Pauses
from headstart.ingest.kafka.resume_offsets import Ledger, ResumeOffsets
from headstart.ingest.kafka.topic_watch import TopicWatch
from headstart.ingest.kafka.topics import Topics
from headstart.schemas.errors import Unavailable
from headstart.schemas.mutations import Owner
from headstart.schemas.subscriptions import ResumeOffset, StoredSubscription

log = logging.getLogger(__name__)

# A consumer with fewer left to read is not behind. The marks of transactions alone can make a few.
MESSAGES_BEHIND = 100
LAG_CHECK_SECONDS = 1
SILENCE_CHECK_SECONDS = 10
# The least that a broker allows by default. It is how long a dead worker's partitions go unread.
SESSION_TIMEOUT_MS, HEARTBEAT_MS = 6000, 1000
# Longer than a commit may wait for its session's owner. It never waits for the model.
POLL_INTERVAL_MS = 30_000
# How long a rebalance waits for the polls that are being committed.
REVOKE_SECONDS = 2
# How soon a topic that is created after its subscription is noticed.
METADATA_AGE_MS = 3000


@dataclass
class _Gathered:
    """A poll, and what to store for its partitions once it is committed."""

    poll: Poll = field(default_factory=Poll)
    resume_offsets: dict[TopicPartition, ResumeOffset] = field(default_factory=dict)
    ledgers: dict[TopicPartition, Ledger] = field(default_factory=dict)


class Consumer(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        broker: Broker,
        stored: StoredSubscription,
        subscriptions: Subscriptions,
        owner: Owner,
        dead_letters: DeadLetters | None,
        name: str,
        max_future_seconds: float,
    ) -> None:
        """The group sorts its members by `name`, so the same members always get the same partitions."""
        self._broker, self._stored, self._subscriptions, self._owner = broker, stored, subscriptions, owner
        self._subscription, self._name = stored.subscription, name
        self._dispatcher, self._dead_letters = Dispatcher(self._subscription, max_future_seconds), dead_letters
        self._misplaced: Exception | None = None
        self._committing = asyncio.Lock()
        self._writer = PollWriter(stored, subscriptions, owner)
        warnings = SubscriptionWarnings(subscriptions.store, stored)
        self._watch, self._reports = TopicWatch(broker, self._subscription, warnings), PartitionReports(warnings)
        self._pauses = Pauses(broker)
        self.partitions: set[str] = set()
        """The assigned partitions, each as subscription/topic:partition."""
        self.lag = 0

    @property
    def paused(self) -> int:
        """How many partitions wait for a schema registry that has failed."""
        return len(self._pauses.reasons)

    async def run(self) -> None:
        """Ends at any failure. The next run resumes from the resume offsets, so no poll is ever passed over."""
        self._misplaced, self._lag_checked_at = None, 0.0
        self._ends: dict[TopicPartition, int] = {}
        self._gathered, self._consumer = _Gathered(), self._new_consumer()
        self._writer = PollWriter(self._stored, self._subscriptions, self._owner)
        try:
            async with Topics(self._broker) as topics:
                self._offsets = ResumeOffsets(self._stored, self._subscriptions, self._consumer, topics)
                inspect = partial(self._watch.inspect, topics)
                await inspect()
                self._subscribe()
                await self._consumer.start()
                async with in_background(repeat("looking at topics", inspect, SILENCE_CHECK_SECONDS)):
                    while True:
                        await self._poll()
        except KafkaError as error:
            raise await self._watch.reported(error) from error
        finally:
            self.partitions = set()
            try:
                await self._pauses.clear()
                await self._writer.close()
            finally:
                await close_consumer(self._consumer)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """A poll that outlasts the wait may still finish: sessions skip what the next owner repeats, as duplicates.

        Sessions stay, with their cells, until another worker says that it has their partition.
        """
        self._offsets.placed.clear()
        # None of it is committed, and each partition starts again from its stored offset.
        self._gathered = _Gathered()
        self.partitions = set()
        await self._pauses.clear()
        await self.settle(REVOKE_SECONDS)

    async def settle(self, seconds: float) -> None:
        """Waits for the polls that are being committed. One that is cut short is read again, as duplicates."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), self._committing:
                await self._writer.drained()

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self.partitions = {f"{self._subscription.name}/{source_of(partition)}" for partition in assigned}
        self._reports.forget_written()
        try:
            if assigned:
                await self._offsets.place(assigned)
            if len(self._offsets.placed) < len(assigned):
                raise Unavailable("a topic was deleted")
        except Exception as error:
            # aiokafka would only log it, and go on from Kafka's offsets.
            self._misplaced = error

    def _new_consumer(self) -> AIOKafkaConsumer:
        store = self._subscriptions.store
        group = "headstart" if store is store.root else f"headstart@{store.tenant}"
        return new_consumer(
            self._broker,
            client_id=f"headstart-{quote(self._name, safe='')}",
            group_id=f"{group}.{quote(self._subscription.name, safe='')}",
            session_timeout_ms=SESSION_TIMEOUT_MS,
            heartbeat_interval_ms=HEARTBEAT_MS,
            max_poll_interval_ms=POLL_INTERVAL_MS,
            metadata_max_age_ms=METADATA_AGE_MS,
        )

    def _subscribe(self) -> None:
        """Given a name, aiokafka reads no topic until that one exists. Given a pattern, it reads those that do."""
        if self._subscription.pattern or self._watch.waits_for_a_topic:
            self._consumer.subscribe(pattern=self._subscription.read_topics, listener=self)
        else:
            self._consumer.subscribe(self._subscription.topics, listener=self)

    async def _poll(self) -> None:
        """A session is committed once a poll. So while the consumer is behind, a poll takes in several fetches."""
        while await self._gather() and self._gathered.poll.is_thin() and self._unread() >= MESSAGES_BEHIND:
            pass
        gathered, self._gathered = self._gathered, _Gathered()
        if gathered.poll.messages:
            async with self._committing:
                await self._commit(gathered)
        await self._check_lag()

    async def _gather(self) -> bool:
        """Adds one fetch to the poll, and says whether it brought anything."""
        fetched = await fetch(self._consumer)
        if self._misplaced:
            raise self._misplaced
        self._writer.check()
        # aiokafka starts to fetch before we have said from where. The seek brings those records again.
        fetched = {partition: fetched[partition] for partition in fetched.keys() & self._offsets.placed}
        fetched, decoders = self._pauses.admit(self._consumer, fetched)
        gathered, spans = self._gathered, {key: (each[0].offset, each[-1].offset) for key, each in fetched.items()}
        gathered.ledgers |= {partition: self._offsets.ledgers[partition] for partition in fetched}
        gathered.resume_offsets |= await self._offsets.take(spans)
        await self._dispatcher.sort([message for each in fetched.values() for message in each], gathered.poll, decoders)
        return bool(fetched)

    def _unread(self) -> int:
        """Counts by the partitions' ends as their last fetches gave them, so it costs no request."""
        placed, assigned = self._offsets.placed, self._consumer.assignment() - self._consumer.paused()
        ends = {partition: self._consumer.last_stable_offset(partition) or 0 for partition in placed.keys() & assigned}
        return sum(max(0, end - placed[partition].offset) for partition, end in ends.items())

    async def _check_lag(self) -> None:
        """With no backlog, all that was read is committed. A busy partition's end moves on, so it is noted first."""
        if time.monotonic() - self._lag_checked_at < LAG_CHECK_SECONDS:
            return
        self._lag_checked_at, assigned = time.monotonic(), set(self._offsets.placed)
        await self._reports.write(map(source_of, assigned), self._pauses.reasons)
        # A rebalance can take a partition away at any await, and the next check will do.
        with suppress(IllegalStateError):
            if unknown := [partition for partition in assigned if partition not in self._ends]:
                self._ends |= await self._consumer.end_offsets(unknown)
            reached = [each for each in assigned if await self._consumer.position(each) >= self._ends[each]]
            if waiting := self._writer.waiting_messages:
                reached = []
            await self._subscriptions.offsets.mark_zero_lag(self._stored, map(source_of, reached))
            self._ends = {partition: self._ends[partition] for partition in assigned.difference(reached)}
            lags = [(self._consumer.highwater(each) or 0) - await self._consumer.position(each) for each in assigned]
            self.lag = waiting + sum(max(0, lag) for lag in lags)

    async def _commit(self, gathered: _Gathered) -> None:
        logs = {source_of(partition): resume.log for partition, resume in gathered.resume_offsets.items()}
        empty = empty_feed(self._stored, self._offsets.generation).model_copy(update={"logs": logs})
        self._reports.note(gathered.poll)
        await self._writer.write(gathered.poll, empty, partial(self._finish, gathered))

    async def _finish(self, gathered: _Gathered) -> None:
        poll, resume_offsets, ledgers = gathered.poll, gathered.resume_offsets, gathered.ledgers
        await report(poll, self._dead_letters)
        self._account_for(poll)
        counted = {
            source_of(partition): ledgers[partition].entered(resume, poll.counts[source_of(partition)])
            for partition, resume in resume_offsets.items()
        }
        await self._subscriptions.offsets.write(self._stored, counted)
        # It fails if the partition has just moved, and nothing depends on it.
        with suppress(KafkaError, IllegalStateError):
            await self._consumer.commit({partition: resume.offset for partition, resume in resume_offsets.items()})

    def _account_for(self, poll: Poll) -> None:
        """The workers have counted the records that reached a session."""
        for outcome in ("filtered", "dead_lettered"):
            count = sum(counts[outcome] for counts in poll.counts.values())
            metrics.RECORDS.labels(outcome).inc(count)
            metrics.RECORDS_READ.inc(count)
        if unaccounted := poll.unaccounted():
            metrics.UNACCOUNTED.inc(unaccounted)
            log.error("subscription %r cannot account for %d records", self._subscription.name, unaccounted)
