"""A topic and sessions that last for one fault, beside the steady load."""

import asyncio
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, TopicPartition

from headstart.worker.worker import UPKEEP_SECONDS
from tests.chaos.stage import watch
from tests.support.api import FIRES, eventually, path
from tests.support.servers import create_topics, kafka_admin


class SideFeed:
    """Its topic has one partition, so whatever stalls one of its sessions would stall them all."""

    def __init__(self, stage):
        self._stage, self._load, self.topic = stage, stage.load, f"side{next(stage.numbers)}"
        self.dead_letters, self.subscriptions, self._alerts = f"{self.topic}.dead", [], []
        self.receiver = stage.cluster.receivers.get("side")

    def session(self, name):
        return f"{self.topic}-{name}"

    async def subscribe(self, name="all", **fields):
        self.subscriptions.append(name := f"{self.topic}-{name}")
        body = {"topics": [self.topic], "profile": FIRES, "dead_letters": self.dead_letters} | fields
        (await self._load.request("PUT", f"/v1/subscriptions/{name}", body)).raise_for_status()
        await self._until_all_have_joined(f"headstart.{name}")
        return name

    async def send(self, session, *values):
        """Gives the messages' offsets."""
        sending = [await self._load.send(self.topic, 0, session, value) for value in values]
        return [place.offset for place in await asyncio.gather(*sending)]

    async def create(self, session, profile, standing):
        (await self._load.request("PUT", path(session), profile)).raise_for_status()
        for name, query in standing.items():
            (await self._load.request("PUT", path(session, "standing", name), query)).raise_for_status()

    async def push(self, session, records):
        (await self._load.request("POST", path(session, "records"), {"records": records})).raise_for_status()

    async def watch(self, name, when, sessions):
        self._alerts.append(name := f"{self.topic}-{name}")
        alert = {"when": when, "sessions": list(sessions), "webhook": self.receiver.url, "deliver_past": True}
        (await self._load.request("PUT", f"/v1/alerts/{name}", alert)).raise_for_status()

    async def reader_of(self, subscription):
        """A worker lists its partitions with its next heartbeat."""
        await asyncio.sleep(2 * UPKEEP_SECONDS)
        address = await eventually(lambda: self._stage.readers().get(f"default/{subscription}/{self.topic}:0"))
        return next(worker for worker in self._stage.cluster.workers if worker.url == address)

    async def note_held(self, session, sent):
        async def look():
            return (await self._load.request("GET", path(session))).json().get("records", 0)

        self._stage.note("held", session=session, sent=sent, held=await watch(look, lambda held: held >= sent))

    async def note_letters(self, bad):
        """`bad` are the offsets that should be in the dead-letter topic."""
        copied = set()
        async with AIOKafkaConsumer(
            bootstrap_servers=self._stage.cluster.kafka, auto_offset_reset="earliest"
        ) as reader:
            reader.assign([TopicPartition(self.dead_letters, 0)])

            async def look():
                for letters in (await reader.getmany(timeout_ms=100)).values():
                    copied.update(int(dict(letter.headers)["headstart-offset"]) for letter in letters)

            await watch(look, lambda _: copied >= set(bad))
        self._stage.note("letters", topic=self.topic, bad=sorted(bad), copied=sorted(copied))

    async def sessions(self):
        listed = (await self._load.request("GET", "/v1/sessions")).raise_for_status().json()["sessions"]
        return [session["id"] for session in listed]

    async def close(self):
        for name in self._alerts:
            (await self._load.request("DELETE", f"/v1/alerts/{name}")).raise_for_status()
        for name in self.subscriptions:
            (await self._load.request("DELETE", f"/v1/subscriptions/{name}")).raise_for_status()
        for session in await self.sessions():
            if self.session("") in session:
                (await self._load.request("DELETE", path(session))).raise_for_status()

    async def _until_all_have_joined(self, group):
        """The partition then stays where it is, so no message is read twice unless a fault causes that."""
        async with kafka_admin(self._stage.cluster.kafka) as admin:

            async def stable():
                await asyncio.sleep(0.2)
                (reply,) = await admin.describe_consumer_groups([group])
                _, _, state, _, _, members, *_ = reply.groups[0]
                return state == "Stable" and len(members) == len(self._stage.cluster.workers)

            await eventually(stable)


@asynccontextmanager
async def side_feed(stage):
    side = SideFeed(stage)
    await create_topics(stage.cluster.kafka, {side.topic: 1, side.dead_letters: 1})
    yield side
    await side.close()
