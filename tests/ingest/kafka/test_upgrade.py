"""Offsets go from format 1 to format 2 one session at a time, so a worker can die with any share of them done."""

import asyncio
import json
import shutil
from itertools import count

from headstart.infra.kafka.broker import Broker
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.store.embedded import EmbeddedStore
from headstart.ingest.kafka.consumer import Consumer
from headstart.ingest.kafka.topics import Topics
from headstart.sessions.write_set import WriteSet
from tests.ingest.kafka.test_topics import write
from tests.support.api import eventually
from tests.support.data import START, apply
from tests.support.servers import create_topics
from tests.support.stores import commit

MESSAGES, RESUME_OFFSET = 6, 2
# The old worker was killed too, in the middle of a poll. C had a second subscription, whose offsets it shared.
TAKEN = {"A": 4, "B": 2, "C": 4}
PROFILE = {"interval_s": 86400}


class Killed(Exception):
    pass


class DyingStore(EmbeddedStore):
    """From its last write on, nothing more reaches the disk. It counts one kind, as they come in no fixed order."""

    counted, writes_left = "commit", float("inf")

    async def commit(self, *given, **options):
        self._spend("commit")
        return await super().commit(*given, **options)

    async def put(self, table, rows, **options):
        self._spend("offsets" if table.startswith("floors:") else "other")
        await super().put(table, rows, **options)

    def _spend(self, kind):
        if kind == self.counted:
            self.writes_left -= 1
        if self.writes_left < 0:
            raise Killed


class Sessions:
    def __init__(self, store):
        self.store = store

    async def mutate(self, session_id, mutation, key=None):
        state, outcome = apply((await self.store.snapshot(session_id, whole=True)).checkpoint, mutation)
        await commit(self.store, await self.store.acquire(session_id, "me", 60), state)
        return outcome


async def store_in_format_1(folder, topic, log):
    store, source = EmbeddedStore(folder), f"{topic}:0"
    subscription = {"name": topic, "topics": [topic], "profile": PROFILE}
    row = {"format": 1, "current": {"generation": "g", "subscription": subscription}}
    await store.put("subscriptions", {topic: json.dumps(row)})
    await store.put("floors:g", {source: json.dumps({"offset": RESUME_OFFSET, "log": log, "era": 0})})
    for name, taken in TAKEN.items():
        midnight = START - START % 86400
        times = {"time": midnight, "end": midnight + 86400, "first_at": START, "last_at": START + taken - 1}
        open_bar = times | dict.fromkeys(("open", "high", "low", "close"), 1) | {"volume": 2**taken - 1}
        fields = {"format": 1, "id": name, "version": 1, "exists": True, "profile": PROFILE}
        fields |= {"trading": {"open_bars": [open_bar]}, "offsets": {source: taken - 1}, "logs": {source: log}}
        fields["templates"] = {topic: {"profile": PROFILE}} | ({"news": {}} if name == "C" else {})
        writes = WriteSet(1, parts={"checkpoint": json.dumps(fields)}, whole=True)
        await store.commit(await store.acquire(name, "me", 60), writes)
    await store.close()


async def consume(store, kafka, topic):
    """Reads the topic to its end, and says whether the store died first."""
    subscriptions = Subscriptions(store)
    stored = await subscriptions.get(topic)
    running = asyncio.create_task(Consumer(Broker(kafka), stored, subscriptions, Sessions(store), "me", 0).run())

    async def over():
        return running.done() or (await subscriptions.offsets.read(stored))[f"{topic}:0"].offset == MESSAGES

    await eventually(over)
    running.cancel()
    (ended,) = await asyncio.gather(running, return_exceptions=True)
    assert isinstance(ended, Killed | asyncio.CancelledError)
    return (await subscriptions.offsets.read(stored))[f"{topic}:0"].offset < MESSAGES


async def test_a_death_at_any_write_of_the_upgrade_replays_and_skips_no_record(tmp_path, kafka, topic):
    # The trades have no ids, and each size is a bit of its own. So the volume shows any that is missing or doubled.
    sent = [[{"symbol": name, "time": START + n, "price": 1, "size": 2**n} for name in TAKEN] for n in range(MESSAGES)]
    await create_topics(kafka, {topic: 1})
    await write(kafka, topic, *sent)
    async with Topics(Broker(kafka)) as topics:
        await store_in_format_1(tmp_path / "old", topic, (await topics.ids([topic]))[topic])
    upgraded_at_death = set()
    for counted in "commit", "offsets", "other":
        for writes in count():
            store = DyingStore(shutil.copytree(tmp_path / "old", tmp_path / f"{counted}{writes}"))
            store.counted, store.writes_left = counted, writes
            if died := await consume(store, kafka, topic):
                upgraded_at_death.add(sum([bool((await store.snapshot(name)).checkpoint.progress) for name in TAKEN]))
                store.writes_left = float("inf")
                await consume(store, kafka, topic)
            for name in TAKEN:
                assert (await store.snapshot(name)).checkpoint.trading.open_bars[0].volume == 2**MESSAGES - 1
            await store.close()
            if not died:
                break
    assert upgraded_at_death == {0, 1, 2, 3}
