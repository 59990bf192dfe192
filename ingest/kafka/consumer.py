"""Consumes the subscribed topics.

Messages are read into a merge, which gives them up by event time. What it gives up at once is a poll.
A poll is committed in this order, and a crash between any two steps repeats work, but no record is lost or doubled:
1. each session's records, in one atomic step with their offsets;
2. the dead letters, in the store, of which a crash can leave two copies;
3. each partition's resume offset, with its counts, in the store, from which consumers resume;
4. Kafka's own offsets, which serve only to monitor lag.
"""

import asyncio
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError

from headstart.infra.kafka.broker import Broker
from headstart.infra.kafka.subscription_tables import SubscriptionFronts
from headstart.infra.kafka.subscription_warnings import SubscriptionWarnings
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.process import metrics
from headstart.infra.tasks.background import in_background, repeat
from headstart.ingest.kafka.dead_letters import DeadLetters
from headstart.ingest.kafka.decoded import source_of
from headstart.ingest.kafka.dispatch import Dispatcher
from headstart.ingest.kafka.fetching import new_consumer
from headstart.ingest.kafka.internals import assignment_number, close_consumer, stay_in_group
from headstart.ingest.kafka.merge import Lane, Merge
from headstart.ingest.kafka.other_workers import OtherWorkers
from headstart.ingest.kafka.partition_reports import PartitionReports
from headstart.ingest.kafka.poll import Poll, empty_feed
from headstart.ingest.kafka.poll_writer import PollWriter
from headstart.ingest.kafka.reading import Assignment, Reading
from headstart.ingest.kafka.registry.pauses import Pauses
from headstart.ingest.kafka.resume_offsets import Ledger, ResumeOffsets
from headstart.ingest.kafka.topic_watch import TopicWatch
from headstart.ingest.kafka.topics import Topics
from headstart.schemas.errors import Unavailable
from headstart.schemas.mutations import Owner
from headstart.schemas.subscriptions import StoredSubscription

log = logging.getLogger(__name__)

LAG_CHECK_SECONDS = 1
SILENCE_CHECK_SECONDS = 10
# The least that a broker allows by default. It is how long a dead worker's partitions go unread.
SESSION_TIMEOUT_MS, HEARTBEAT_MS = 6000, 1000
# Longer than a commit may wait for its session's owner. Each reply starts it again.
POLL_INTERVAL_MS = 30_000
# How long a rebalance waits for the polls that are being committed.
REVOKE_SECONDS = 2
# How soon a topic that is created after its subscription is noticed.
METADATA_AGE_MS = 3000


