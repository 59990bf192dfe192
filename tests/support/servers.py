"""Real Redis and Kafka servers on free loopback ports."""

import os
import re
import shutil
import signal
import sys
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import pytest
import redis
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from headstart.local.processes import free_port, listening, local_redis
from tests.support.api import eventually

LOCAL_KAFKA = Path(__file__).parents[2] / "infra" / "deploy" / "local_kafka.py"
_REDIS_DOCS = (Path(__file__).parents[2] / "docs" / "reference" / "redis.md").read_text()
SMALLEST_ACL = re.search(r"ACL SETUSER headstart on >PASSWORD (.*)", _REDIS_DOCS)[1].split()
FOR_A_CLUSTER = re.search(r"`(.*)` \| Redis Cluster", _REDIS_DOCS)[1].replace("\\", "").split()


def require(program, package):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            f"{program} is not installed; on Debian: apt-get install {package}"
        )


def redis_server(folder):
    require("redis-server", "redis-server")
    return local_redis(folder)


@contextmanager
def redis_cluster(folder):
    """Three primaries. Yields the URL of one."""
    require("redis-server", "redis-server")
    with ExitStack() as stack:
        clients = []
        for first, last in ((0, 5000), (5001, 11000), (11001, 16383)):
            (home := folder / str(first)).mkdir()
            url = stack.enter_context(
                local_redis(home, "--cluster-enabled", "yes", "--cluster-port", bus := free_port())
            )
            clients.append(client := stack.enter_context(redis.Redis.from_url(url)))
            client.execute_command("CLUSTER ADDSLOTSRANGE", first, last)
            for earlier in clients[:-1]:
                earlier.execute_command("CLUSTER MEET", "127.0.0.1", url.rpartition(":")[2], bus)
        while any(client.execute_command("CLUSTER INFO")["cluster_state"] != "ok" for client in clients):
            time.sleep(0.05)
        yield url


@contextmanager
def redis_sentinel(folder):
    """A primary, its replica and one Sentinel, whose service is `main`. Yields the URL."""
    require("redis-server", "redis-server")
    with ExitStack() as stack:
        for name in ("primary", "replica"):
            (folder / name).mkdir()
        primary = stack.enter_context(local_redis(folder / "primary", "--repl-diskless-sync-delay", 0))
        primary_port, port = primary.rpartition(":")[2], free_port()
        replica = stack.enter_context(local_redis(folder / "replica", "--replicaof", "127.0.0.1", primary_port))
        with redis.Redis.from_url(replica) as client:
            while client.info("replication")["master_link_status"] != "up":
                time.sleep(0.05)
        (config := folder / "sentinel.conf").write_text(f"sentinel monitor main 127.0.0.1 {primary_port} 1\n")
        place = "--bind", "127.0.0.1", "--port", port, "--dir", folder
        stack.enter_context(listening(["redis-server", config, "--sentinel", *place], port))
        yield f"redis+sentinel://127.0.0.1:{port}/main"


def restricted(url, rules):
    """Gives the URL of a user who has only these rules, on one server or on all of a cluster."""
    with redis.Redis.from_url(url) as client:
        clustered = client.info("cluster")["cluster_enabled"]
        nodes = [f"redis://{each}" for each in client.execute_command("CLUSTER NODES")] if clustered else [url]
    for node in nodes:
        with redis.Redis.from_url(node) as client:
            client.execute_command("ACL SETUSER", "headstart", "reset", "on", ">secret", *rules)
    return url.replace("//", "//headstart:secret@")


@contextmanager
def frozen_redis(url):
    """Keeps one of the tests' own Redis servers from replying until the block ends."""
    with redis.Redis.from_url(url) as client:
        process = client.info("server")["process_id"]
    os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process, signal.SIGCONT)


@contextmanager
def kafka_broker(folder, port=None, config=None):
    require("java", "default-jre-headless")
    require("mvn", "maven")
    port = port or free_port()
    command = [sys.executable, LOCAL_KAFKA, "--port", port, "--data-dir", folder]
    with listening([*command, *(["--config", config] if config else [])], port, gently=False):
        yield f"127.0.0.1:{port}"


@asynccontextmanager
async def kafka_admin(address):
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    try:
        yield admin
    finally:
        await admin.close()


async def create_topics(address, partitions, settings=None):
    """A topic of the same name may still be on its way out."""
    async with kafka_admin(address) as admin:

        async def created():
            wanted = [NewTopic(name, count, 1, topic_configs=settings) for name, count in partitions.items()]
            return not any(error for _, error, *_ in (await admin.create_topics(wanted)).topic_errors)

        await eventually(created)
