"""Rebuilds sessions from Kafka, one at a time, with readers of its own. No subscription waits for it or is rewound.

All its subscriptions' partitions are merged by time. The new records are gathered apart from the session, which
takes them in one commit.
"""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from itertools import groupby
from operator import attrgetter

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from headstart.infra.kafka import rebuilds
from headstart.infra.kafka.broker import Broker
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.ingest.kafka import broadcasts
from headstart.ingest.kafka.decoded import Decoded, source_of
from headstart.ingest.kafka.dispatch import Dispatcher
from headstart.ingest.kafka.fetching import POLL_MS, fetch, new_consumer
from headstart.ingest.kafka.internals import close_consumer
from headstart.ingest.kafka.merge import Lane, Merge
from headstart.ingest.kafka.poll import Poll, empty_feed
from headstart.ingest.kafka.registry.framing import schema_ids
from headstart.ingest.kafka.registry.pauses import registry_of
from headstart.ingest.kafka.resume_offsets import first_offset, topic_id_of
from headstart.ingest.kafka.topics import Topics
from headstart.schemas.errors import HeadstartError, NotFound, SessionDamaged, Unavailable
from headstart.schemas.mutations import DeleteSession, Owner, Restore
from headstart.schemas.profile import Profile
from headstart.schemas.records import Headline
from headstart.schemas.subscriptions import StoredSubscription
from headstart.sessions.expressions.vocabulary import MAX_BARS
from headstart.sessions.state import mutations, parts, placement, retention
from headstart.sessions.state.checkpoint import Checkpoint

log = logging.getLogger(__name__)

# Each try fails only if the session has taken a message since the rebuild last read.
TRIES = 100


class Rebuilder:
    def __init__(
        self, broker: Broker, subscriptions: Subscriptions, owner: Owner, address: str, max_future_seconds: float
    ) -> None:
        self._broker = broker
        self._subscriptions = subscriptions
        self._owner = owner
        self._address = address
        self._store, self._max_future_seconds = subscriptions.store, max_future_seconds

    async def take_requests(self) -> None:
        """Each request has one worker, by its hash. If that one dies, another starts it again."""
        for request in await rebuilds.listed(self._store):
            workers = [] if request.finished else [each for each in await self._store.workers() if each.kafka]
            if not workers or placement.by_hash(request.session, workers).address != self._address:
                continue
            await rebuilds.save(self._store, request.model_copy(update={"state": "running"}))
            try:
                result = {"state": "done", "records": await self._rebuild(request.session)}
            except Exception as error:
                unforeseen = not isinstance(error, HeadstartError | KafkaError)
                log.warning("the rebuild of session %r failed: %s", request.session, error, exc_info=unforeseen)
                result = {"state": "failed", "error": str(error)}
            await rebuilds.save(self._store, request.model_copy(update=result))

    async def _rebuild(self, session_id: str) -> int:
        generation, snapshot = self._store.generation, await self._store.snapshot(session_id)
        if snapshot.too_new:
            raise SessionDamaged(f"session {session_id!r} was stored by a newer release: upgrade, or delete it first")
        held = snapshot.checkpoint_or_blank
        kept = {name: getattr(held, name) for name in ("profile", "standing", "templates", "own")}
        state = Checkpoint(id=session_id, **kept)
        async with AsyncExitStack() as stack:
            readers = {}
            for name, stored in (await self._subscriptions.all()).items():
                if stored.subscription.may_feed(session_id):
                    profile = held.profile if held.profile.interval_s else None
                    reader = readers[name] = _Reader(
                        self._broker, stored, session_id, profile, self._max_future_seconds
                    )
                    stack.push_async_callback(close_consumer, reader.consumer)
                    await reader.start(self._subscriptions)
            state = await _read_on(readers, state)
            if not state.exists:
                raise NotFound(f"Kafka has no record for session {session_id!r}, so it was left as it is")
            # From here on the subscriptions feed it again, and what they set aside before is read below.
            if (await self._store.snapshot(session_id)).damaged:
                await self._owner.mutate(session_id, DeleteSession())
            for tried in range(1, TRIES + 1):
                state = await _read_on(readers, state)
                read_to = {name: lane.released for reader in readers.values() for name, lane in reader.lanes.items()}
                whole = await asyncio.to_thread(parts.whole, state)
                try:
                    await self._owner.mutate(session_id, Restore(rebuilt=whole, read_to=read_to, generation=generation))
                    break
                except Unavailable:
                    if tried == TRIES or generation != self._store.generation:
                        raise
        return sum(reader.records for reader in readers.values())


