"""The store for a single process. What must last is in SQLite; leases and answers end with the process."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Self

from headstart.infra.store.base import (
    READY_VERSION_FIELD,
    RECEIPTS_KEPT,
    USAGE_FIELD,
    Lease,
    Publication,
    Receipt,
    Snapshot,
    Store,
)
from headstart.infra.store.bus import InProcessBus
from headstart.infra.store.database import Database, Statement
from headstart.schemas.access import DEFAULT_TENANT
from headstart.schemas.sessions import Checkpoint
from headstart.schemas.workers import WorkerInfo

TRIM_RECEIPTS = """
DELETE FROM receipts WHERE rowid IN
    (SELECT rowid FROM receipts WHERE session = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)
"""


@dataclass
class _HeldLease:
    """A lease, and all that ends with it."""

    lease: Lease
    until: float
    version: int
    oldest_publishable: int = 0
    ready: dict[str, str] = field(default_factory=dict)
    latest: dict[str, str] = field(default_factory=dict)


class EmbeddedStore(Store):
    def __init__(self, data_dir: Path, root: Self | None = None, tenant: str = DEFAULT_TENANT) -> None:
        super().__init__(root, tenant)
        self._data_dir, self._database = data_dir, Database(data_dir / "tenants" / tenant if root else data_dir)
        self.bus = InProcessBus()
        self._epochs = count(1)
        self._leases: dict[str, _HeldLease] = {}
        self._workers: dict[str, tuple[WorkerInfo, float]] = root._workers if root else {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def _open_tenant(self, tenant: str) -> Self:
        return type(self)(self._data_dir, self.root, tenant)

    @property
    def generation(self) -> int:
        return 0

    async def check_generation(self) -> None:
        """SQLite acknowledges only what is on disk."""

    async def acquire(self, session: str, owner: str, seconds: float) -> Lease | None:
        async with self._locks[session]:
            if (held := self._live_lease(session)) and held.lease.owner != owner:
                return None
            version = (await self.snapshot(session)).version
            lease = Lease(session, owner, next(self._epochs))
            self._leases[session] = _HeldLease(lease, time.monotonic() + seconds, version)
            return lease

    async def renew(self, leases: Sequence[Lease], seconds: float) -> list[bool]:
        held_leases = [self._held(lease) for lease in leases]
        for held in filter(None, held_leases):
            held.until = time.monotonic() + seconds
        return [held is not None for held in held_leases]

    async def release(self, lease: Lease) -> None:
        if self._held(lease):
            del self._leases[lease.session]

    async def lease(self, session: str) -> Lease | None:
        return held.lease if (held := self._live_lease(session)) else None

    async def commit(
        self, lease: Lease, checkpoint: Checkpoint, *, keep_latest: bool = True, receipt: Receipt | None = None
    ) -> None:
        row = (lease.session, checkpoint.version, checkpoint.exists, checkpoint.model_dump_json(exclude_none=True))
        statements: list[Statement] = [("REPLACE INTO sessions VALUES (?, ?, ?, ?)", row)]
        if receipt:
            statements += [
                ("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?)", (lease.session, receipt.key, receipt.reply)),
                (TRIM_RECEIPTS, (lease.session, RECEIPTS_KEPT)),
            ]
        async with self._locks[lease.session]:
            held = self._held(lease)
            if held is None or checkpoint.version < held.version:
                raise lease.lost()
            # Invalidating first means that no reader can see the new checkpoint and then an old answer.
            if checkpoint.version > held.version:
                held.version, held.ready = checkpoint.version, {}
            if not keep_latest:
                held.oldest_publishable, held.latest = checkpoint.version, {}
            await self._database.write(statements)

    async def receipt(self, session: str, key: str) -> str | None:
        rows = await self._database.read("SELECT reply FROM receipts WHERE session = ? AND key = ?", session, key)
        return rows[0][0] if rows else None

    async def publish(self, lease: Lease, version: int, answers: Mapping[str, str], *, complete: bool) -> Publication:
        held = self._held(lease)
        if held is None or version < held.oldest_publishable:
            return Publication.REFUSED
        held.latest |= answers
        if complete:
            held.latest[READY_VERSION_FIELD] = str(version)
        if version != held.version:
            return Publication.OVERTAKEN
        held.ready |= answers
        return Publication.READY

    async def remember(self, lease: Lease, version: int, field: str, answer: str) -> None:
        if (held := self._held(lease)) and version == held.version:
            held.ready[field] = answer

    async def report_usage(self, lease: Lease, usage: str) -> None:
        if held := self._held(lease):
            held.latest[USAGE_FIELD] = usage

    async def ready(self, session: str, fields: Sequence[str]) -> list[str | None]:
        held = self._live_lease(session)
        return [held.ready.get(name) if held else None for name in fields]

    async def snapshot(self, session: str) -> Snapshot:
        # Taken before the read is queued, and so behind any commit that the read will see.
        latest = dict(held.latest) if (held := self._live_lease(session)) else {}
        rows = await self._database.read("SELECT version, checkpoint FROM sessions WHERE id = ?", session)
        version, stored = rows[0] if rows else (0, None)
        return Snapshot(session, version, stored, latest)

    async def sessions(self) -> list[str]:
        return sorted(session for (session,) in await self._database.read("SELECT id FROM sessions WHERE live"))

    async def orphans(self, owner: str, known: Set[str] = frozenset()) -> list[str]:
        unknown = (each for each in await self.sessions() if each not in known)
        return [each for each in unknown if not (held := self._live_lease(each)) or held.lease.owner == owner]

    async def holds_at_least(self, count: int) -> bool:
        return bool(await self._database.read("SELECT 1 FROM sessions WHERE live LIMIT 1 OFFSET ?", count - 1))

    async def announce(self, worker: WorkerInfo, seconds: float) -> None:
        self._workers[worker.address] = worker, time.monotonic() + seconds

    async def workers(self) -> list[WorkerInfo]:
        return [worker for worker, until in self._workers.values() if until > time.monotonic()]

    async def table(self, name: str) -> dict[str, str]:
        return dict(await self._database.read("SELECT key, value FROM tables WHERE name = ?", name))

    async def row(self, table: str, key: str) -> str | None:
        rows = await self._database.read("SELECT value FROM tables WHERE name = ? AND key = ?", table, key)
        return rows[0][0] if rows else None

    async def count(self, table: str) -> int:
        return int((await self._database.read("SELECT count(*) FROM tables WHERE name = ?", table))[0][0])

    async def put(self, table: str, rows: Mapping[str, str]) -> None:
        await self._database.write(("REPLACE INTO tables VALUES (?, ?, ?)", (table, *row)) for row in rows.items())

    async def delete(self, table: str, keys: Sequence[str]) -> None:
        await self._database.write(("DELETE FROM tables WHERE name = ? AND key = ?", (table, key)) for key in keys)

    async def close(self) -> None:
        for store in self._tenants.values():
            store._database.close()

    def _live_lease(self, session: str) -> _HeldLease | None:
        held = self._leases.get(session)
        return held if held and held.until > time.monotonic() else None

    def _held(self, lease: Lease) -> _HeldLease | None:
        held = self._live_lease(lease.session)
        return held if held and held.lease == lease else None
