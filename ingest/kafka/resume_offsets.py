"""Where a consumer takes up each of its partitions, whatever has become of the log or the store meanwhile."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from aiokafka import AIOKafkaConsumer, TopicPartition

from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.process import metrics
from headstart.ingest.kafka.decoded import source_of
from headstart.ingest.kafka.topics import Topics
from headstart.schemas.errors import Unavailable
from headstart.schemas.subscriptions import ResumeOffset, StoredSubscription

log = logging.getLogger(__name__)


@dataclass
class Ledger:
    """What is committed of a partition. A poll from before the next assignment keeps the old ledger."""

    partition: TopicPartition
    resume: ResumeOffset

    def enter(self, last_offset: int, more: Mapping[str, int]) -> ResumeOffset:
        self.resume = self.resume.model_copy(
            update={"offset": last_offset + 1, "counts": self.resume.counts.plus(more)}
        )
        return self.resume


class ResumeOffsets:
    """The offsets of one run of a consumer, which ends if a topic is replaced or the store loses writes."""

    def __init__(
        self, stored: StoredSubscription, subscriptions: Subscriptions, consumer: AIOKafkaConsumer, topics: Topics
    ) -> None:
        self._stored = stored
        self._subscriptions = subscriptions
        self._consumer = consumer
        self._topics = topics
        self.generation = subscriptions.store.generation
        self.placed: dict[TopicPartition, ResumeOffset] = {}
        self.ledgers: dict[str, Ledger] = {}

    async def place(self, partitions: Collection[TopicPartition]) -> None:
        """Seeks only once all places are known, so nothing can be fetched before the caller is ready for it."""
        ids = await self._topics.ids({partition.topic for partition in partitions})
        places = {}
        partitions = [partition for partition in partitions if partition.topic in ids]
        known = await self._subscriptions.offsets.read(self._stored)
        starts = await self._consumer.beginning_offsets(partitions)
        for partition, end in (await self._consumer.end_offsets(partitions)).items():
            held, anew = known.get(source_of(partition)), self._resume_at(starts[partition], ids[partition.topic])
            if held is None or held.era != self.generation:
                first = await first_offset(self._consumer, self._stored, partition, anew.offset, end)
                resume = self._resume_at(first, anew.log)
            else:
                resume = _resumed(partition, held, anew, end).model_copy(update={"counts": held.counts})
            if resume != held:
                await self._subscriptions.offsets.write(self._stored, {source_of(partition): resume})
            places[partition] = resume
        for partition, resume in places.items():
            self._consumer.seek(partition, resume.offset)
            self.placed[partition] = resume
            self.ledgers[source_of(partition)] = Ledger(partition, resume)

    async def take(self, fetched: dict[TopicPartition, tuple[int, int]]) -> None:
        """Takes a fetch's first and last offsets, and raises unless they go on from those before."""
        before = dict(self.placed)
        self.placed |= {key: self._resume_at(last + 1, before[key].log) for key, (_, last) in fetched.items()}
        if self._subscriptions.store.generation != self.generation:
            raise Unavailable("the store has started a new generation")
        # Only after the fetch does an unchanged id show that the messages are from the log that we know.
        ids = await self._topics.ids({partition.topic for partition in before}) if before else {}
        for key, resume in before.items():
            if ids.get(key.topic) != topic_id_of(resume) or (key in fetched and fetched[key][0] < resume.offset):
                raise Unavailable(f"topic {key.topic!r} was deleted or cut short")
        # A transaction leaves a gap of one offset. A wider one may be of messages that are gone.
        if gaps := [key for key, (first, _) in fetched.items() if first > before[key].offset + 1]:
            for key, start in (await self._consumer.beginning_offsets(gaps)).items():
                _report_loss(key, before[key].offset, min(start, fetched[key][0]))

    def _resume_at(self, offset: int, log_id: str) -> ResumeOffset:
        return ResumeOffset(offset=offset, log=log_id, era=self.generation)


async def first_offset(
    consumer: AIOKafkaConsumer, stored: StoredSubscription, partition: TopicPartition, earliest: int, end: int
) -> int:
    """`latest` goes by the time of subscribing, so that nothing sent since is missed."""
    if (start := stored.subscription.start) == "earliest":
        return earliest
    since = stored.created if start == "latest" else start
    found = (await consumer.offsets_for_times({partition: max(0, int(since.timestamp() * 1000))}))[partition]
    return int(found.offset) if found else end


def topic_id_of(resume: ResumeOffset) -> str:
    return resume.log.partition("+")[0]


def _resumed(partition: TopicPartition, held: ResumeOffset, anew: ResumeOffset, end: int) -> ResumeOffset:
    """A new log makes sessions forget their offsets, and judge its records by their times alone."""
    if topic_id_of(held) != anew.log:
        log.warning("%s was made anew, and is read from its start", source_of(partition))
        return anew
    if held.offset > end:
        log.error("%s ends at %d, below the %d already read, and is read again", source_of(partition), end, held.offset)
        return anew.model_copy(update={"log": f"{anew.log}+{held.offset}"})
    _report_loss(partition, held.offset, anew.offset)
    return held.model_copy(update={"offset": max(held.offset, anew.offset)})


def _report_loss(partition: TopicPartition, resume: int, start: int) -> None:
    if resume < start:
        metrics.LOST_MESSAGES.inc(start - resume)
        log.error(
            "Kafka deleted offsets %d to %d of %s before they were read: raise the topic's retention",
            *(resume, start - 1, source_of(partition)),
        )
