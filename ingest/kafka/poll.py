"""The messages that are committed together, their records by session, and what has become of each."""

import asyncio
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Self

from headstart.ingest.kafka.decoded import FIRST, Decoded
from headstart.ingest.kafka.merge import interleaved
from headstart.schemas.errors import MAX_PROBLEMS_NAMED
from headstart.schemas.mutations import Feed
from headstart.schemas.records import Delivery, Headline, Record
from headstart.schemas.sessions import Outcome
from headstart.schemas.subscriptions import StoredSubscription

# A session that has more in a poll gets several feeds, in the order of time.
RECORDS_A_FEED = 5000
RECORDS_AT_ONCE = 5000
COUNTED_AS = {"accepted": "applied", "corrected": "applied", "duplicates": "duplicate", "skipped": "filtered"}

Entry = tuple[int, int, Record]
"""The number of a message in the poll, that of a record in the message, and the record."""
_Part = tuple[Decoded, Delivery]


def empty_feed(stored: StoredSubscription, generation: int) -> Feed:
    name, defaults = stored.subscription.name, stored.subscription.defaults
    return Feed(subscription=name, defaults=defaults, deliveries=[], reader=stored.reader, generation=generation)


class Poll:
    def __init__(self) -> None:
        self.messages: list[Decoded] = []
        self.bytes = 0
        self.addressed: dict[str, list[Entry]] = defaultdict(list)
        """By session. One that only a broadcast names has no entries."""
        self.for_all: list[Entry] = []
        self.last_offsets: dict[str, int] = {}
        """By topic:partition."""
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        """By topic:partition, under the names of `RecordCounts`."""
        self.problems: dict[tuple[str, int], list[str]] = defaultdict(list)
        """By topic:partition and offset, why a message goes to the dead letters."""
        self._named: set[str] | None = None
        """The last that a broadcast named. All of a subscription that lists its symbols share one set."""

    @classmethod
    async def of(cls, messages: Iterable[Decoded]) -> Self:
        poll = cls()
        work = 0
        for decoded in messages:
            poll.add(decoded)
            if (work := work + 1 + len(decoded.routes)) >= RECORDS_AT_ONCE:
                work = 0
                await asyncio.sleep(0)
        return poll

    def add(self, decoded: Decoded) -> None:
        number = len(self.messages)
        self.messages.append(decoded)
        self.bytes += len(decoded.message.value or b"")
        self.last_offsets[decoded.source] = decoded.message.offset
        read = decoded.filtered + decoded.refused
        for place, (session_id, record) in enumerate(decoded.routes):
            if session_id is None:
                self.for_all.append((number, place, record))
            else:
                self.addressed[session_id].append((number, place, record))
                read += 1
        if decoded.named and decoded.named is not self._named:
            self._named = decoded.named
            for session_id in decoded.named:
                self.addressed.setdefault(session_id, [])
        counts = self.counts[decoded.source]
        counts["read"] += read
        if decoded.filtered:
            counts["filtered"] += decoded.filtered
        if decoded.refused:
            counts["dead_lettered"] += decoded.refused
            self.problems[decoded.source, decoded.message.offset] += decoded.problems

    @property
    def broadcasts(self) -> list[Headline]:
        return [record for _, _, record in self.for_all if isinstance(record, Headline)]

    @property
    def records(self) -> int:
        return sum(counts["read"] for counts in self.counts.values())

    def broadcast_to(self, members: set[str]) -> None:
        """Adds the subscription's other sessions, and counts each headline for `*` once for every session."""
        for session_id in members:
            self.addressed.setdefault(session_id, [])
        for number, headlines in Counter(map(itemgetter(0), self.for_all)).items():
            counts = self.counts[self.messages[number].source]
            counts["read"] += headlines * (len(self.addressed) or 1)
            counts["filtered"] += 0 if self.addressed else headlines

    def size_for(self, session_id: str) -> int:
        return len(self.addressed[session_id]) + len(self.for_all)

    def feeds(self, session_id: str, empty: Feed) -> Iterator[Feed]:
        """Yields a session's records from all partitions: in one feed, unless there are very many."""
        own = self.addressed.get(session_id, [])
        entries = heapq.merge(own, self.for_all) if self.for_all else own
        parts: list[_Part] = []
        before = -1
        for number, _, record in entries:
            if number == before:
                parts[-1][1].records.append(record)
            else:
                before = number
                message = (decoded := self.messages[number]).message
                delivery = Delivery(message.topic, message.partition, message.offset, [record], decoded.notice)
                parts.append((decoded, delivery))
        if len(own) + len(self.for_all) > RECORDS_A_FEED:
            yield from (empty.model_copy(update={"deliveries": each}) for each in _cut(parts))
        elif parts:
            yield empty.model_copy(update={"deliveries": [delivery for _, delivery in parts]})

    def count(self, outcome: Outcome) -> None:
        for source, outcomes in outcome.by_source.items():
            for name, count in outcomes.items():
                self.counts[source][COUNTED_AS.get(name, name)] += count

    def refuse(self, feed: Feed, reason: str) -> None:
        for delivery in feed.deliveries:
            source = f"{delivery.topic}:{delivery.partition}"
            self.counts[source]["dead_lettered"] += len(delivery.records)
            reasons = self.problems[source, delivery.offset]
            if len(reasons) < MAX_PROBLEMS_NAMED and reason not in reasons:
                reasons.append(reason)

    def unaccounted(self) -> int:
        """Records are counted as read when they are decoded, and by outcome later. This is how far the two differ."""
        return sum(abs(2 * counts["read"] - counts.total()) for counts in self.counts.values())


def _cut(parts: list[_Part]) -> Iterator[list[Delivery]]:
    """Merges one session's messages again, since they may be in order even where their partitions are not."""
    partitions = defaultdict(list)
    for part in parts:
        partitions[part[0].source].append(part)
    batch: list[Delivery] = []
    size = 0
    reach = FIRST
    for rank, (decoded, delivery) in interleaved(partitions.values()):
        # What lies within the span of an earlier message goes with it, as far as there is room.
        if size >= RECORDS_A_FEED * (1 if reach <= rank else 2):
            yield batch
            batch = []
            size = 0
            reach = FIRST
        batch.append(delivery)
        size += len(delivery.records)
        if decoded.first == rank:
            reach = max(reach, decoded.last)
    yield batch
