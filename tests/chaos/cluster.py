"""The processes under test: Kafka, Redis, three workers and two gateways, all on loopback."""

import asyncio
import multiprocessing
import os
import signal
from contextlib import ExitStack, suppress
from urllib.parse import quote

import httpx2

from headstart.local.processes import free_port
from tests.chaos import node
from tests.chaos.floods import CONFIG
from tests.chaos.redis_setups import SETUPS
from tests.support.api import eventually
from tests.support.models import pool_mb, save_tiny_model
from tests.support.receiver import Receiver
from tests.support.servers import kafka_broker

WORKERS, GATEWAYS = ("w1", "w2", "w3"), ("g1", "g2")
MAX_SESSIONS = 100
FOLDERS = "bench", "engine", "infra", "ingest", "query_gateway", "schemas", "sessions"
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.chaos.node"])


def key_of(session, part):
    return f"headstart:v1:{{{quote(session, safe='')}}}:{part}"


# A topic that is deleted stays so until the suite makes it again. So do deleted messages, which a killed broker
# brings back unless it has saved where its logs start, by default once a minute.
BROKER = """auto.create.topics.enable=false
log.flush.start.offset.checkpoint.interval.ms=500
log.initial.task.delay.ms=0
"""


class Node:
    def __init__(self, name, cluster):
        self.name, self._cluster, port = name, cluster, free_port()
        self.url, self.log, self.process = f"http://127.0.0.1:{port}", cluster.folder / f"{name}.log", None
        # One worker is a gateway too, so that clients can crowd a process that holds leases.
        role = "serve" if name == WORKERS[0] else "worker" if name in WORKERS else "gateway"
        options = {"port": port, "redis": cluster.redis.url(name), "config": cluster.config}
        if name in WORKERS:
            options |= {"kafka": cluster.kafka, "model": cluster.model, "pool-mb": pool_mb(8000)}
            options |= {"data-dir": cluster.folder, "max-sessions": MAX_SESSIONS}
        self._command = [role, *(f"--{option}={value}" for option, value in options.items())]
        if name in WORKERS:
            self._command += [f"--allow-webhook={receiver.host}" for receiver in cluster.receivers.values()]

    async def start(self, *flags):
        self._pipe, theirs = FORKS.Pipe()
        command = [*self._command, *flags]
        if self._cluster.other_code:
            self.process = FORKS.Process(target=node.run_other, args=(command, self._cluster.other_code, self.log))
        else:
            self.process = FORKS.Process(target=node.run, args=(command, theirs, self.log))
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


class Cluster:
    def __init__(self, folder, redis="single", checkout=None):
        self.folder, self.bug, self._broker, self._kafka_port = folder, None, ExitStack(), free_port()
        self.kafka, self.model = f"127.0.0.1:{self._kafka_port}", save_tiny_model(folder / "model")
        self.setup, self.redis = redis, SETUPS[redis](folder, (*WORKERS, *GATEWAYS))
        self.other_code = checkout and _as_installed(checkout, folder / "code")
        # Another checkout may have no alerts.
        self.receivers = {} if checkout else {name: Receiver() for name in ("high", "news", "side")}
        self.config = folder / "headstart.toml"
        self.config.write_text(CONFIG)
        self.workers, self.gateways = ([Node(name, self) for name in names] for names in (WORKERS, GATEWAYS))

    async def start(self):
        await self.redis.start()
        await asyncio.gather(self.start_kafka(), self.workers[0].start())
        await asyncio.gather(*(each.start() for each in (*self.workers[1:], *self.gateways)))

    async def start_kafka(self):
        (folder := self.folder / "kafka").mkdir(exist_ok=True)
        (config := folder / "more.properties").write_text(BROKER)
        await asyncio.to_thread(self._broker.enter_context, kafka_broker(folder, self._kafka_port, config))

    def kill_kafka(self):
        self._broker.close()

    def owner_of(self, session):
        address = self.redis.call("HGET", key_of(session, "lease"), "owner")
        return next((worker for worker in self.workers if worker.url == address), None)

    def plant(self, bug):
        self.bug = bug
        for worker in self.workers:
            worker.tell(bug)

    def close(self):
        for each in (*self.workers, *self.gateways, self._broker, self.redis):
            each.close()
        for receiver in self.receivers.values():
            receiver.stop()


def _as_installed(checkout, folder):
    """Links a checkout's folders into one package, and gives the entry for PYTHONPATH."""
    (package := folder / "headstart").mkdir(parents=True)
    for part in (*(checkout / "headstart").iterdir(), *(checkout / name for name in FOLDERS)):
        (package / part.name).symlink_to(part.resolve())
    return folder
