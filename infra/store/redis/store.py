"""The store on Redis. docs/reference/redis.md describes the keys that users may read."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from enum import IntEnum
from itertools import chain
from typing import Any, Self

import orjson

from headstart.infra.store import base
from headstart.infra.store.base import RECEIPTS_KEPT, Lease, Publication, Receipt, Store
from headstart.infra.store.extract import Extract
from headstart.infra.store.journal import ROW_OVERHEAD, Journaled, Retention, Room, Weighed
from headstart.infra.store.redis.bus import RedisBus
from headstart.infra.store.redis.connection import RedisConnection, as_dict, reaching_redis
from headstart.infra.store.redis.generation import GenerationWatch
from headstart.infra.store.redis.scripts import SessionScripts, stem_of
from headstart.infra.store.snapshot import Snapshot
from headstart.schemas.access import DEFAULT_TENANT
from headstart.schemas.base import parsed
from headstart.schemas.errors import HeadstartError, Unavailable
from headstart.schemas.history import Kind
from headstart.schemas.sessions import FORMAT
from headstart.schemas.workers import WorkerInfo
from headstart.sessions.answers.precomputed import HEADER_FIELD
from headstart.sessions.state.parts import HEAD
from headstart.sessions.write_set import WriteSet

PREFIX = "headstart:v1"
WORKERS = f"{PREFIX}:workers"
GENERATION = f"{PREFIX}:era"
# Format 1 left deleted sessions in the index. So many are taken out at a time.
RETIRED_AT_ONCE = 100


class _Status(IntEnum):
    """The bits of the `status` step's reply."""

    EXISTS = 1
    OURS = 2
    THEIRS = 4


