"""What every fault works with: the processes, the load, the history, and ways to wait for the service."""

import asyncio
import itertools
import json
import time
from collections import Counter
from contextlib import asynccontextmanager

from tests.chaos import checker
from tests.chaos.cluster import key_of
from tests.chaos.load import HTTP_FED, KAFKA_FED, SESSIONS
from tests.support.api import eventually

PATIENCE_SECONDS = 45


async def watch(look, wanted, seconds=PATIENCE_SECONDS):
    """Gives the first look that is as wanted, or else the last, for the checker to judge."""
    deadline = time.monotonic() + seconds
    while not wanted(seen := await look()) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.15)
    return seen


class Stage:
    def __init__(self, cluster, load, history, draws):
        self.cluster, self.load, self.history, self.draws = cluster, load, history, draws
        self.left_the_log, self.numbers = {}, itertools.count(1)
        self.alerts = None

    def note(self, kind, **fields):
        self.history.append({"note": kind, "at": time.monotonic(), **fields})

    def note_reply(self, what, response, due=200, names=""):
        self.note("reply", what=what, got=response.status_code, text=response.text[:2000], due=due, names=names)

    async def settle(self, after):
        """Until every session has what was sent, and is with the worker that reads its prices."""
        if not await self.all_answer(beyond=dict(self.load.sent), seconds=90):
            self.note("stuck", after=after)
        async with self.load.quiet():
            due = {name: self.load.due[name] for name in ("read", "filtered", "dead_lettered")}
            if counted := await self.note_counts("s", due):
                # So that one miscount is reported once.
                self.load.due = Counter({name: counted[name] for name in due})

    async def note_counts(self, subscription, due):
        async def look():
            return await self.load.request("GET", f"/v1/subscriptions/{subscription}/counts")

        if self.cluster.other_code and (await look()).status_code == 404:
            return None  # a release that keeps no counts
        response = await watch(look, lambda seen: seen.json().get("read") == due["read"])
        self.note("counts", subscription=subscription, due=due, counted=response.raise_for_status().json())
        return response.json()

    async def finish(self):
        """Notes what each session holds in the end, headlines included, beside what was sent."""
        async with self.drained():
            await asyncio.sleep(2)
            for session in KAFKA_FED:
                held, sent = await self.load.look(session), self.load.sent[session] + self.load.headlines[session]
                self.note("end", session=session, sent=sent, held=held["records"])
        if self.alerts:
            await self.alerts.until_delivered()

    @asynccontextmanager
    async def drained(self):
        """Holds the producer back, once the sessions have all that it sent."""

        async def has_all():
            await asyncio.sleep(0.1)
            return all([(await self.load.look(each)).get("last", 0) >= self.load.sent[each] for each in KAFKA_FED])

        async with self.load.quiet():
            await eventually(has_all)
            yield

    @asynccontextmanager
    async def losing(self, forgets):
        start = time.monotonic()
        yield
        self.note("loss", at=start, back=time.monotonic(), forgets=dict(forgets))
        self.load.due = sum(self.load.in_topic.values(), Counter())
        await asyncio.sleep(checker.DETECTION_SECONDS)

    @asynccontextmanager
    async def calm(self, during):
        """Meanwhile the load's sessions must keep their leases, and none of its calls may fail."""
        start, before = time.monotonic(), self._epochs()
        yield
        await self.all_answer()
        self.note("calm", at=start, until=time.monotonic(), during=during, before=before, after=self._epochs())

    async def victim(self, step=None):
        session = self.draws.choice(HTTP_FED if step == "http commit" else KAFKA_FED)
        return await eventually(lambda: self.cluster.owner_of(session))

    async def all_answer(self, beyond=None, seconds=2 * checker.RECOVERY_SECONDS):
        start, since = len(self.history), time.monotonic()
        while time.monotonic() < since + seconds:
            self.load.check_clients()
            await asyncio.sleep(0.2)
            calls = (call for call in self.history[start:] if call.get("kind") == "exact" and call["status"] == 200)
            fresh = (call for call in calls if call["last"] > (beyond or {}).get(call["session"], 0))
            answered = {call["session"] for call in fresh if call["invoked"] > since}
            if answered == set(SESSIONS) and (beyond is None or self._placed()):
                return True
        return False

    def readers(self):
        """Gives the workers' addresses, by tenant/subscription/topic:partition."""
        entries = self.cluster.redis.call("HVALS", "headstart:v1:workers")
        workers = [json.loads(entry.partition(" ")[2]) for entry in entries]
        return {partition: worker["address"] for worker in workers for partition in worker["partitions"]}

    def _placed(self):
        readers = self.readers()
        owners = [(owner := self.cluster.owner_of(session)) and owner.url for session in KAFKA_FED]
        following = owners == [readers.get(f"default/s/bars:{index}", "") for index in range(len(KAFKA_FED))]
        return following and len(set(owners)) == len(self.cluster.workers)

    def _epochs(self):
        return {session: self.cluster.redis.call("HGET", key_of(session, "lease"), "epoch") for session in SESSIONS}
