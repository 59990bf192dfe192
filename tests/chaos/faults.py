"""The faults. Each one makes sure that it has happened, and then mends what it broke."""

import asyncio
import json
import resource
import signal
import time
from contextlib import asynccontextmanager
from functools import partial

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import RecordsToDelete

from headstart.ingest.kafka.consumer import POLL_INTERVAL_MS, POLL_MS
from headstart.worker.ownership.peers import LEASE_SECONDS
from tests.chaos import checker, node
from tests.chaos.load import HTTP_FED, KAFKA_FED, PARTITIONS, SESSIONS
from tests.support.api import eventually
from tests.support.servers import create_topics, kafka_admin


class Nemesis:
    def __init__(self, cluster, load, history, draws):
        self._cluster, self._load, self._history, self._draws = cluster, load, history, draws
        self._left_the_log = {}

    def faults(self):
        """By name, with how often each comes in a round."""
        kills = {
            f"kill -9 {when} {step}": (partial(self.kill_at, step, when), 2)
            for step in node.STEPS
            for when in ("before", "after")
        }
        pauses = {f"SIGSTOP before {step}": (partial(self.pause_at, step), 1) for step in node.STEPS}
        return {
            **kills,
            **pauses,
            "worker cut off from Redis": (self.cut_off, 2),
            "rebalance": (self.rebalance, 3),
            "gateway killed": (self.kill_gateway, 2),
            "model stalled": (self.stall_model, 1),
            "out of memory": (self.exhaust_memory, 2),
            "clients hang up": (self.hang_up, 2),
            "broker restart": (self.restart_broker, 1),
            "topic truncated": (self.truncate_topic, 2),
            "topic re-created": (self.recreate_topic, 2),
            "Redis restart": (self.restart_redis, 2),
            "Redis failover": (self.fail_over, 2),
            "Redis flush": (self.flush_redis, 2),
            "Redis memory full": (self.fill_memory, 1),
            "Redis disk full": (self.fill_disk, 1),
        }

    async def settle(self, after):
        """Until every session has what was sent, and is with the worker that reads its prices."""
        if not await self._all_answer(beyond=dict(self._load.sent), seconds=90):
            self._note("stuck", after=after)

    async def finish(self):
        """Notes what each session holds in the end, headlines included, beside what was sent."""
        async with self._drained():
            await asyncio.sleep(2)
            for session in KAFKA_FED:
                held, sent = await self._load.look(session), self._load.sent[session] + self._load.headlines[session]
                self._note("end", session=session, sent=sent, held=held["records"])

    async def kill_at(self, step, when):
        worker = await self._victim(step)
        await worker.strike(node.signal_at, step, when, signal.SIGKILL)
        self._note("death", worker=worker.name)
        assert await worker.ended() == -signal.SIGKILL
        if self._draws.random() < 0.5:
            await self._all_answer()
        await worker.start()

    async def pause_at(self, step):
        """It wakes up in the middle of a step that it no longer has the right to take."""
        worker = await self._victim(step)
        await worker.strike(node.signal_at, step, "before", signal.SIGSTOP)
        self._note("death", worker=worker.name)
        await asyncio.gather(self._all_answer(), asyncio.sleep(LEASE_SECONDS + 2))
        worker.signal(signal.SIGCONT)

    async def cut_off(self):
        worker, call = await self._victim(), self._cluster.redis.call
        call("ACL", "SETUSER", worker.name, "off")
        assert call("CLIENT", "KILL", "USER", worker.name)
        await asyncio.sleep(LEASE_SECONDS + 2)
        call("ACL", "SETUSER", worker.name, "on")

    async def rebalance(self):
        worker = await self._victim()
        worker.signal(signal.SIGTERM)
        self._note("death", worker=worker.name)
        assert await worker.ended() == 0
        await asyncio.sleep(self._draws.uniform(0, 3))
        await worker.start()

    async def kill_gateway(self):
        gateway = self._draws.choice(self._cluster.gateways)
        gateway.close()
        await gateway.start()

    async def stall_model(self):
        seconds = POLL_INTERVAL_MS / 1000 + 2
        await (await self._victim()).strike(node.stall, seconds)
        await asyncio.sleep(seconds)

    async def exhaust_memory(self):
        await (await self._victim()).strike(node.exhaust_memory, self._draws.randint(1, 8))

    async def hang_up(self):
        async def one(session, route, body, share):
            port = int(self._draws.choice(self._cluster.gateways).url.rpartition(":")[2])
            _, writer = await asyncio.open_connection("127.0.0.1", port)
            head = f"POST /v1/sessions/{session}/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
            writer.write(f"{head}\r\n{body[: round(len(body) * share)]}".encode())
            await asyncio.sleep(self._draws.uniform(0, 0.2))
            writer.transport.abort()

        text = {"question": "Why?", "max_tokens": 500}
        requests = [
            ("query", json.dumps(text), 1),
            ("query", json.dumps(text | {"stream": True}), 1),
            ("query", json.dumps({"min_version": 2**62}), 1),
            ("records", json.dumps({"records": [{"time": 0, "price": 1}]}), 0.5),
        ]
        await asyncio.gather(*(one(session, *request) for session in SESSIONS for request in requests * 2))

    async def restart_broker(self):
        self._cluster.kill_kafka()
        await self._cluster.start_kafka()

    async def truncate_topic(self):
        """Retention overtakes the workers, and takes three rounds of records that they have not read."""
        async with (
            self._drained(),
            kafka_admin(self._cluster.kafka) as admin,
            AIOKafkaConsumer(bootstrap_servers=self._cluster.kafka) as consumer,
        ):
            for worker in self._cluster.workers:
                worker.signal(signal.SIGSTOP)
            # Until the fetches that were waiting have come back empty.
            await asyncio.sleep(2 * POLL_MS / 1000)
            for _ in range(3):
                await self._load.produce_round()
            ends = await consumer.end_offsets([TopicPartition("bars", each) for each in range(PARTITIONS["bars"])])
            await admin.delete_records({partition: RecordsToDelete(end) for partition, end in ends.items()})
            self._left_the_log = {session: self._load.sent[session] for session in KAFKA_FED}
            self._note("unread", records={key: [last - 2, last - 1, last] for key, last in self._left_the_log.items()})
            for worker in self._cluster.workers:
                worker.signal(signal.SIGCONT)

    async def recreate_topic(self):
        async with self._drained(), kafka_admin(self._cluster.kafka) as admin:
            await admin.delete_topics(["bars"])
            await asyncio.sleep(self._draws.choice([0, 0, 4]))
            await create_topics(self._cluster.kafka, {"bars": PARTITIONS["bars"]})
            await self._load.connect_producer()
            self._left_the_log = {session: self._load.sent[session] for session in KAFKA_FED}

    async def restart_redis(self):
        self._cluster.redis.close()
        await asyncio.sleep(self._draws.choice([0, 1, LEASE_SECONDS + 1]))
        await self._cluster.redis.start()

    async def fail_over(self):
        """A replica that stopped following a while ago takes the primary's place, and its address."""
        primary, replica = self._cluster.redis, self._cluster.new_redis()
        await replica.start()
        replica.call("REPLICAOF", "127.0.0.1", primary.port)
        await eventually(lambda: replica.call("INFO", "replication")["master_link_status"] == "up")
        replica.call("REPLICAOF", "NO", "ONE")
        await asyncio.sleep(self._draws.uniform(1, 2))
        version = "HGET", "headstart:v1:{K0}:state", "version"
        await eventually(lambda: primary.call(*version) != replica.call(*version))
        async with self._losing({}):
            primary.close()
            replica.call("CONFIG", "SET", "port", primary.port)
            replica.port, self._cluster.redis = primary.port, replica

    async def flush_redis(self):
        async with self._losing(self._left_the_log):
            self._cluster.redis.call("FLUSHALL")

    async def fill_memory(self):
        redis, since = self._cluster.redis, time.monotonic()
        redis.call("CONFIG", "SET", "maxmemory", 1)
        await eventually(lambda: any("maxmemory" in str(call) and call["done"] > since for call in self._history[-50:]))
        await asyncio.sleep(self._draws.choice([0, LEASE_SECONDS + 1]))
        redis.call("CONFIG", "SET", "maxmemory", 0)

    async def fill_disk(self):
        """Redis cannot append to its file, and ends."""
        redis = self._cluster.redis
        newest = max(redis.folder.glob("appendonlydir/*.incr.aof"), key=lambda file: file.stat().st_mtime)
        limit = newest.stat().st_size + self._draws.randint(10_000, 20_000)
        resource.prlimit(redis.process.pid, resource.RLIMIT_FSIZE, (limit, limit))
        await eventually(lambda: redis.process.poll() is not None)
        await redis.start()

    @asynccontextmanager
    async def _drained(self):
        """Holds the producer back, once the sessions have all that it sent."""

        async def has_all():
            await asyncio.sleep(0.1)
            return all([(await self._load.look(each)).get("last") == self._load.sent[each] for each in KAFKA_FED])

        async with self._load.quiet():
            await eventually(has_all)
            yield

    @asynccontextmanager
    async def _losing(self, forgets):
        start = time.monotonic()
        yield
        self._note("loss", at=start, back=time.monotonic(), forgets=dict(forgets))
        await asyncio.sleep(checker.DETECTION_SECONDS)

    async def _victim(self, step=None):
        session = self._draws.choice(HTTP_FED if step == "http commit" else KAFKA_FED)
        return await eventually(lambda: self._cluster.owner_of(session))

    async def _all_answer(self, beyond=None, seconds=2 * checker.RECOVERY_SECONDS):
        start, since = len(self._history), time.monotonic()
        while time.monotonic() < since + seconds:
            self._load.check_clients()
            await asyncio.sleep(0.2)
            calls = (call for call in self._history[start:] if call.get("kind") == "exact" and call["status"] == 200)
            fresh = (call for call in calls if call["last"] > (beyond or {}).get(call["session"], 0))
            answered = {call["session"] for call in fresh if call["invoked"] > since}
            if answered == set(SESSIONS) and (beyond is None or self._placed()):
                return True
        return False

    def _placed(self):
        entries = self._cluster.redis.call("HVALS", "headstart:v1:workers")
        workers = [json.loads(entry.partition(" ")[2]) for entry in entries]
        readers = {partition: worker["address"] for worker in workers for partition in worker["partitions"]}
        owners = [(owner := self._cluster.owner_of(session)) and owner.url for session in KAFKA_FED]
        following = owners == [readers.get(f"default/s/bars:{index}", "") for index in range(len(KAFKA_FED))]
        return following and len(set(owners)) == len(self._cluster.workers)

    def _note(self, kind, **fields):
        self._history.append({"note": kind, "at": time.monotonic(), **fields})
