"""Redis out of reach, restarted, full, flushed, failed over, and moving a slot."""

import asyncio
import resource
import time
from contextlib import suppress

import redis

from headstart.worker.peers import LEASE_SECONDS
from tests.chaos.cluster import key_of
from tests.chaos.load import SESSIONS
from tests.chaos.redis_setups import HOST, SERVICE
from tests.support.api import eventually

SHARED_KEYS = "headstart:v1:era", "headstart:v1:workers", "headstart:v1:subscriptions"


async def cut_off(stage):
    worker, servers = await stage.victim(), stage.cluster.redis.servers
    for server in servers:
        server.call("ACL", "SETUSER", worker.name, "off")
    assert sum(server.call("CLIENT", "KILL", "USER", worker.name) for server in servers)
    await asyncio.sleep(LEASE_SECONDS + 2)
    for server in servers:
        server.call("ACL", "SETUSER", worker.name, "on")


async def flush(stage):
    async with stage.losing(stage.left_the_log):
        for primary in stage.cluster.redis.primaries():
            primary.call("FLUSHALL")


async def fill_memory(stage):
    primaries, since = stage.cluster.redis.primaries(), time.monotonic()
    for primary in primaries:
        primary.call("CONFIG", "SET", "maxmemory", 1)
    await eventually(lambda: any("maxmemory" in str(call) and call["done"] > since for call in stage.history[-50:]))
    await asyncio.sleep(stage.draws.choice([0, LEASE_SECONDS + 1]))
    for primary in primaries:
        primary.call("CONFIG", "SET", "maxmemory", 0)


async def restart(stage):
    (server,) = stage.cluster.redis.servers
    server.close()
    await asyncio.sleep(stage.draws.choice([0, 1, LEASE_SECONDS + 1]))
    await server.start()


async def fill_disk(stage):
    """Redis cannot append to its file, and ends."""
    (server,) = stage.cluster.redis.servers
    newest = max(server.folder.glob("appendonlydir/*.incr.aof"), key=lambda file: file.stat().st_mtime)
    limit = newest.stat().st_size + stage.draws.randint(10_000, 20_000)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (limit, limit))
    await eventually(lambda: server.process.poll() is not None)
    await server.start()


async def fail_over(stage):
    """A replica that stopped following a while ago takes the primary's place, and its address."""
    setup = stage.cluster.redis
    primary, replica = setup.servers[0], setup.new_server()
    await replica.start()
    replica.call("REPLICAOF", HOST, primary.port)
    await eventually(lambda: replica.replication["master_link_status"] == "up")
    replica.call("REPLICAOF", "NO", "ONE")
    await asyncio.sleep(stage.draws.uniform(1, 2))
    version = "HGET", key_of("K0", "state"), "version"
    await eventually(lambda: primary.call(*version) != replica.call(*version))
    async with stage.losing({}):
        primary.close()
        replica.call("CONFIG", "SET", "port", primary.port)
        replica.port, setup.servers = primary.port, [replica]


async def kill_under_sentinel(stage):
    setup = stage.cluster.redis
    await eventually(lambda: all(sentinel.could_fail_over() for sentinel in setup.sentinels))
    primary, replica = setup.servers
    await _leave_behind(stage, primary, replica, "K0")
    async with stage.losing({}):
        _kill(primary, replica)
        await _until_sentinels_name(setup, replica)
    await primary.start("--replicaof", HOST, replica.port)


async def ask_sentinel_to_fail_over(stage):
    """The former primary stays up, and takes writes until a Sentinel tells it otherwise."""
    setup = stage.cluster.redis

    def accepted():
        with suppress(redis.ResponseError):
            return setup.sentinels[0].call("SENTINEL", "FAILOVER", SERVICE)

    await eventually(lambda: all(sentinel.could_fail_over() for sentinel in setup.sentinels))
    async with stage.losing({}):
        await eventually(accepted)
        await _until_sentinels_name(setup, setup.servers[1])


async def kill_sentinel(stage):
    sentinel = stage.cluster.redis.sentinels[0]
    async with stage.calm("a Sentinel's death"):
        sentinel.close()
        await asyncio.sleep(2)
    await sentinel.start()


async def kill_in_cluster(stage):
    setup, session = stage.cluster.redis, stage.draws.choice(SESSIONS)
    await eventually(setup.whole)
    primary = setup.primary_of(key_of(session, "state"))
    replica = next(each for each in setup.servers if each.replication.get("master_port") == primary.port)
    await _leave_behind(stage, primary, replica, session)
    others = [server for server in setup.servers if server is not primary]
    async with stage.losing({}):
        _kill(primary, replica)
        await eventually(lambda: replica.replication["role"] == "master")
        await eventually(lambda: all("cluster_state:ok" in server.call("CLUSTER", "INFO") for server in others))
    await primary.start()
    await eventually(lambda: primary.replication["role"] == "slave")


async def move_slot(stage):
    """The keys go one by one, so for a while a session's are on two servers. No write may be lost."""
    setup = stage.cluster.redis
    key = stage.draws.choice([*(key_of(session, "state") for session in SESSIONS), *SHARED_KEYS])
    await eventually(setup.whole)
    source, primaries = setup.primary_of(key), setup.primaries()
    target = stage.draws.choice([primary for primary in primaries if primary is not source])
    slot, (source_id, target_id) = source.call("CLUSTER", "KEYSLOT", key), map(_id_of, (source, target))
    target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    while left := source.call("CLUSTER", "GETKEYSINSLOT", slot, 100):
        await asyncio.sleep(stage.draws.uniform(0, 0.6))
        source.call("MIGRATE", HOST, target.port, stage.draws.choice(left), 0, 5000)
    await asyncio.sleep(stage.draws.uniform(0, 1))
    for primary in dict.fromkeys([target, source, *primaries]):
        primary.call("CLUSTER", "SETSLOT", slot, "NODE", target_id)
    await eventually(lambda: setup.primary_of(key) is target)
    assert target.call("EXISTS", key)


def _kill(primary, replica):
    primary.close()
    replica.call("CONFIG", "SET", "masteruser", "", "masterauth", "")


def _id_of(server):
    return server.call("CLUSTER", "MYID")


async def _leave_behind(stage, primary, replica, session):
    """Stops the replication until the primary has committed more, so that the failover really loses writes."""
    replica.call("CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong")
    assert replica.call("CLIENT", "KILL", "TYPE", "master")
    version = "HGET", key_of(session, "state"), "version"
    before = primary.call(*version)
    await eventually(lambda: primary.call(*version) != before)
    await asyncio.sleep(stage.draws.uniform(0, 1))
    assert replica.replication["master_link_status"] == "down"


async def _until_sentinels_name(setup, replica):
    await eventually(lambda: all(sentinel.primary_port == replica.port for sentinel in setup.sentinels))
    setup.servers.reverse()