async def _read_on(readers: dict[str, "_Reader"], state: Checkpoint) -> Checkpoint:
    """Applies all that the partitions now hold."""
    for reader in readers.values():
        await reader.look_at_ends()
    merge = Merge({name: lane for reader in readers.values() for name, lane in reader.lanes.items()})

    def apply(state: Checkpoint) -> Checkpoint:
        for name, messages in groupby(merge.release(), attrgetter("subscription")):
            state = readers[name].apply(messages, state)
        # The session then drops those that none of its expressions or alerts read.
        return retention.with_fewer_stories(retention.with_fewer_bars(state, retention.bars_kept(state, MAX_BARS)))

    while merge.backlog:
        while awaited := merge.awaited():
            for reader in readers.values():
                if any(lane in awaited for lane in reader.lanes.values()):
                    await reader.fetch(merge.rooms())
        state = await asyncio.to_thread(apply, state)
    return state


class _Reader:
    """Reads one subscription's topics from its start, for one session."""

    def __init__(
        self,
        broker: Broker,
        stored: StoredSubscription,
        session_id: str,
        profile: Profile | None,
        max_future_seconds: float,
    ) -> None:
        self._broker = broker
        self._stored = stored
        self._subscription = stored.subscription
        self._session_id = session_id
        self._dispatcher = Dispatcher(stored.subscription, max_future_seconds, profile)
        self._registry = registry_of(broker)
        # A fetch that waits for messages holds up the question of where the partitions end.
        self.consumer = new_consumer(broker, fetch_max_wait_ms=20)
        self._partitions: list[TopicPartition] = []
        self._logs: dict[str, str] = {}
        self._broadcasts: list[Headline] = []
        self.lanes: dict[str, Lane] = {}
        """By subscription/topic:partition."""
        self.records = 0

    async def start(self, subscriptions: Subscriptions) -> None:
        async with Topics(self._broker) as topics:
            self._partitions = await topics.partitions(self._subscription.reads)
            ids = await topics.ids({partition.topic for partition in self._partitions})
        if not self._partitions:
            return
        await self.consumer.start()
        self.consumer.assign(self._partitions)
        known = await subscriptions.offsets.read(self._stored)
        starts = await self.consumer.beginning_offsets(self._partitions)
        for partition, end in (await self.consumer.end_offsets(self._partitions)).items():
            held, topic_id = known.get(source_of(partition)), ids.get(partition.topic, "")
            self._logs[source_of(partition)] = held.log if held and topic_id_of(held) == topic_id else topic_id
            first = await first_offset(self.consumer, self._stored, partition, starts[partition], end)
            self.consumer.seek(partition, first)
            self.lanes[self._name_of(partition)] = Lane(first)

    async def look_at_ends(self) -> None:
        for partition, end in (await self.consumer.end_offsets(self._partitions) if self._partitions else {}).items():
            self.lanes[self._name_of(partition)].end = end

    async def fetch(self, rooms: Mapping[str, int]) -> None:
        """Keeps only what is for the session. So its own order counts, even in a partition that has none."""
        polled = await fetch(self.consumer, {each: rooms[self._name_of(each)] for each in self._partitions}, POLL_MS)
        ids = {each for messages in polled.values() for message in messages for each in schema_ids(message)}
        decoders = await self._registry.decoders(ids) if self._registry else {}
        for partition in self._partitions:
            decoded = await self._dispatcher.decode(polled.get(partition, ()), decoders, only=self._session_id)
            lane = self.lanes[self._name_of(partition)]
            lane.add([each for each in decoded if each.routes])
            lane.reach(await self.consumer.position(partition))
            # The subscription may have taken these already, and the rebuild must not end behind it.
            lane.end = max(lane.end, lane.position)
        await self._dispatcher.rank_again(self.lanes.values())
        if not polled:
            # A fetch is just as empty when the broker has gone, and this then fails.
            await self.look_at_ends()

    def _name_of(self, partition: TopicPartition) -> str:
        return f"{self._subscription.name}/{source_of(partition)}"

    def apply(self, messages: Iterable[Decoded], state: Checkpoint) -> Checkpoint:
        poll = Poll()
        for decoded in messages:
            poll.add(decoded)
        if state.id in poll.addressed or self._subscription.name in state.templates:
            empty = empty_feed(self._stored, 0).model_copy(update={"logs": self._logs, "broadcasts": self._broadcasts})
            for feed in poll.feeds(state.id, empty):
                state = mutations.apply(state, feed, bars_read=MAX_BARS).state
                self.records += mutations.size(feed)
        elif poll.for_all:
            self._broadcasts = broadcasts.newest([*self._broadcasts, *poll.broadcasts])
        return state