class RedisStore(Store):
    """The index lists the sessions that exist or are being made. It is in another hash slot than they are.

    So a session is added once its lease is held, and whoever removes one looks afterwards whether that was right.
    """

    def __init__(self, connection: RedisConnection, root: Self | None = None, tenant: str = DEFAULT_TENANT) -> None:
        super().__init__(root, tenant)
        self.connection = connection
        self._redis = connection.client
        self._prefix = f"{PREFIX}@{tenant}" if root else PREFIX
        self._index = f"{self._prefix}:sessions"
        self._deleted = f"{self._prefix}:deleted"
        self._floor = f"{self._prefix}:version-floor"
        self._known_floor = 0
        self._generation: GenerationWatch = root._generation if root else GenerationWatch(connection, GENERATION)
        self._scripts = SessionScripts(connection, self._prefix, upkeep=False)
        self._upkeep_scripts = SessionScripts(connection, self._prefix, upkeep=True)
        self._shared = connection.script("shared.lua")
        self._upkeep_shared = connection.script("shared.lua", upkeep=True)
        self._permitted = False
        self.bus = RedisBus(connection, self._prefix)

    @classmethod
    async def open(cls, url: str) -> Self:
        store = cls(await RedisConnection.open(url))
        try:
            await store.check_permissions()
            await store.check_generation()
        except BaseException:
            await store.close()
            raise
        return store

    def _open_tenant(self, tenant: str) -> Self:
        return type(self)(self.connection, self.root, tenant)

    async def check_permissions(self) -> None:
        if not self._permitted:
            await self.connection.check_permissions(self._prefix)
            self._permitted = True

    async def check_writable(self) -> None:
        await self.connection.check_writable()

    async def room(self) -> Room:
        return await self.connection.room()

    def key(self, session: str, part: str) -> str:
        return stem_of(self._prefix, session) + part

    @property
    def generation(self) -> int:
        return self._generation.number

    async def check_generation(self) -> None:
        await self._generation.check()

    async def upgrade(self) -> list[WorkerInfo]:
        # Listed first: a worker of this release announces itself only after an upgrade, which the check then shows.
        workers = await self.workers()
        await self.check_generation()
        if (found := self._generation.format) < FORMAT:
            if workers:
                return workers
            if found == 1:
                await self.root.put(base.FORMATS_TABLE, {base.UPGRADED_FROM: "1"}, even_if_full=True)
        await self._generation.upgrade()
        return []

    async def acquire(self, session: str, owner: str, seconds: float, limit: int | None = None) -> Lease | None:
        await self.check_generation()
        generation, epoch = None, 0
        # After a loss just before the step, the lease would let an old poll into the emptied session.
        while generation != self.generation or epoch <= self._known_floor:
            generation = self.generation
            epoch = await self._step(
                "acquire", session, owner, round(seconds * 1000), max(generation, self._known_floor)
            )
            await self.check_generation()
            if not epoch:
                return None
            await self.version_floor()
        lease = Lease(session, owner, epoch)
        with reaching_redis():
            admitted = await self._shared([self._index], ["add_within", session, limit or 2**53])
        if not admitted:
            await self.release(lease)
            raise base.no_room(limit or 0)
        return lease

    async def version_floor(self) -> int:
        with reaching_redis():
            stored = await self._redis.get(self._floor) or ""
        self._known_floor = max(self._known_floor, int(stored) if stored.isdecimal() else 0)
        return self._known_floor

    async def renew(self, leases: Sequence[Lease], seconds: float) -> list[bool]:
        sessions = [lease.session for lease in leases]
        epochs = [str(lease.epoch) for lease in leases]
        replies = await self._upkeep_scripts.for_many("renew", sessions, round(seconds * 1000), epochs)
        if replies and isinstance(replies[0], Unavailable) and not any(isinstance(each, int) for each in replies):
            raise replies[0]
        return [reply != 0 for reply in replies]

    async def release(self, lease: Lease) -> None:
        if await self._step("release", lease.session, lease.epoch):
            await self._retire(lease.session)

    async def lease(self, session: str) -> Lease | None:
        with reaching_redis():
            owner, epoch = await self._redis.hmget(self.key(session, "lease"), "owner", "epoch")
        return Lease(session, owner, int(epoch)) if owner and epoch and epoch.isdecimal() else None

    async def commit(self, lease: Lease, writes: WriteSet, receipt: Receipt | None = None) -> bool:
        kept = (receipt.key, receipt.reply, RECEIPTS_KEPT) if receipt else ("",)
        encoded = _encoded(writes, self.retention)
        if not (reply := await self._scripts.step_with_others("commit", lease.session, lease.epoch, encoded, *kept)):
            raise lease.lost()
        return bool(reply > 0)

    async def receipt(self, session: str, key: str) -> str | None:
        with reaching_redis():
            reply: str | None = await self._redis.hget(self.key(session, "receipts"), key)
        return reply

    async def publish(self, lease: Lease, writes: WriteSet) -> Publication:
        arguments = (
            lease.epoch,
            _encoded(writes, self.retention),
            self.key(lease.session, "pre-positions"),
            HEADER_FIELD,
        )
        return Publication(await self._scripts.step_with_others("publish", lease.session, *arguments))

    async def journaled(self, session: str) -> Journaled:
        outbox, newest = await self._step("journaled", session)
        return Journaled(as_dict(outbox), newest)

    async def history(
        self, session: str, kinds: Sequence[Kind], start: int, count: int
    ) -> dict[Kind, list[tuple[int, str]]]:
        replies = await self._step("history", session, start, count, *kinds)
        return {
            kind: [(int(entry_id.partition("-")[0]), fields[-1]) for entry_id, fields in entries]
            for kind, entries in zip(kinds, replies, strict=True)
        }

    async def _weigh(self, session: str, kind: Kind, start: int, most: int) -> Weighed:
        reply = await self._step("weigh", session, kind, start, base.WEIGHED_AT_ONCE, most, ROW_OVERHEAD)
        return Weighed(*map(int, reply))

    async def _trim(self, session: str, kind: Kind, first: int) -> None:
        await self._step("trim", session, kind, first, self.retention.rows, math.ceil(self.retention.seconds * 1000))

    async def delivered(self, entries: Sequence[tuple[str, str]]) -> None:
        by_session: defaultdict[str, list[str]] = defaultdict(list)
        for session, name in entries:
            by_session[session].append(name)
        pipeline = self._redis.pipeline(transaction=False)
        for session, names in by_session.items():
            pipeline.hdel(self.key(session, "outbox"), *names)
        with reaching_redis():
            await pipeline.execute()

    async def remember(self, lease: Lease, version: int, field: str, answer: str) -> None:
        await self._step("remember", lease.session, lease.epoch, version, field, answer)

    async def report_usage(self, lease: Lease, usage: str) -> None:
        await self._scripts.step_with_others("report_usage", lease.session, lease.epoch, usage)

    async def ready(self, session: str, fields: Sequence[str]) -> list[str | None]:
        with reaching_redis():
            return list(await self.connection.read_fields(self.key(session, "ready"), tuple(fields)))

    async def snapshot(self, session: str, *, whole: bool = False) -> Snapshot:
        return _snapshot(session, await self._step("snapshot", session, int(whole)), whole)

    async def _snapshots(self, sessions: Sequence[str]) -> list[Snapshot]:
        return list(map(_snapshot, sessions, await self._scripts.steps("snapshot", sessions)))

    async def extracts(
        self, sessions: Sequence[str], bars: int, columns: Sequence[int], fields: Sequence[str]
    ) -> list[Extract | HeadstartError | None]:
        found: list[Extract | HeadstartError | None] = []
        replies = await self._scripts.for_many("extract", sessions, orjson.dumps([bars, columns, fields]))
        for session, reply in zip(sessions, replies, strict=True):
            if isinstance(reply, Unavailable):
                found.append(reply)
            elif extract := _extract(reply, len(columns)):
                found.append(extract)
            else:
                found.append(await Extract.of_snapshot(await self.snapshot(session, whole=True), bars, columns, fields))
        return found

    async def sessions(self) -> list[str]:
        listed, found = await self._statuses("", frozenset())
        existing = []
        for session, status in zip(listed, found, strict=True):
            if isinstance(status, Unavailable):
                raise status
            if status & _Status.EXISTS:
                existing.append(session)
        return existing

    async def orphans(self, owner: str, known: Set[str] = frozenset(), elsewhere: int = 0) -> list[str]:
        with reaching_redis():
            if await self._redis.scard(self._index) == len(known) + elsewhere:
                return []
        statuses = dict(zip(*await self._statuses(owner, known), strict=True))
        for session in [session for session, status in statuses.items() if status == 0][:RETIRED_AT_ONCE]:
            await self._retire(session)
        free = int(_Status.EXISTS), _Status.EXISTS | _Status.OURS
        return [session for session, status in statuses.items() if status in free]

    async def holds_at_least(self, count: int) -> bool:
        with reaching_redis():
            return bool(await self._redis.scard(self._index) >= count)

    async def announce(self, worker: WorkerInfo, seconds: float) -> None:
        arguments = ["announce", worker.address, round(seconds * 1000), worker.model_dump_json()]
        with reaching_redis():
            await self._upkeep_shared([WORKERS], arguments)

    async def workers(self, *, heartbeat: bool = False) -> list[WorkerInfo]:
        with reaching_redis():
            rows = await (self._upkeep_shared if heartbeat else self._shared)([WORKERS], ["workers"])
        return [worker for row in rows if (worker := parsed(WorkerInfo, row))]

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

    async def put(self, table: str, rows: Mapping[str, str], *, even_if_full: bool = False) -> None:
        with reaching_redis():
            if even_if_full:
                await self._shared([f"{self._prefix}:{table}"], ["put_rows", *chain(*rows.items())])
            else:
                await self._redis.hset(f"{self._prefix}:{table}", mapping=rows)

    async def swap(
        self,
        table: str,
        key: str,
        expected: str | None,
        value: str,
        max_rows: int | None = None,
        *,
        even_if_full: bool = False,
    ) -> bool:
        arguments = key, int(expected is not None), expected or "", value, "" if max_rows is None else max_rows
        with reaching_redis():
            return bool(await self._shared([f"{self._prefix}:{table}"], ["swap_row", *arguments, int(even_if_full)]))

    async def delete_unchanged(self, table: str, key: str, expected: str) -> None:
        with reaching_redis():
            await self._shared([f"{self._prefix}:{table}"], ["delete_row", key, expected])

    async def delete(self, table: str, keys: Sequence[str]) -> None:
        if keys:
            with reaching_redis():
                await self._redis.hdel(f"{self._prefix}:{table}", *keys)

    async def close(self) -> None:
        await self.connection.close()

    async def _statuses(self, owner: str, known: Set[str]) -> tuple[list[str], list[int | Unavailable]]:
        """Gives the sessions in the index that are not known, sorted, and the status of each."""
        with reaching_redis():
            listed = sorted(each for each in await self._redis.smembers(self._index) if each not in known)
        return listed, await self._scripts.for_many("status", listed, owner)

    async def _retire(self, session: str) -> None:
        """Moves a session that does not exist from the index to the deleted, and purges the oldest of those."""
        with reaching_redis():
            oldest = await self._shared([self._deleted], ["enqueue", session, base.DELETED_KEPT])
            # A cancellation between its two steps could leave a session that exists out of the index.
            await asyncio.shield(self._unlist(session))
            for each in oldest:
                floor = 0
                while floor := await self._step("purge", each, floor):
                    await self._shared([self._floor], ["raise", floor])
                await self._redis.zrem(self._deleted, each)

    async def _unlist(self, session: str) -> None:
        await self._redis.srem(self._index, session)
        if await self._step("status", session, ""):
            await self._shared([self._index], ["add_within", session, 2**53])

    async def _step(self, name: str, session: str, *arguments: Any) -> Any:
        return await self._scripts.step(name, session, *arguments)


