"""Where a consumer takes up each of its partitions, whatever has become of the log or the store meanwhile."""

import logging
from collections.abc import Collection

from aiokafka import AIOKafkaConsumer, TopicPartition

from headstart.infra import metrics
from headstart.infra.subscriptions import Subscriptions
from headstart.ingest.kafka.dispatch import source_of
from headstart.ingest.kafka.topics import Topics
from headstart.schemas.errors import Unavailable
from headstart.schemas.subscriptions import Floor, StoredSubscription

log = logging.getLogger(__name__)


class Floors:
    """For one run of a consumer, which ends if a topic is replaced or the store starts a new era."""

    def __init__(
        self, stored: StoredSubscription, subscriptions: Subscriptions, consumer: AIOKafkaConsumer, topics: Topics
    ) -> None:
        self._stored, self._subscriptions, self._consumer, self._topics = stored, subscriptions, consumer, topics
        self.era = subscriptions.store.era
        self.placed: dict[TopicPartition, Floor] = {}

    async def place(self, partitions: Collection[TopicPartition]) -> None:
        ids = await self._topics.ids({partition.topic for partition in partitions})
        partitions = [partition for partition in partitions if partition.topic in ids]
        known = await self._subscriptions.floors(self._stored)
        starts = await self._consumer.beginning_offsets(partitions)
        for partition, end in (await self._consumer.end_offsets(partitions)).items():
            held, anew = known.get(source_of(partition)), self._floor(starts[partition], ids[partition.topic])
            if held is None or held.era != self.era:
                floor = await self._first(partition, anew, end)
            else:
                floor = _resumed(partition, held, anew, end)
            if floor != held:
                await self._subscriptions.set_floors(self._stored, {source_of(partition): floor})
            self._consumer.seek(partition, floor.offset)
            self.placed[partition] = floor

    async def take(self, fetched: dict[TopicPartition, tuple[int, int]]) -> dict[TopicPartition, Floor]:
        """Takes a fetch's first and last offsets, and gives the floors to store once its records are committed."""
        before = dict(self.placed)
        after = {key: self._floor(last + 1, before[key].log) for key, (_, last) in fetched.items()}
        self.placed |= after
        if self._subscriptions.store.era != self.era:
            raise Unavailable("the store has started a new era")
        # Only after the fetch does an unchanged id show that the messages are from the log that we know.
        ids = await self._topics.ids({partition.topic for partition in before}) if before else {}
        for key, floor in before.items():
            if ids.get(key.topic) != _topic_id(floor) or (key in fetched and fetched[key][0] < floor.offset):
                raise Unavailable(f"topic {key.topic!r} was deleted or cut short")
        # A transaction leaves a gap of one offset. A wider one may be of messages that are gone.
        if gaps := [key for key, (first, _) in fetched.items() if first > before[key].offset + 1]:
            for key, start in (await self._consumer.beginning_offsets(gaps)).items():
                _report_loss(key, before[key].offset, min(start, fetched[key][0]))
        return after

    async def _first(self, partition: TopicPartition, earliest: Floor, end: int) -> Floor:
        """`latest` goes by the time of subscribing, so that nothing sent since is missed."""
        if (start := self._stored.subscription.start) == "earliest":
            return earliest
        since = self._stored.created if start == "latest" else start
        found = (await self._consumer.offsets_for_times({partition: max(0, int(since.timestamp() * 1000))}))[partition]
        return self._floor(found.offset if found else end, earliest.log)

    def _floor(self, offset: int, log_id: str) -> Floor:
        return Floor(offset=offset, log=log_id, era=self.era)


def _topic_id(floor: Floor) -> str:
    return floor.log.partition("+")[0]


def _resumed(partition: TopicPartition, held: Floor, anew: Floor, end: int) -> Floor:
    """A new log makes sessions forget their offsets, and judge its records by their times alone."""
    if _topic_id(held) != anew.log:
        log.warning("%s was made anew, and is read from its start", source_of(partition))
        return anew
    if held.offset > end:
        log.error("%s ends at %d, below the %d already read, and is read again", source_of(partition), end, held.offset)
        return anew.model_copy(update={"log": f"{anew.log}+{held.offset}"})
    _report_loss(partition, held.offset, anew.offset)
    return held.model_copy(update={"offset": max(held.offset, anew.offset)})


def _report_loss(partition: TopicPartition, floor: int, start: int) -> None:
    if floor < start:
        metrics.LOST_MESSAGES.inc(start - floor)
        log.error(
            "Kafka deleted offsets %d to %d of %s before they were read: raise the topic's retention",
            *(floor, start - 1, source_of(partition)),
        )
