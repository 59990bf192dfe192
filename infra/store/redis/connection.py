"""The connections to one Redis server, to a Cluster or to Sentinel's primary, and what those say of themselves."""

import asyncio
import logging
import math
import uuid
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Self

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError, OutOfMemoryError, RedisClusterException, RedisError, ResponseError

from headstart.infra.store.journal import Room
from headstart.infra.store.redis import permissions, sentinel
from headstart.infra.store.redis.batcher import Batcher
from headstart.infra.store.redis.hash_reader import HashReader
from headstart.infra.tasks.background import repeat, stop
from headstart.schemas.errors import InvalidInput, StoreFull, Unavailable

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5
CONNECTIONS = 256
UPKEEP_CONNECTIONS = 8
# How long a command waits for a free connection. Only a Redis that hangs keeps all of them busy for that long.
QUEUE_SECONDS = 60
FOLLOW_SECONDS = 0.5
OLDEST_VERSION = 7
LOSSLESS = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
MARK = "script:"
# With this first line, Redis refuses a script whenever it would refuse a write.
AS_A_WRITE = "#!lua\nreturn 1"
CROWDED = 0.9
FULL = "Redis has reached its maxmemory, and takes nothing new: delete sessions, or raise maxmemory"


@contextmanager
def reaching_redis() -> Iterator[None]:
    """Turns the client's errors into ours, and raises a cancellation that Python 3.11's `wait_for` swallowed."""
    task = asyncio.current_task()
    cancellations = task.cancelling() if task else 0
    try:
        yield
    except OutOfMemoryError as error:
        raise StoreFull(FULL) from error
    except (RedisError, RedisClusterException, OSError) as error:
        raise Unavailable(f"Redis is unavailable: {str(error) or 'it did not reply in time'}") from error
    if task and task.cancelling() > cancellations:
        raise asyncio.CancelledError


def as_dict(flat: list[Any]) -> dict[Any, Any]:
    """Pairs a reply that lists names and values in turn."""
    return dict(zip(flat[::2], flat[1::2], strict=True))


@dataclass(frozen=True)
class RedisNode:
    run_id: str
    """If the user may not run INFO, this names a script that we left in the cache. No restart or replica keeps one."""
    promotion: str | None
    """Names its last change from replica to primary, if there was one."""
    call: Any

    @property
    def ids(self) -> frozenset[str]:
        """A server that was a replica for a while is primary again under the same `run_id`, but not the same data."""
        return frozenset({self.run_id, f"{self.run_id}/{self.promotion}"} if self.promotion else {self.run_id})

    async def may_have_lost_writes(self) -> bool:
        """Judges a server that is new to the store. A mark does not tell a restart from a promotion."""
        return bool(self.promotion) or self.run_id.startswith(MARK) or await _risky_settings(self.call) != []


async def _risky_settings(call: Any) -> list[str] | None:
    """The settings that a server lacks to lose no write. None if it will not say, like most managed services."""
    with suppress(ResponseError):
        found = await call("CONFIG GET", *LOSSLESS)
        return [f"{name} {wanted}" for name, wanted in LOSSLESS.items() if found.get(name) != wanted]
    return None


async def _hello(call: Any) -> dict[str, Any]:
    """Gives what every user may know of a server, under INFO's names. Protocol 2 has it as a flat list."""
    reply = await call("HELLO")
    about = reply if isinstance(reply, dict) else as_dict(reply)
    mode = about["mode"]
    named = {"redis_version": about["version"], "redis_mode": mode, "cluster_enabled": mode == "cluster"}
    return named | {"role": about.get("role")}


async def _info(call: Any, *sections: str) -> dict[str, Any]:
    """Reads INFO, or else HELLO for a user from whom `-@dangerous` has taken that."""
    try:
        return dict(await call("INFO", *sections))
    except NoPermissionError:
        return await _hello(call)


class _QueueingCluster(RedisCluster):
    """A cluster's client that queues a command while all connections are busy. The library's fails it."""

    room: asyncio.Semaphore

    async def execute_command(self, *arguments: Any, **options: Any) -> Any:
        # A command can send another to find its keys, and that one must not wait for a place.
        if str(arguments[0]).startswith("COMMAND"):
            return await super().execute_command(*arguments, **options)
        async with asyncio.timeout(QUEUE_SECONDS), self.room:
            return await super().execute_command(*arguments, **options)


