"""Rebuilds sessions from Kafka, one at a time, with readers of its own. No subscription waits for it or is rewound.

The new records are gathered apart from the session, which takes them in one commit.
"""

import asyncio
import logging
from contextlib import AsyncExitStack

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from headstart.infra.kafka import rebuilds
from headstart.infra.kafka.broker import Broker
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.ingest.kafka import broadcasts
from headstart.ingest.kafka.dispatch import Dispatcher
from headstart.ingest.kafka.fetching import fetch, new_consumer
from headstart.ingest.kafka.internals import close_consumer
from headstart.ingest.kafka.poll import Poll, empty_feed, source_of
from headstart.ingest.kafka.registry.framing import schema_ids
from headstart.ingest.kafka.registry.pauses import registry_of
from headstart.ingest.kafka.resume_offsets import first_offset, topic_id_of
from headstart.ingest.kafka.topics import Topics
from headstart.schemas.errors import HeadstartError, NotFound, SessionDamaged, Unavailable
from headstart.schemas.mutations import DeleteSession, Owner, Restore
from headstart.schemas.records import Headline
from headstart.schemas.sessions import Checkpoint
from headstart.schemas.subscriptions import StoredSubscription
from headstart.sessions.state import mutations, placement

log = logging.getLogger(__name__)

# Each try fails only if the session has taken a message since the rebuild last read.
TRIES = 100


class Rebuilder:
    def __init__(
        self, broker: Broker, subscriptions: Subscriptions, owner: Owner, address: str, max_future_seconds: float
    ) -> None:
        self._broker, self._subscriptions, self._owner, self._address = broker, subscriptions, owner, address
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
        kept = {name: getattr(held, name) for name in ("profile", "standing", "templates", "alert_bars")}
        state = Checkpoint(id=session_id, **kept)
        async with AsyncExitStack() as stack:
            readers = []
            for stored in (await self._subscriptions.all()).values():
                if stored.subscription.may_feed(session_id):
                    readers.append(reader := _Reader(self._broker, stored, self._max_future_seconds))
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
                read_to = {source: offset for reader in readers for source, offset in reader.read_to.items()}
                try:
                    await self._owner.mutate(session_id, Restore(rebuilt=state, read_to=read_to, generation=generation))
                    break
                except Unavailable:
                    if tried == TRIES or generation != self._store.generation:
                        raise
        return sum(reader.records for reader in readers)


async def _read_on(readers: list["_Reader"], state: Checkpoint) -> Checkpoint:
    for reader in readers:
        state = await reader.read_to_the_end(state)
    return state


class _Reader:
    """Reads one subscription's topics from its start, for one session."""

    def __init__(self, broker: Broker, stored: StoredSubscription, max_future_seconds: float) -> None:
        self._broker, self._stored, self._subscription = broker, stored, stored.subscription
        self._dispatcher, self._registry = Dispatcher(stored.subscription, max_future_seconds), registry_of(broker)
        # A fetch that waits for messages holds up the question of where the partitions end.
        self.consumer = new_consumer(broker, fetch_max_wait_ms=20)
        self._partitions: list[TopicPartition] = []
        self._logs: dict[str, str] = {}
        self._broadcasts: list[Headline] = []
        self.read_to: dict[str, int] = {}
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

    async def read_to_the_end(self, state: Checkpoint) -> Checkpoint:
        ends = await self.consumer.end_offsets(self._partitions) if self._partitions else {}
        while any([await self.consumer.position(partition) < end for partition, end in ends.items()]):
            polled = await fetch(self.consumer)
            messages = [message for its_own in polled.values() for message in its_own]
            ids = {each for message in messages for each in schema_ids(message)}
            decoders = await self._registry.decoders(ids) if self._registry else {}
            poll = await self._dispatcher.sort(messages, decoders=decoders)
            state = await asyncio.to_thread(self._apply, poll, state)
            if not polled:
                # A poll is just as empty when the broker has gone, and this then fails.
                ends = await self.consumer.end_offsets(self._partitions)
        for partition in self._partitions:
            self.read_to[f"{self._subscription.name}/{source_of(partition)}"] = await self.consumer.position(partition)
        return state

    def _apply(self, poll: Poll, state: Checkpoint) -> Checkpoint:
        if state.id in poll.addressed or self._subscription.name in state.templates:
            empty = empty_feed(self._stored, 0).model_copy(update={"logs": self._logs, "broadcasts": self._broadcasts})
            for feed in poll.feeds(state.id, empty):
                state = mutations.apply(state, feed)[0]
                self.records += mutations.size(feed)
        elif poll.for_all:
            kept = broadcasts.kept_for(self._subscription.profile)
            self._broadcasts = broadcasts.newest([*self._broadcasts, *poll.broadcasts], kept)
        return state
