"""A message's records, the sessions that they are for, and where the message stands in event time."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache

from aiokafka import ConsumerRecord, TopicPartition

from headstart.schemas.base import EPOCH
from headstart.schemas.records import Bar, Notice, Record

Rank = int
"""Orders records by their moment, then bars before the rest, then by the time at which they were sent to Kafka."""

SESSIONS_REMEMBERED = 100_000
_SENT_BITS = 44
_LATEST_SENT = 2**_SENT_BITS - 1
_MICROSECOND = timedelta(microseconds=1)
SECOND: Rank = 10**6 << _SENT_BITS + 1
_NO_BAR: Rank = 1 << _SENT_BITS
FIRST: Rank = -(2**127)
LAST: Rank = 2**127


def source_of(place: TopicPartition | ConsumerRecord) -> str:
    return f"{place.topic}:{place.partition}"


@lru_cache(4096)
def rank_at(time: datetime) -> Rank:
    return (time - EPOCH) // _MICROSECOND << _SENT_BITS + 1


@dataclass(slots=True)
class Decoded:
    message: ConsumerRecord
    subscription: str
    source: str
    """Its topic:partition."""
    routes: list[tuple[str | None, Record]]
    """Each record with the id of its session, or with None if it is a headline for all of them."""
    named: set[str] | None = None
    """The sessions that a headline for all makes, if they are missing."""
    notice: Notice | None = None
    filtered: int = 0
    problems: tuple[str, ...] = ()
    """Why records were refused. The first few reasons are kept."""
    refused: int = 0
    first: Rank = LAST
    last: Rank = FIRST
    """The lowest and the highest rank of its records."""

    def cover(self, record: Record, interval: Rank) -> None:
        """Widens its ranks to a record's. A bar's moment is its close, and any other record's is its time."""
        if type(record) is not Bar:
            interval = _NO_BAR
        elif record.interval:
            interval = (record.interval_s or 0) * SECOND
        rank = rank_at(record.time) + interval
        rank += (self.message.timestamp or 0) & _LATEST_SENT
        if rank < self.first:
            self.first = rank
        if rank > self.last:
            self.last = rank


class BarLengths:
    """How long each session's bars are: as the profile says, or else the smallest step from one to the next."""

    def __init__(self, interval_s: float | None) -> None:
        self._stated = rank_at(EPOCH + timedelta(seconds=interval_s or 0))
        self._latest: dict[str, dict[str, Rank]] = {}
        self._steps: dict[str | None, Rank] = {}
        self.changes = 0

    def of(self, session_id: str | None) -> Rank:
        """Gives 0 if it is not known."""
        return self._stated or self._steps.get(session_id, 0)

    def note(self, session_id: str, time: datetime, source: str) -> Rank:
        """Takes a bar's time, and gives its length. Partitions may take bars in turn, so all are compared."""
        if self._stated:
            return self._stated
        if len(self._latest) > SESSIONS_REMEMBERED:
            self._latest.clear()
            self._steps.clear()
        rank = rank_at(time)
        latest = self._latest.setdefault(session_id, {})
        known = self._steps.get(session_id, 0)
        for other in latest.values():
            if (step := abs(rank - other)) and (step < known or not known):
                known = self._steps[session_id] = step
                self.changes += 1
        latest[source] = rank
        return known