class RedisConnection:
    def __init__(self, client: Any, upkeep: Any, sentinels: sentinel.Sentinels | None = None) -> None:
        self.client = client
        self.clustered = isinstance(client, RedisCluster)
        self.upkeep = upkeep
        """A client for leases and heartbeats alone, so that they never wait behind requests."""
        self._reader = None if self.clustered else HashReader(client, TIMEOUT_SECONDS)
        self.read_fields = self._reader.read if self._reader else client.hmget
        self.batcher = None if self.clustered else Batcher(client)
        self._sentinels = sentinels
        self._primary: tuple[str, int] | None = None
        self._following: list[asyncio.Task[None]] = []

    @classmethod
    async def open(cls, url: str) -> Self:
        """Connects to a server, to Sentinel's primary, or through any one node to its whole cluster."""
        sentinels = sentinel.Sentinels(url) if url.startswith(sentinel.SCHEMES) else None
        sizes = CONNECTIONS, UPKEEP_CONNECTIONS
        try:
            connection = cls(_client(url, sentinels, CONNECTIONS), _client(url, sentinels, sizes[1]), sentinels)
        except (ValueError, TypeError):
            raise InvalidInput(f"--redis must be a URL such as redis://127.0.0.1:6379, or {sentinel.FORM}") from None
        try:
            await connection._follow_primary()
            with reaching_redis():
                about = await _info(connection.client.execute_command)
                if int(str(about["redis_version"]).split(".")[0]) < OLDEST_VERSION:
                    raise Unavailable(f"this Redis is version {about['redis_version']}: upgrade it to {OLDEST_VERSION}")
                if about.get("redis_mode", about.get("server_mode")) == "sentinel":
                    raise InvalidInput(f"--redis names a Sentinel: write it as {sentinel.FORM}")
                if about.get("cluster_enabled"):
                    await permissions.check_for_cluster(connection.client.execute_command)
                    await connection.close()
                    connection = cls(*(_cluster_client(url, size) for size in sizes))
                    await connection.client.initialize()
                    await connection.upkeep.initialize()
        except BaseException:
            await connection.close()
            raise
        if sentinels:
            following = repeat("asking Sentinel for the primary", connection._follow_primary, FOLLOW_SECONDS)
            connection._following.append(asyncio.create_task(following))
        return connection

    def script(self, *files: str, upkeep: bool = False) -> Any:
        text = "".join(Path(__file__).with_name(name).read_text() for name in ("full.lua", *files))
        return (self.upkeep if upkeep else self.client).register_script(text)

    async def check_permissions(self, prefix: str) -> None:
        with reaching_redis():
            for call in await self._primaries():
                await permissions.check(call, prefix)

    async def servers(self, known: Collection[str]) -> AsyncIterator[RedisNode]:
        """Yields the servers that take writes. One with a `known` mark goes by it, so that all users agree."""
        marks = [each.removeprefix(MARK) for each in known if each.startswith(MARK)]
        for call in await self._primaries():
            held = list(compress(marks, await call("SCRIPT EXISTS", *marks))) if marks else []
            about = await (_hello(call) if held else _info(call, "server", "replication"))
            if about["role"] != "master":
                continue
            if "run_id" in about:
                promotion = str(about["master_replid2"]) if about.get("second_repl_offset", -1) >= 0 else None
                yield RedisNode(str(about["run_id"]), promotion, call)
            else:
                mark = held[0] if held else await call("SCRIPT LOAD", f"return 'headstart {uuid.uuid4().hex}'")
                yield RedisNode(MARK + mark, None, call)

    async def check_writable(self) -> None:
        with reaching_redis():
            for call in await self._primaries():
                try:
                    script = await call("SCRIPT LOAD", AS_A_WRITE)
                except ResponseError:
                    continue  # a service that only speaks Redis's protocol may not know that line
                await call("EVALSHA", script, 0)

    async def room(self) -> Room:
        """Says how full Redis is. A cluster spreads sessions evenly, so its smallest node counts for all."""
        with reaching_redis():
            nodes = [await _info(call, "memory") for call in await self._primaries()]
        limits = [node.get("maxmemory") or math.inf for node in nodes]
        used = [node.get("used_memory", 0) - node.get("mem_not_counted_for_evict", 0) for node in nodes]
        crowded = any(each > CROWDED * limit for each, limit in zip(used, limits, strict=True))
        if not all("maxmemory" in node for node in nodes):
            try:
                await self.check_writable()
            except StoreFull:
                crowded = True
            return Room(crowded=crowded)
        free = min(limit - each for each, limit in zip(used, limits, strict=True))
        return Room(min(limits) * len(limits), crowded, free * len(limits))

    async def warnings(self) -> list[str]:
        with reaching_redis():
            found = [await _risky_settings(call) for call in await self._primaries()]
        if None in found:
            wanted = ", ".join(f"{name} {value}" for name, value in LOSSLESS.items())
            return [f"Redis does not show its settings. It loses no write only with: {wanted}"]
        lacking = sorted({setting for settings in found for setting in settings or ()})
        return [f"Redis can lose acknowledged records unless it is set to: {', '.join(lacking)}"] if lacking else []

    async def close(self) -> None:
        await stop(*self._following)
        for part in (self.batcher, self._reader, self._sentinels):
            if part:
                await part.close()
        await self.client.aclose()
        await self.upkeep.aclose()

    async def _primaries(self) -> list[Any]:
        """Gives for each a function that sends it a command."""
        if not self.clustered:
            return [self.upkeep.execute_command]
        await self.upkeep.initialize()
        return [partial(self.upkeep.execute_command, target_nodes=node) for node in self.upkeep.get_primaries()]

    async def _follow_primary(self) -> None:
        """Leaves a former primary, which may take writes and show old answers until Sentinel reaches it."""
        if not self._sentinels or not self._reader:
            return
        with reaching_redis():
            primary = await self._sentinels.primary()
        former = self._primary
        self._primary = primary
        if former and former != primary:
            log.warning("Sentinel has made %s:%d the primary", *primary)
            await self._reader.close()
            closing = (client.connection_pool.disconnect() for client in (self.upkeep, self.client))
            await asyncio.gather(*closing, return_exceptions=True)


def _options() -> dict[str, Any]:
    """Gives the clients' options. Damaged bytes are still read, so that they fail only what they belong to."""
    timeouts = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), TIMEOUT_SECONDS)
    return {"decode_responses": True, "encoding_errors": "replace", **timeouts}


def _client(url: str, sentinels: sentinel.Sentinels | None, connections: int) -> Redis:
    make = sentinels.pool if sentinels else partial(BlockingConnectionPool.from_url, url)
    return Redis.from_pool(make(max_connections=connections, timeout=QUEUE_SECONDS, **_options()))


def _cluster_client(url: str, connections: int) -> Any:
    # A commit whose reply was lost must not be sent again behind our back.
    cluster: Any = _QueueingCluster.from_url(
        url, max_connections=2 * connections, retry=Retry(NoBackoff(), 0), **_options()
    )
    cluster.room = asyncio.Semaphore(connections)
    return cluster