class Consumer(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        broker: Broker,
        stored: StoredSubscription,
        subscriptions: Subscriptions,
        owner: Owner,
        name: str,
        max_future_seconds: float,
    ) -> None:
        """The group sorts its members by `name`, so the same members always get the same partitions."""
        self._broker = broker
        self._stored = stored
        self._subscriptions = subscriptions
        self._owner = owner
        self._subscription, self._name = stored.subscription, name
        self._dispatcher = Dispatcher(self._subscription, max_future_seconds)
        self._dead_letters = DeadLetters(broker, subscriptions.store, stored)
        self._reading: Reading | None = None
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
        self._consumer = self._new_consumer()
        lookout = new_consumer(self._broker)
        self._still_working = partial(stay_in_group, self._consumer)
        self._writer = PollWriter(self._stored, self._subscriptions, self._owner, self._still_working)
        try:
            async with Topics(self._broker) as topics:
                self._offsets = ResumeOffsets(self._stored, self._subscriptions, self._consumer, topics)
                reading = Reading(self._consumer, lookout, self._offsets, self._pauses, self._dispatcher, self._check)
                self._reading = reading
                inspect = partial(self._watch.inspect, topics)
                await inspect()
                self._subscribe()
                await lookout.start()
                await self._consumer.start()
                async with in_background(repeat("looking at topics", inspect, SILENCE_CHECK_SECONDS)):
                    while True:
                        await self._poll(reading)
        except KafkaError as error:
            raise await self._watch.reported(error) from error
        finally:
            self.partitions = set()
            self._reading = None
            try:
                await self._pauses.clear()
                await self._writer.close()
            finally:
                await asyncio.gather(close_consumer(self._consumer), close_consumer(lookout))

    async def forward_dead_letters(self) -> None:
        def has_the_first() -> bool:
            return bool(self._reading and self._reading.assignment and self._reading.assignment.has_the_first)

        await self._dead_letters.forward(has_the_first)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """A poll that outlasts the wait may still finish: sessions skip what the next owner repeats, as duplicates.

        Sessions stay, with their cells, until another worker says that it has their partition.
        """
        self._offsets.placed.clear()
        # None of it is committed, and each partition starts again from its stored offset.
        if self._reading:
            self._reading.assignment = None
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
            if self._reading:
                self._reading.assignment = self._assignment_of(assigned)
        except Exception as error:
            # aiokafka would only log it, and go on from Kafka's offsets.
            self._misplaced = error

    def _assignment_of(self, assigned: Collection[TopicPartition]) -> Assignment:
        ledgers = {source: self._offsets.ledgers[source] for source in sorted(map(source_of, assigned))}
        every = {
            source_of(TopicPartition(topic, number))
            for topic in self._consumer.subscription()
            for number in self._consumer.partitions_for_topic(topic) or ()
        }
        fronts = SubscriptionFronts(self._subscriptions.store, self._stored)
        return Assignment(
            ledgers=ledgers,
            merge=Merge({source: Lane(ledger.resume.offset) for source, ledger in ledgers.items()}),
            others=OtherWorkers(fronts, assignment_number(self._consumer), every - ledgers.keys()),
            has_the_first=not every or min(every) in ledgers,
        )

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

    def _check(self) -> None:
        if self._misplaced:
            raise self._misplaced
        self._writer.check()

    async def _poll(self, reading: Reading) -> None:
        if not (assignment := await reading.read_ahead()):
            return
        await self._tell_others(assignment)
        poll = await reading.release(assignment)
        async with self._committing:
            if assignment is not reading.assignment:
                return
            if poll.messages:
                await self._commit(poll, assignment.ledgers)
        if assignment is reading.assignment:
            await self._tell_others(assignment)
            await self._check_lag(assignment)

    async def _tell_others(self, assignment: Assignment) -> None:
        if not self._writer.waiting_messages:
            behind = assignment.held_back or any(lane.behind for lane in assignment.merge.lanes.values())
            await assignment.others.tell(assignment.merge, behind=behind)

    async def _check_lag(self, assignment: Assignment) -> None:
        """Marks the partitions that are committed to an end that was noted earlier, since a busy one's moves on."""
        if time.monotonic() - self._lag_checked_at < LAG_CHECK_SECONDS:
            return
        self._lag_checked_at = time.monotonic()
        lanes = assignment.merge.lanes
        await self._reports.write(lanes, self._pauses.reasons)
        waiting = self._writer.waiting_messages
        ends = {source: lane.end for source, lane in lanes.items()} | assignment.noted_ends
        reached = set() if waiting else {source for source, end in ends.items() if lanes[source].released >= end}
        await self._subscriptions.offsets.mark_zero_lag(self._stored, reached)
        assignment.noted_ends = {source: end for source, end in ends.items() if source not in reached}
        self.lag = waiting + assignment.merge.backlog

    async def _commit(self, poll: Poll, ledgers: dict[str, Ledger]) -> None:
        logs = {source: ledgers[source].resume.log for source in poll.last_offsets}
        empty = empty_feed(self._stored, self._offsets.generation).model_copy(update={"logs": logs})
        self._reports.note(poll)
        await self._writer.write(poll, empty, partial(self._finish, poll, ledgers))

    async def _finish(self, poll: Poll, ledgers: dict[str, Ledger]) -> None:
        await self._dead_letters.keep(poll, self._still_working)
        self._account_for(poll)
        resume = {
            source: ledgers[source].enter(last, poll.counts[source]) for source, last in poll.last_offsets.items()
        }
        await self._subscriptions.offsets.write(self._stored, resume)
        # It fails if the partition has just moved, and nothing depends on it.
        with suppress(KafkaError, IllegalStateError):
            await self._consumer.commit({ledgers[source].partition: each.offset for source, each in resume.items()})

    def _account_for(self, poll: Poll) -> None:
        """The workers have counted the records that reached a session."""
        for outcome in ("filtered", "dead_lettered"):
            count = sum(counts[outcome] for counts in poll.counts.values())
            metrics.RECORDS.labels(outcome).inc(count)
            metrics.RECORDS_READ.inc(count)
        if unaccounted := poll.unaccounted():
            metrics.UNACCOUNTED.inc(unaccounted)
            log.error("subscription %r cannot account for %d records", self._subscription.name, unaccounted)