def _snapshot(session: str, reply: Sequence[Any], whole: bool = False) -> Snapshot:
    version, stored, latest, live = reply
    parts = as_dict(stored)
    if HEAD not in parts:
        parts = {HEAD: ""} if live else {}
    return Snapshot(session, version, parts, as_dict(latest), bool(live), whole)


def _extract(reply: Sequence[Any], count: int) -> Extract | None:
    """`count` is how many columns were asked for."""
    try:
        version, parts, start, end, *rest = reply
        return Extract.of_texts(int(version), parts, start, end, rest[:count], rest[count:])
    except (ValueError, TypeError):
        return None


def _encoded(writes: WriteSet, retention: Retention) -> bytes:
    """Writes a write set as one argument, since a script takes few. Numbers go as text, or Lua would round them."""
    kept = writes.rows if all(retention) else {}
    return orjson.dumps(
        {
            "version": str(writes.version),
            "exists": writes.exists,
            "follows": str(writes.follows),
            "whole": writes.whole,
            "keep_latest": writes.keep_latest,
            "complete": writes.complete,
            "parts": writes.parts,
            "answers": writes.answers,
            "rows": {kind: [(str(number), row) for number, row in rows] for kind, rows in kept.items()},
            "retention": (str(retention.rows), str(retention.oldest_number), str(math.ceil(retention.seconds * 1000))),
            "outbox": {each.name: each.body for each in writes.outbox},
        }
    )
