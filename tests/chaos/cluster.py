"""The processes under test: Kafka, Redis, three workers and two gateways, all on loopback."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
from contextlib import ExitStack, suppress

import httpx2
import redis

from headstart.infra.broker import Broker
from headstart.infra.settings import ModelSettings, ServerSettings
from headstart.infra.store.redis.connection import LOSSLESS
from headstart.local.processes import free_port
from tests.chaos import node
from tests.support.api import eventually
from tests.support.models import pool_mb, save_tiny_model
from tests.support.servers import kafka_broker

WORKERS, GATEWAYS = ("w1", "w2", "w3"), ("g1", "g2")
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.chaos.node"])


class Node:
    def __init__(self, name, cluster):
        self.name, self._cluster, port = name, cluster, free_port()
        self.url, self.log, self.process = f"http://127.0.0.1:{port}", cluster.folder / f"{name}.log", None
        works = name in WORKERS
        self._settings = ServerSettings(
            port=port,
            data_dir=cluster.folder,
            redis=f"redis://{name}:any-password@127.0.0.1:{cluster.redis.port}",
            kafka=Broker(cluster.kafka) if works else None,
            model=ModelSettings(cluster.model, pool_mb=pool_mb(8000)) if works else None,
        )

    async def start(self):
        self._pipe, theirs = FORKS.Pipe()
        self.process = FORKS.Process(target=node.run, args=(self._settings, self.name in GATEWAYS, theirs, self.log))
        await asyncio.to_thread(self.process.start)
        if self._cluster.bug:
            self.tell(self._cluster.bug)
        async with httpx2.AsyncClient(trust_env=False) as http:

            async def ready():
                assert self.process.is_alive(), self.log.read_text()[-3000:]
                with suppress(httpx2.TransportError):
                    return (await http.get(f"{self.url}/readyz")).is_success

            await eventually(ready, 120)

    def tell(self, command, *arguments):
        self._pipe.send((command, *arguments))

    async def strike(self, command, *arguments):
        """Returns once the fault has happened."""
        self.tell(command, *arguments)
        await eventually(self._pipe.poll)
        assert self._pipe.recv() == "struck"

    def signal(self, number):
        os.kill(self.process.pid, number)

    async def ended(self):
        await eventually(lambda: not self.process.is_alive())
        return self.process.exitcode

    def close(self):
        if self.process and self.process.is_alive():
            self.signal(signal.SIGKILL)
            self.process.join()


class RedisServer:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        folder.mkdir()

    def call(self, *command):
        with redis.Redis(port=self.port, host="127.0.0.1", decode_responses=True, retry=None) as client:
            return client.execute_command(*command)

    async def start(self):
        def ready():
            with suppress(redis.RedisError):
                return self.call("PING")

        self._spawn()
        await eventually(ready)

    def _spawn(self):
        settings = [part for name, value in LOSSLESS.items() for part in (f"--{name}", value)]
        # Each process has a user of its own, so that one alone can be cut off.
        for name in (*WORKERS, *GATEWAYS):
            settings += ["--user", name, "on", "nopass", "~*", "&*", "+@all"]
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", self.folder, "--logfile", "redis.log"]
        # Python ignores SIGXFSZ. Passed on, that makes a write past the file size limit fail as on a full disk.
        self.process = subprocess.Popen(
            ["redis-server", *place, "--save", "", "--repl-diskless-sync-delay", "0", *settings], restore_signals=False
        )

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Cluster:
    def __init__(self, folder):
        self.folder, self.bug, self._broker, self._stack = folder, None, ExitStack(), ExitStack()
        self._kafka_port, self._redis_count = free_port(), 0
        self.kafka, self.model = f"127.0.0.1:{self._kafka_port}", save_tiny_model(folder / "model")
        self.redis = self.new_redis()
        self.workers, self.gateways = ([Node(name, self) for name in names] for names in (WORKERS, GATEWAYS))

    async def start(self):
        await self.redis.start()
        await asyncio.gather(self.start_kafka(), self.workers[0].start())
        await asyncio.gather(*(each.start() for each in (*self.workers[1:], *self.gateways)))

    async def start_kafka(self):
        (folder := self.folder / "kafka").mkdir(exist_ok=True)
        # A topic that is deleted stays so until the suite makes it again.
        (config := folder / "more.properties").write_text("auto.create.topics.enable=false\n")
        await asyncio.to_thread(self._broker.enter_context, kafka_broker(folder, self._kafka_port, config))

    def kill_kafka(self):
        self._broker.close()

    def new_redis(self):
        self._redis_count += 1
        server = RedisServer(self.folder / f"redis{self._redis_count}")
        self._stack.callback(server.close)
        return server

    def owner_of(self, session):
        address = self.redis.call("HGET", f"headstart:v1:{{{session}}}:lease", "owner")
        return next((worker for worker in self.workers if worker.url == address), None)

    def plant(self, bug):
        self.bug = bug
        for worker in self.workers:
            worker.tell(bug)

    def close(self):
        for each in (*self.workers, *self.gateways, self._broker, self._stack):
            each.close()
