"""One poll's records by session, and what has become of each."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from aiokafka import ConsumerRecord, TopicPartition

from headstart.schemas.errors import MAX_PROBLEMS_NAMED
from headstart.schemas.mutations import Feed
from headstart.schemas.records import Delivery, Headline, Record
from headstart.schemas.sessions import Outcome
from headstart.schemas.subscriptions import StoredSubscription

# A feed ends with the message that takes it past this many.
RECORDS_A_FEED = 5000
# A commit with standing expressions costs about as much as reading this many records.
RECORDS_A_COMMIT = 100
# A poll that has this much takes in no more. They bound its memory, and keep its commits to some seconds.
FULL_RECORDS, FULL_BYTES, FULL_SESSIONS = 100_000, 16 * 2**20, 4000

Entry = tuple[int, int, Record]
"""The number of a message in the poll, that of a record in the message, and the record."""


def source_of(place: TopicPartition | ConsumerRecord | Delivery) -> str:
    return f"{place.topic}:{place.partition}"


def empty_feed(stored: StoredSubscription, generation: int) -> Feed:
    name, defaults = stored.subscription.name, stored.subscription.defaults
    return Feed(subscription=name, defaults=defaults, deliveries=[], reader=stored.reader, generation=generation)


class Poll:
    def __init__(self) -> None:
        self.messages: list[ConsumerRecord] = []
        self.bytes = 0
        self.addressed: dict[str, list[Entry]] = defaultdict(list)
        """By session. One that only a broadcast names has no entries."""
        self.for_all: list[Entry] = []
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        """By topic:partition, under the names of `RecordCounts`."""
        self.problems: dict[tuple[str, int], list[str]] = defaultdict(list)
        """By topic:partition and offset, why a message goes to the dead letters."""

    @property
    def broadcasts(self) -> list[Headline]:
        return [record for _, _, record in self.for_all if isinstance(record, Headline)]

    @property
    def records(self) -> int:
        return sum(counts["read"] for counts in self.counts.values())

    def is_thin(self) -> bool:
        """Says whether its sessions have so few records each that more are worth reading before the commits."""
        enough = min(FULL_RECORDS, RECORDS_A_COMMIT * len(self.addressed))
        records = self.records + len(self.for_all) * len(self.addressed)
        return records < enough and self.bytes < FULL_BYTES and len(self.addressed) < FULL_SESSIONS

    def broadcast_to(self, members: set[str]) -> None:
        """Adds the subscription's other sessions, and counts each headline for `*` once for every session."""
        for session_id in members:
            self.addressed.setdefault(session_id, [])
        for number, headlines in Counter(map(itemgetter(0), self.for_all)).items():
            counts = self.counts[source_of(self.messages[number])]
            counts["read"] += headlines * (len(self.addressed) or 1)
            counts["filtered"] += 0 if self.addressed else headlines

    def size_for(self, session_id: str) -> int:
        return len(self.addressed[session_id]) + len(self.for_all)

    def feeds(self, session_id: str, empty: Feed) -> Iterator[Feed]:
        """Yields a session's records in order. A feed is of one partition, whose counts then get its outcome."""
        own = self.addressed.get(session_id, [])
        deliveries, size = list[Delivery](), 0
        for number, entries in groupby(heapq.merge(own, self.for_all) if self.for_all else own, itemgetter(0)):
            message, records = self.messages[number], [record for _, _, record in entries]
            last = deliveries[-1] if deliveries else message
            if size >= RECORDS_A_FEED or (last.topic, last.partition) != (message.topic, message.partition):
                yield empty.model_copy(update={"deliveries": deliveries})
                deliveries, size = [], 0
            delivery = Delivery(topic=message.topic, partition=message.partition, offset=message.offset, records=[])
            # They are valid already, and there may be very many.
            delivery.records.extend(records)
            deliveries.append(delivery)
            size += len(records)
        if deliveries:
            yield empty.model_copy(update={"deliveries": deliveries})

    def count(self, feed: Feed, outcome: Outcome) -> None:
        counts = self.counts[source_of(feed.deliveries[0])]
        counts.update(applied=outcome.accepted + outcome.corrected, duplicate=outcome.duplicates, late=outcome.late)
        counts.update(filtered=outcome.skipped)

    def refuse(self, feed: Feed, reason: str) -> None:
        for delivery in feed.deliveries:
            self.set_aside(delivery, reason, len(delivery.records))

    def set_aside(self, message: ConsumerRecord | Delivery, reason: str, records: int = 1) -> None:
        self.counts[source_of(message)]["dead_lettered"] += records
        reasons = self.problems[source_of(message), message.offset]
        if len(reasons) < MAX_PROBLEMS_NAMED and reason not in reasons:
            reasons.append(reason)

    def unaccounted(self) -> int:
        """Records are counted as read when they are decoded, and by outcome later. This is how far the two differ."""
        return sum(abs(2 * counts["read"] - counts.total()) for counts in self.counts.values())
