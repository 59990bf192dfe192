"""The connections to one Redis server or to a Redis Cluster, and what those servers say of themselves."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError, ResponseError

from headstart.infra.store.redis.hash_reader import HashReader
from headstart.schemas.errors import InvalidInput, Unavailable

TIMEOUT_SECONDS = 5
CONNECTIONS = 256
OLDEST_VERSION = 7
LOSSLESS = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


@contextmanager
def reaching_redis() -> Iterator[None]:
    """The client uses `wait_for`, which on Python 3.11 can swallow a cancellation. That is made good here."""
    task = asyncio.current_task()
    cancellations = task.cancelling() if task else 0
    try:
        yield
    except (RedisError, RedisClusterException, OSError) as error:
        raise Unavailable(f"Redis is unavailable: {str(error) or 'it did not reply in time'}") from error
    if task and task.cancelling() > cancellations:
        raise asyncio.CancelledError


@dataclass(frozen=True)
class RedisNode:
    run_id: str
    promoted: bool
    """Whether it has been a replica."""
    call: Any

    async def risky_settings(self) -> list[str] | None:
        """The settings that it lacks to lose no write. None if it will not say, like most managed services."""
        with suppress(ResponseError):
            found = await self.call("CONFIG GET", *LOSSLESS)
            return [f"{name} {wanted}" for name, wanted in LOSSLESS.items() if found.get(name) != wanted]
        return None


class _QueueingCluster(RedisCluster):
    """The cluster's client fails a command once all its connections are busy. This one queues it."""

    room: asyncio.Semaphore

    async def execute_command(self, *arguments: Any, **options: Any) -> Any:
        # A command can send another to find its keys, and that one must not wait for a place.
        if str(arguments[0]).startswith("COMMAND"):
            return await super().execute_command(*arguments, **options)
        async with asyncio.timeout(2 * TIMEOUT_SECONDS), self.room:
            return await super().execute_command(*arguments, **options)


class RedisConnection:
    def __init__(self, client: Any) -> None:
        self.client, self.clustered = client, isinstance(client, RedisCluster)
        self._reader = None if self.clustered else HashReader(client, TIMEOUT_SECONDS)
        self.read_fields = self._reader.read if self._reader else client.hmget

    @classmethod
    async def open(cls, url: str) -> Self:
        """Any one node's URL leads to its whole cluster."""
        options: dict[str, Any] = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), TIMEOUT_SECONDS)
        options["decode_responses"] = True
        try:
            pool = BlockingConnectionPool.from_url(url, max_connections=CONNECTIONS, timeout=TIMEOUT_SECONDS, **options)
        except ValueError:
            raise InvalidInput("--redis must be a URL such as redis://127.0.0.1:6379") from None
        client = Redis.from_pool(pool)
        with reaching_redis():
            about = await client.info()
            if int(str(about["redis_version"]).split(".")[0]) < OLDEST_VERSION:
                raise Unavailable(f"this Redis is version {about['redis_version']}: upgrade it to {OLDEST_VERSION}")
            if not about.get("cluster_enabled"):
                return cls(client)
            await client.aclose()
            # A commit whose reply was lost must not be sent again behind our back.
            cluster: Any = _QueueingCluster.from_url(
                url, max_connections=2 * CONNECTIONS, retry=Retry(NoBackoff(), 0), **options
            )
            cluster.room = asyncio.Semaphore(CONNECTIONS)
            return cls(await cluster.initialize())

    def script(self, name: str) -> Any:
        return self.client.register_script(Path(__file__).with_name(name).read_text())

    async def servers(self) -> AsyncIterator[RedisNode]:
        """Yields the servers that take writes."""
        if self.clustered:
            await self.client.initialize()
        send = self.client.execute_command
        for call in [partial(send, target_nodes=n) for n in self.client.get_primaries()] if self.clustered else [send]:
            about = await call("INFO", "server", "replication")
            if about["role"] == "master":
                yield RedisNode(str(about["run_id"]), about.get("second_repl_offset", -1) >= 0, call)

    async def warnings(self) -> list[str]:
        with reaching_redis():
            found = [await server.risky_settings() async for server in self.servers()]
        if None in found:
            wanted = ", ".join(f"{name} {value}" for name, value in LOSSLESS.items())
            return [f"Redis does not show its settings. It loses no write only with: {wanted}"]
        lacking = sorted({setting for settings in found for setting in settings or ()})
        return [f"Redis can lose acknowledged records unless it is set to: {', '.join(lacking)}"] if lacking else []

    async def close(self) -> None:
        if self._reader:
            await self._reader.close()
        await self.client.aclose()
