"""Reads a consumer's partitions into a merge, and takes polls out of it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import IllegalStateError

from headstart.ingest.kafka.decoded import Rank, rank_at, source_of
from headstart.ingest.kafka.dispatch import Dispatcher
from headstart.ingest.kafka.fetching import BUSY_POLL_MS, POLL_MS, Polled, fetch
from headstart.ingest.kafka.internals import set_fetch_wait
from headstart.ingest.kafka.merge import Merge
from headstart.ingest.kafka.other_workers import OtherWorkers
from headstart.ingest.kafka.poll import Poll
from headstart.ingest.kafka.registry.pauses import Pauses
from headstart.ingest.kafka.resume_offsets import Ledger, ResumeOffsets

# With fewer messages left to read, a poll takes in no more. The marks of transactions alone can make a few.
MESSAGES_BEHIND = 100
# A record whose moment is this recent is live. It waits for no backlog, and only so long for its poll to grow.
LIVE_AGE = timedelta(seconds=60)
LIVE_WAIT_SECONDS = 0.2
# More messages are merged on a thread.
MESSAGES_ON_THE_LOOP = 5000


@dataclass
class Assignment:
    """What lasts from one rebalance to the next. Partitions go by topic:partition."""

    ledgers: dict[str, Ledger]
    merge: Merge
    others: OtherWorkers
    has_the_first: bool
    """Whether it has the first of all the subscription's partitions, as only one worker does."""
    held_back: bool = True
    """Whether the last poll left a backlog."""
    noted_ends: dict[str, int] = field(default_factory=dict)


@dataclass
class Reading:
    """Lasts for one run of a consumer. A rebalance can replace `assignment` at any await."""

    consumer: AIOKafkaConsumer
    lookout: AIOKafkaConsumer
    """Asks where the partitions end. The consumer's connections are taken up by fetches that wait for messages."""
    offsets: ResumeOffsets
    pauses: Pauses
    dispatcher: Dispatcher
    check: Callable[[], None]
    """Raises what has failed meanwhile."""
    assignment: Assignment | None = None
    _brought_some: bool = False

    async def read_ahead(self) -> Assignment | None:
        """Reads to the partitions' ends, as far as there is room. That makes for few commits, and a better merge."""
        await self._fetch()
        if not (assignment := self.assignment):
            return None
        merge = assignment.merge
        while True:
            unread = await self._look_at_ends(assignment)
            look_again_at = time.monotonic() + LIVE_WAIT_SECONDS
            if not merge.awaited():
                return assignment
            while merge.awaited() and time.monotonic() < look_again_at:
                await self._fetch()
                if assignment is not self.assignment:
                    return None
            if time.monotonic() >= look_again_at and merge.live(_live_since()):
                return assignment
            if unread < MESSAGES_BEHIND and not merge.awaited():
                return assignment

    async def release(self, assignment: Assignment) -> Poll:
        merge = assignment.merge
        fronts = await assignment.others.fronts(_live_since())
        release = partial(merge.release, _live_since(), fronts)
        many = sum(len(lane.held) for lane in merge.lanes.values()) > MESSAGES_ON_THE_LOOP
        released = await asyncio.to_thread(release) if many else release()
        assignment.held_back = any(lane.behind or lane.due for lane in merge.lanes.values())
        if released or not fronts:
            assignment.others.note_turn(merge.backlog if fronts else 0)
        return await Poll.of(released)

    async def _look_at_ends(self, assignment: Assignment) -> int:
        """Tells each lane where its partition ends, and counts the messages that are not read."""
        partitions = [ledger.partition for ledger in assignment.ledgers.values()]
        lanes = assignment.merge.lanes
        for partition, end in (await self.lookout.end_offsets(partitions) if partitions else {}).items():
            lanes[source_of(partition)].end = end
        return sum(lane.end - lane.position for lane in lanes.values() if lane.behind)

    async def _fetch(self) -> None:
        """Adds one fetch to the merge."""
        fetched = await self._fetch_into_room(self.assignment)
        self.check()
        assignment = self.assignment
        # aiokafka starts to fetch before we have said from where. The seek brings those records again.
        fetched = {partition: fetched[partition] for partition in fetched.keys() & self.offsets.placed}
        fetched, decoders = self.pauses.admit(self.consumer, fetched)
        self._brought_some = bool(fetched)
        await self.offsets.take({key: (each[0].offset, each[-1].offset) for key, each in fetched.items()})
        if not assignment:
            return
        for source, lane in assignment.merge.lanes.items():
            partition = assignment.ledgers[source].partition
            if partition in fetched:
                lane.add(await self.dispatcher.decode(fetched[partition], decoders))
            with suppress(IllegalStateError):  # it has just been taken away
                lane.reach(await self.consumer.position(partition))
            lane.paused = source in self.pauses.reasons
        await self.dispatcher.rank_again(assignment.merge.lanes.values())

    async def _fetch_into_room(self, assignment: Assignment | None) -> Polled:
        """Waits long only if there is nothing else to do."""
        if not assignment:
            return await fetch(self.consumer, {}, POLL_MS)
        merge = assignment.merge
        rooms = {assignment.ledgers[source].partition: room for source, room in merge.rooms().items()}
        awaited = merge.awaited()
        if awaited or assignment.held_back:
            wait_ms = BUSY_POLL_MS
        else:
            wait_ms = 0 if any(lane.held for lane in merge.lanes.values()) else POLL_MS
        set_fetch_wait(self.consumer, BUSY_POLL_MS if wait_ms < POLL_MS or self._brought_some else POLL_MS)
        started = time.monotonic()
        fetched = await fetch(self.consumer, rooms, wait_ms)
        for lane in awaited:
            # Any more was a pause of this process, and no silence of the partition.
            lane.quiet_seconds += min(time.monotonic() - started, POLL_MS / 1000)
        return fetched


def _live_since() -> Rank:
    return rank_at(datetime.now(UTC) - LIVE_AGE)
