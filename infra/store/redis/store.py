"""The store on Redis. docs/redis.md describes the keys that users may read."""

import asyncio
from collections.abc import Mapping, Sequence, Set
from itertools import chain
from typing import Any, Self
from urllib.parse import quote

from headstart.infra.store.base import RECEIPTS_KEPT, Lease, Publication, Receipt, Snapshot, Store
from headstart.infra.store.redis.bus import RedisBus
from headstart.infra.store.redis.connection import RedisConnection, reaching_redis
from headstart.infra.store.redis.generation import GenerationWatch
from headstart.schemas.access import DEFAULT_TENANT
from headstart.schemas.sessions import Checkpoint
from headstart.schemas.workers import WorkerInfo
from headstart.sessions.answers.precomputed import HEADER_FIELD

PREFIX = "headstart:v1"
WORKERS, GENERATION = f"{PREFIX}:workers", f"{PREFIX}:era"
SCRIPT_KEYS = ("state", "lease", "ready", "latest", "receipts", "receipt-order")
# Work on every session goes in batches, so that requests are served between them.
BATCH = 128


class RedisStore(Store):
    def __init__(self, connection: RedisConnection, root: Self | None = None, tenant: str = DEFAULT_TENANT) -> None:
        super().__init__(root, tenant)
        self.connection, self._redis = connection, connection.client
        self._prefix = f"{PREFIX}@{tenant}" if root else PREFIX
        self._index = f"{self._prefix}:sessions"
        self._generation: GenerationWatch = root._generation if root else GenerationWatch(connection, GENERATION)
        self._script, self._shared = connection.script("session.lua"), connection.script("shared.lua")
        self.bus = RedisBus(connection, self._prefix)

    @classmethod
    async def open(cls, url: str) -> Self:
        store = cls(await RedisConnection.open(url))
        try:
            await store.check_generation()
        except BaseException:
            await store.close()
            raise
        return store

    def _open_tenant(self, tenant: str) -> Self:
        return type(self)(self.connection, self.root, tenant)

    def key(self, session: str, part: str) -> str:
        """Percent-encoding keeps an id's braces and colons from changing the hash tag or naming another key."""
        return f"{self._prefix}:{{{quote(session, safe='')}}}:{part}"

    @property
    def generation(self) -> int:
        return self._generation.number

    async def check_generation(self) -> None:
        await self._generation.check()

    async def acquire(self, session: str, owner: str, seconds: float) -> Lease | None:
        await self.check_generation()
        generation = None
        # After a loss just before the step, the lease would let an old poll into the emptied session.
        while generation != self.generation:
            generation = self.generation
            # The index is in another hash slot, so it is written first and may name more than exists.
            with reaching_redis():
                await self._redis.sadd(self._index, session)
            epoch = await self._step("acquire", session, owner, round(seconds * 1000), generation)
            await self.check_generation()
        return Lease(session, owner, epoch) if epoch else None

    async def renew(self, leases: Sequence[Lease], seconds: float) -> list[bool]:
        steps = [(lease.session, lease.epoch, round(seconds * 1000)) for lease in leases]
        replies: list[Any] = []
        for start in range(0, len(steps), BATCH):
            replies += await self._steps("renew", steps[start : start + BATCH])
        return list(map(bool, replies))

    async def release(self, lease: Lease) -> None:
        await self._step("release", lease.session, lease.epoch)

    async def lease(self, session: str) -> Lease | None:
        with reaching_redis():
            owner, epoch = await self._redis.hmget(self.key(session, "lease"), "owner", "epoch")
        return Lease(session, owner, int(epoch)) if owner else None

    async def commit(
        self, lease: Lease, checkpoint: Checkpoint, *, keep_latest: bool = True, receipt: Receipt | None = None
    ) -> None:
        state = checkpoint.version, int(checkpoint.exists), checkpoint.model_dump_json(exclude_none=True)
        kept = (receipt.key, receipt.reply, RECEIPTS_KEPT) if receipt else ("",)
        if not await self._step("commit", lease.session, lease.epoch, *state, int(keep_latest), *kept):
            raise lease.lost()

    async def receipt(self, session: str, key: str) -> str | None:
        with reaching_redis():
            reply: str | None = await self._redis.hget(self.key(session, "receipts"), key)
        return reply

    async def publish(self, lease: Lease, version: int, answers: Mapping[str, str], *, complete: bool) -> Publication:
        channel = self.key(lease.session, "pre-positions")
        arguments = lease.epoch, version, channel, HEADER_FIELD, int(complete), *chain(*answers.items())
        return Publication(await self._step("publish", lease.session, *arguments))

    async def remember(self, lease: Lease, version: int, field: str, answer: str) -> None:
        await self._step("remember", lease.session, lease.epoch, version, field, answer)

    async def report_usage(self, lease: Lease, usage: str) -> None:
        await self._step("report_usage", lease.session, lease.epoch, usage)

    async def ready(self, session: str, fields: Sequence[str]) -> list[str | None]:
        with reaching_redis():
            return list(await self.connection.read_fields(self.key(session, "ready"), tuple(fields)))

    async def snapshot(self, session: str) -> Snapshot:
        version, stored, latest = await self._step("snapshot", session)
        return Snapshot(session, version, stored, dict(zip(latest[::2], latest[1::2], strict=True)))

    async def sessions(self) -> list[str]:
        with reaching_redis():
            flags = await self._of_each(sorted(await self._redis.smembers(self._index)), "state", "exists")
        return [session for session, exists in flags.items() if exists == "1"]

    async def orphans(self, owner: str, known: Set[str] = frozenset()) -> list[str]:
        with reaching_redis():
            unknown = (each for each in await self._redis.smembers(self._index) if each not in known)
            owners = await self._of_each(sorted(unknown), "lease", "owner")
            free = [session for session, holder in owners.items() if holder in (None, owner)]
            flags = await self._of_each(free, "state", "exists")
        return [session for session, exists in flags.items() if exists == "1"]

    async def holds_at_least(self, count: int) -> bool:
        with reaching_redis():
            return await self._redis.scard(self._index) >= count and len(await self.sessions()) >= count

    async def announce(self, worker: WorkerInfo, seconds: float) -> None:
        with reaching_redis():
            await self._shared([WORKERS], ["announce", worker.address, round(seconds * 1000), worker.model_dump_json()])

    async def workers(self) -> list[WorkerInfo]:
        with reaching_redis():
            return [WorkerInfo.model_validate_json(worker) for worker in await self._shared([WORKERS], ["workers"])]

    async def table(self, name: str) -> dict[str, str]:
        with reaching_redis():
            return dict(await self._redis.hgetall(f"{self._prefix}:{name}"))

    async def row(self, table: str, key: str) -> str | None:
        with reaching_redis():
            value: str | None = await self._redis.hget(f"{self._prefix}:{table}", key)
        return value

    async def count(self, table: str) -> int:
        with reaching_redis():
            return int(await self._redis.hlen(f"{self._prefix}:{table}"))

    async def put(self, table: str, rows: Mapping[str, str]) -> None:
        with reaching_redis():
            await self._redis.hset(f"{self._prefix}:{table}", mapping=rows)

    async def delete(self, table: str, keys: Sequence[str]) -> None:
        if keys:
            with reaching_redis():
                await self._redis.hdel(f"{self._prefix}:{table}", *keys)

    async def close(self) -> None:
        await self.connection.close()

    async def _of_each(self, sessions: Sequence[str], part: str, field: str) -> dict[str, str | None]:
        values: list[str | None] = []
        for start in range(0, len(sessions), BATCH):
            pipeline = self._redis.pipeline(transaction=False)
            for session in sessions[start : start + BATCH]:
                pipeline.hget(self.key(session, part), field)
            values += await pipeline.execute()
        return dict(zip(sessions, values, strict=True))

    async def _steps(self, name: str, calls: Sequence[Sequence[Any]]) -> list[Any]:
        """Each call is a session and its arguments. Only one server's pipeline loads a script that it lacks."""
        if self.connection.clustered:
            return await asyncio.gather(*(self._step(name, *call) for call in calls))
        with reaching_redis():
            pipeline = self._redis.pipeline(transaction=False)
            for session, *arguments in calls:
                await self._script(self._script_keys(session), [name, *arguments], pipeline)
            return list(await pipeline.execute())

    async def _step(self, name: str, session: str, *arguments: Any) -> Any:
        with reaching_redis():
            return await self._script(self._script_keys(session), [name, *arguments])

    def _script_keys(self, session: str) -> list[str]:
        stem = self.key(session, "")
        return [stem + part for part in SCRIPT_KEYS]
