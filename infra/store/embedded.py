"""The store for a single process. What must last is in SQLite; leases and answers end with the process."""

import asyncio
import time
from collections.abc import Mapping, Sequence, Set
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

from headstart.infra.store import base, embedded_journal
from headstart.infra.store.base import RECEIPTS_KEPT, Lease, Publication, Receipt, Store
from headstart.infra.store.bus import InProcessBus
from headstart.infra.store.database import Database, Statement
from headstart.infra.store.extract import Extract
from headstart.infra.store.journal import Journaled, Weighed
from headstart.infra.store.snapshot import READY_VERSION_FIELD, USAGE_FIELD, Snapshot
from headstart.schemas.access import DEFAULT_TENANT
from headstart.schemas.errors import HeadstartError
from headstart.schemas.history import Kind
from headstart.schemas.workers import WorkerInfo
from headstart.sessions.state.parts import HEAD, SCREENED_PARTS
from headstart.sessions.write_set import WriteSet

TRIM_RECEIPTS = """
DELETE FROM receipts WHERE rowid IN
    (SELECT rowid FROM receipts WHERE session = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)
"""
# A commit replaces the row, so the order of the rowids is that of the deletes.
OLDEST_DELETED = "(SELECT id FROM sessions WHERE NOT live ORDER BY rowid DESC LIMIT -1 OFFSET ?)"
FLOOR = "'version-floor', ''"
READ_FLOOR = f"SELECT CAST(value AS INTEGER) FROM tables WHERE (name, key) = ({FLOOR})"
PURGE = (
    f"""REPLACE INTO tables SELECT {FLOOR}, max(coalesce(max(version), 0), coalesce(({READ_FLOOR}), 0))
        FROM sessions WHERE id IN {OLDEST_DELETED}""",
    f"DELETE FROM receipts WHERE session IN {OLDEST_DELETED}",
    f"DELETE FROM parts WHERE session IN {OLDEST_DELETED}",
    f"DELETE FROM sessions WHERE id IN {OLDEST_DELETED}",
)
SWAP = """
REPLACE INTO tables SELECT ?1, ?2, ?4
WHERE (SELECT CAST(value AS TEXT) FROM tables WHERE name = ?1 AND key = ?2) IS ?3
    AND (?3 IS NOT NULL OR ?5 IS NULL OR (SELECT count(*) FROM tables WHERE name = ?1) < ?5)
"""
SET_HEAD = "UPDATE sessions SET checkpoint = ? WHERE id = ?"
DELETE_UNCHANGED = "DELETE FROM tables WHERE name = ? AND key = ? AND CAST(value AS TEXT) = ?"


@dataclass
class _HeldLease:
    """A lease, and all that ends with it."""

    lease: Lease
    until: float
    version: int
    stored_version: int
    """Behind `version` while a commit is being written."""
    oldest_publishable: int = 0
    ready: dict[str, str] = field(default_factory=dict)
    latest: dict[str, str] = field(default_factory=dict)
    screened: dict[str, str] = field(default_factory=dict)
    """The parts that screens read."""

    def note(self, parts: Mapping[str, str | None]) -> None:
        for name, text in parts.items():
            if text is None:
                self.screened.pop(name, None)
            elif name in SCREENED_PARTS or name.startswith("b:"):
                self.screened[name] = text


class EmbeddedStore(Store):
    def __init__(self, data_dir: Path, root: Self | None = None, tenant: str = DEFAULT_TENANT) -> None:
        super().__init__(root, tenant)
        self._data_dir = data_dir
        self._database = Database(data_dir / "tenants" / tenant if root else data_dir)
        self.bus = InProcessBus()
        self._epochs = count(1)
        self._leases: dict[str, _HeldLease] = {}
        self._workers: dict[str, tuple[WorkerInfo, float]] = root._workers if root else {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._existing: set[str] = {each for (each,) in self._database.read_now("SELECT id FROM sessions WHERE live")}
        self._being_made: set[str] = set()

    def _open_tenant(self, tenant: str) -> Self:
        return type(self)(self._data_dir, self.root, tenant)

    @property
    def generation(self) -> int:
        return 0

    async def check_generation(self) -> None:
        """SQLite acknowledges only what is on disk."""

    async def upgrade(self) -> list[WorkerInfo]:
        """Opening the database has done it, since no other process can be using that."""
        return []

    async def acquire(self, session: str, owner: str, seconds: float, limit: int | None = None) -> Lease | None:
        async with self._lock(session):
            if (held := self._live_lease(session)) and held.lease.owner != owner:
                return None
            snapshot = await self.snapshot(session, whole=True)
            if session not in self._existing:
                if limit and session not in self._being_made and self._count() >= limit:
                    raise base.no_room(limit)
                self._being_made.add(session)
            lease = Lease(session, owner, next(self._epochs))
            held = self._leases[session] = _HeldLease(
                lease, time.monotonic() + seconds, snapshot.version, snapshot.version
            )
            held.note(snapshot.parts if snapshot.live else {})
            return lease

    async def version_floor(self) -> int:
        rows = await self._database.read(READ_FLOOR)
        return int(rows[0][0]) if rows else 0

    async def renew(self, leases: Sequence[Lease], seconds: float) -> list[bool]:
        held_leases = [self._held(lease) for lease in leases]
        until = time.monotonic() + seconds
        for held in filter(None, held_leases):
            held.until = until
        return [held is not None for held in held_leases]

    async def release(self, lease: Lease) -> None:
        if self._held(lease):
            del self._leases[lease.session]
            self._being_made.discard(lease.session)

    async def lease(self, session: str) -> Lease | None:
        return held.lease if (held := self._live_lease(session)) else None

    async def commit(self, lease: Lease, writes: WriteSet, receipt: Receipt | None = None) -> bool:
        statements = [] if writes.exists else embedded_journal.deleting(lease.session)
        if head := writes.parts.get(HEAD):
            statements += [
                ("REPLACE INTO sessions VALUES (?, ?, ?, ?)", (lease.session, writes.version, writes.exists, head))
            ]
        if not writes.exists:
            statements += [(statement, (base.DELETED_KEPT,)) for statement in PURGE]
        if receipt:
            statements += [
                ("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?)", (lease.session, receipt.key, receipt.reply)),
                (TRIM_RECEIPTS, (lease.session, RECEIPTS_KEPT)),
            ]
        async with self._lock(lease.session):
            held = self._held(lease)
            if held is None or writes.version < held.version:
                raise lease.lost()
            # Invalidating first means that no reader can see the new checkpoint and then an old answer.
            if writes.version > held.version:
                held.version = writes.version
                held.ready = {}
            if not writes.keep_latest:
                held.oldest_publishable = writes.version
                held.latest = {}
            # A write goes on if its caller is cancelled, and the count of sessions has to follow it.
            await asyncio.shield(self._write_session(held, writes, statements))
            held.ready |= (answers := _by_field(writes))
            held.latest |= answers
        return True

    async def receipt(self, session: str, key: str) -> str | None:
        rows = await self._database.read(
            "SELECT CAST(reply AS TEXT) FROM receipts WHERE session = ? AND key = ?", session, key
        )
        return rows[0][0] if rows else None

    async def publish(self, lease: Lease, writes: WriteSet) -> Publication:
        version = writes.version
        durable = bool(writes.parts or writes.rows or writes.outbox)
        async with self._lock(lease.session) if durable else nullcontext():
            held = self._held(lease)
            if held is None or version < held.oldest_publishable:
                return Publication.REFUSED
            # First, so that no answer is ever shown that history lacks.
            if durable:
                head = [(SET_HEAD, (text, lease.session)) for text in [writes.parts.get(HEAD)] if text]
                await self._database.write(chain(head, embedded_journal.writing(lease.session, writes, self.retention)))
                held.note(writes.parts)
        answers = _by_field(writes)
        held.latest |= {
            name: text for name, text in answers.items() if version == held.version or name not in held.ready
        }
        if writes.complete:
            held.latest[READY_VERSION_FIELD] = str(version)
        if version != held.version:
            return Publication.OVERTAKEN
        held.ready |= answers
        return Publication.READY

    async def journaled(self, session: str) -> Journaled:
        rows = await self._database.read(embedded_journal.READ_JOURNALED, session)
        outbox = {name: value for of, name, value in rows if of == "outbox"}
        return Journaled(outbox, max(value or 0 for of, _, value in rows if of == "newest"))

    async def history(
        self, session: str, kinds: Sequence[Kind], start: int, count: int
    ) -> dict[Kind, list[tuple[int, str]]]:
        reads = [(embedded_journal.READ_HISTORY, (session, kind, start, count)) for kind in kinds]
        rows = await self._database.write(reads)
        return {kind: [(number, row) for of, number, row in rows if of == kind] for kind in kinds}

    async def _weigh(self, session: str, kind: Kind, start: int, most: int) -> Weighed:
        (row,) = await self._database.read(embedded_journal.WEIGH, session, kind, start, base.WEIGHED_AT_ONCE, most)
        return Weighed(*row)

    async def _trim(self, session: str, kind: Kind, first: int) -> None:
        await self._database.write(embedded_journal.trimming(session, kind, first, self.retention))

    async def delivered(self, entries: Sequence[tuple[str, str]]) -> None:
        await self._database.write((embedded_journal.DELIVERED, entry) for entry in entries)

    async def remember(self, lease: Lease, version: int, field: str, answer: str) -> None:
        if (held := self._held(lease)) and version == held.version:
            held.ready[field] = answer

    async def report_usage(self, lease: Lease, usage: str) -> None:
        if held := self._held(lease):
            held.latest[USAGE_FIELD] = usage

    async def ready(self, session: str, fields: Sequence[str]) -> list[str | None]:
        held = self._live_lease(session)
        return [held.ready.get(name) if held else None for name in fields]

    async def snapshot(self, session: str, *, whole: bool = False) -> Snapshot:
        return (await self._snapshots([session], whole=whole))[0]

    async def _snapshots(self, sessions: Sequence[str], *, whole: bool = False) -> list[Snapshot]:
        # Taken before the read is queued, and so behind any commit that the read will see.
        latest = {each: dict(held.latest) if (held := self._live_lease(each)) else {} for each in sessions}
        read = await self._database.call(
            lambda file: [embedded_journal.reading(file, each, whole=whole) for each in sessions]
        )
        found = zip(sessions, read, strict=True)
        return [Snapshot(each, version, parts, latest[each], live, whole) for each, (version, parts, live) in found]

    async def extracts(
        self, sessions: Sequence[str], bars: int, columns: Sequence[int], fields: Sequence[str]
    ) -> list[Extract | HeadstartError | None]:
        found: list[Extract | HeadstartError | None] = []
        for session in sessions:
            with suppress(ValueError, TypeError, KeyError):
                if held := self._live_lease(session):
                    answers = [held.ready.get(name) or held.latest.get(name) for name in fields]
                    found.append(Extract.of_parts(held.stored_version, held.screened, bars, columns, answers))
                    continue
            found.append(await Extract.of_snapshot(await self.snapshot(session, whole=True), bars, columns, fields))
        return found

    async def sessions(self) -> list[str]:
        return sorted(self._existing)

    async def orphans(self, owner: str, known: Set[str] = frozenset(), elsewhere: int = 0) -> list[str]:
        unknown = sorted(self._existing.difference(known))
        return [each for each in unknown if not (held := self._live_lease(each)) or held.lease.owner == owner]

    async def holds_at_least(self, count: int) -> bool:
        return self._count() >= count

    async def announce(self, worker: WorkerInfo, seconds: float) -> None:
        self._workers[worker.address] = worker, time.monotonic() + seconds

    async def workers(self, *, heartbeat: bool = False) -> list[WorkerInfo]:
        return [worker for worker, until in self._workers.values() if until > time.monotonic()]

    async def table(self, name: str) -> dict[str, str]:
        return dict(await self._database.read("SELECT key, CAST(value AS TEXT) FROM tables WHERE name = ?", name))

    async def row(self, table: str, key: str) -> str | None:
        rows = await self._database.read(
            "SELECT CAST(value AS TEXT) FROM tables WHERE name = ? AND key = ?", table, key
        )
        return rows[0][0] if rows else None

    async def count(self, table: str) -> int:
        return int((await self._database.read("SELECT count(*) FROM tables WHERE name = ?", table))[0][0])

    async def put(self, table: str, rows: Mapping[str, str], *, even_if_full: bool = False) -> None:
        await self._database.write(("REPLACE INTO tables VALUES (?, ?, ?)", (table, *row)) for row in rows.items())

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
        rows = await self._database.write([(SWAP, (table, key, expected, value, max_rows)), ("SELECT changes()", ())])
        return bool(rows[0][0])

    async def delete_unchanged(self, table: str, key: str, expected: str) -> None:
        await self._database.write([(DELETE_UNCHANGED, (table, key, expected))])

    async def delete(self, table: str, keys: Sequence[str]) -> None:
        await self._database.write(("DELETE FROM tables WHERE name = ? AND key = ?", (table, key)) for key in keys)

    async def close(self) -> None:
        for store in self._tenants.values():
            store._database.close()

    async def _write_session(self, held: _HeldLease, writes: WriteSet, statements: list[Statement]) -> None:
        session = held.lease.session
        await self._database.write(chain(embedded_journal.writing(session, writes, self.retention), statements))
        if writes.whole:
            held.screened.clear()
        held.stored_version = writes.version
        if writes.exists:
            held.note(writes.parts)
            self._existing.add(session)
            self._being_made.discard(session)
        else:
            self._existing.discard(session)

    def _count(self) -> int:
        self._being_made = set(filter(self._live_lease, self._being_made))
        return len(self._existing) + len(self._being_made)

    def _lock(self, session: str) -> asyncio.Lock:
        return self._locks.setdefault(session, asyncio.Lock())

    def _live_lease(self, session: str) -> _HeldLease | None:
        held = self._leases.get(session)
        return held if held and held.until > time.monotonic() else None

    def _held(self, lease: Lease) -> _HeldLease | None:
        held = self._live_lease(lease.session)
        return held if held and held.lease.epoch == lease.epoch else None


def _by_field(writes: WriteSet) -> dict[str, str]:
    return {name: text for text, names in writes.answers for name in names}
