"""The contract that both stores keep.

- Only the holder of a session's lease can commit or publish. Each acquisition raises the epoch, which fences
  off every earlier holder.
- A commit that moves the version clears the ready answers in the same atomic step, and brings those that it has.
- A publication becomes ready only if its version is still the current one.
- A write set is stored in one atomic step, with its history and its firings. Those go with their session.
- Answers last no longer than the lease under which they were published.
- Of a deleted session only its version, its offsets and the delete's receipt stay, and those only for the last
  `DELETED_KEPT` deletes. The version floor then stands in for it.
- A full store refuses records, sessions and new rows with `StoreFull`. Workers still start, answer and delete.
- Each tenant has a store of its own. They have only the list of workers and the generation in common.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence, Set
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

from headstart.infra.store.bus import Bus
from headstart.infra.store.extract import Extract
from headstart.infra.store.journal import Journaled, Retention, Room, Weighed
from headstart.infra.store.snapshot import Snapshot
from headstart.schemas.access import DEFAULT_TENANT
from headstart.schemas.errors import HeadstartError, LimitReached, NotOwner
from headstart.schemas.history import Kind
from headstart.schemas.workers import WorkerInfo
from headstart.sessions.write_set import WriteSet

RECEIPTS_KEPT = 1000
DELETED_KEPT = 1000
TENANTS_TABLE = "tenants"
FORMATS_TABLE = "formats"
UPGRADED_FROM = "upgraded-from"
# Reads of many sessions go in batches, a few at a time, so that they take neither the loop nor the pool.
SNAPSHOT_BATCH = 32
BATCHES_AT_ONCE = 4
# Nobody else is served meanwhile, and this many rows of history take a millisecond or so.
WEIGHED_AT_ONCE = 500


class Publication(IntEnum):
    REFUSED = 0
    OVERTAKEN = 1
    READY = 2


@dataclass(frozen=True)
class Lease:
    session: str
    owner: str
    epoch: int

    def lost(self) -> NotOwner:
        return NotOwner(f"this worker's lease on session {self.session!r} has ended")


@dataclass(frozen=True)
class Receipt:
    """What a mutation replied, kept under its idempotency key."""

    key: str
    reply: str


def no_room(limit: int) -> LimitReached:
    return LimitReached(f"there are {limit} sessions already: delete some, or raise --max-sessions")


class Store(ABC):
    """One tenant's sessions, leases, answers and tables. Any call raises `Unavailable` if it cannot reach them."""

    bus: Bus
    retention = Retention(30 * 86_400, 10_000)
    """A worker sets its own."""

    def __init__(self, root: Self | None, tenant: str) -> None:
        self.root = root or self
        self.tenant = tenant
        self._tenants: dict[str, Self] = root._tenants if root else {DEFAULT_TENANT: self}
        self._batches = asyncio.Semaphore(BATCHES_AT_ONCE)

    def of_tenant(self, tenant: str) -> Self:
        """Gives a tenant's store. It is closed with the root, which is the default tenant's."""
        if tenant not in self._tenants:
            self._tenants[tenant] = self._open_tenant(tenant)
        return self._tenants[tenant]

    async def check_permissions(self) -> None:  # noqa: B027 (only a store that has users does anything)
        """Raises `InvalidInput` unless all that this tenant needs is allowed."""

    async def check_writable(self) -> None:  # noqa: B027 (only Redis can tell without writing)
        """Raises `Unavailable`, with the cause, while writes are refused."""

    async def room(self) -> Room:
        return Room()

    async def enrol(self) -> None:
        """Lists the tenant, so that every worker looks after its sessions and subscriptions."""
        if self is not self.root:
            await self.check_permissions()
            await self.root.put(TENANTS_TABLE, {self.tenant: ""}, even_if_full=True)

    async def tenants(self) -> set[str]:
        return {DEFAULT_TENANT, *await self.root.table(TENANTS_TABLE)}

    async def snapshots(self, sessions: Sequence[str]) -> AsyncIterator[Snapshot]:
        """Reads many sessions. Other tasks run between any two, since the caller has each to parse."""
        for start in range(0, len(sessions), SNAPSHOT_BATCH):
            async with self._batches:
                batch = await self._snapshots(sessions[start : start + SNAPSHOT_BATCH])
            for snapshot in batch:
                yield snapshot
                await asyncio.sleep(0)

    async def measure_history(self, session: str, kind: Kind) -> int:
        """Drops the rows that the retention no longer covers, and gives the bytes of the rest."""
        await self._trim(session, kind, self.retention.oldest_number)
        return (await self._oldest_rows(session, kind, 2**53))[0]

    async def drop_history(self, session: str, kind: Kind, size: int) -> None:
        """Drops the oldest rows, until that many bytes are gone."""
        await self._trim(session, kind, (await self._oldest_rows(session, kind, size))[1])

    async def _oldest_rows(self, session: str, kind: Kind, most: int) -> tuple[int, int]:
        """Adds up rows until they reach `most` bytes. Gives the sum, and the number after the last."""
        size = start = 0
        while size < most:
            run = await self._weigh(session, kind, start, most - size)
            size += run.size
            start = max(start, run.last_number + 1)
            if run.rows < WEIGHED_AT_ONCE:
                break
        return size, start

    async def was_upgraded(self) -> bool:
        """Says whether a release that wrote format 1 has used this store."""
        return await self.root.row(FORMATS_TABLE, UPGRADED_FROM) == "1"

    @abstractmethod
    async def upgrade(self) -> list[WorkerInfo]:
        """Marks the store as being of today's format, in one step, after which older releases refuse it.

        While workers of an older release are running, this changes nothing and lists them.
        """

    @abstractmethod
    async def _snapshots(self, sessions: Sequence[str]) -> list[Snapshot]: ...

    @abstractmethod
    async def _weigh(self, session: str, kind: Kind, start: int, most: int) -> Weighed:
        """Adds up rows from the number `start` on, until they are `WEIGHED_AT_ONCE` or reach `most` bytes."""

    @abstractmethod
    async def _trim(self, session: str, kind: Kind, first: int) -> None:
        """Drops the rows before the number `first`, and those over the retention's count."""

    @abstractmethod
    def _open_tenant(self, tenant: str) -> Self: ...

    @property
    @abstractmethod
    def generation(self) -> int:
        """A number that is 0 until the store loses writes, and then above every earlier version and epoch."""

    @abstractmethod
    async def check_generation(self) -> None:
        """Looks for signs of a loss. `acquire` does so too, and gives an epoch above the generation."""

    @abstractmethod
    async def acquire(self, session: str, owner: str, seconds: float, limit: int | None = None) -> Lease | None:
        """Takes a session's lease and clears its answers. None if another holds it; an owner may take over its own.

        A new session counts from here on. If there are `limit` without it, this raises `LimitReached`.
        """

    @abstractmethod
    async def version_floor(self) -> int:
        """Gives the version from which a new session starts. No forgotten session had a higher one."""

    @abstractmethod
    async def renew(self, leases: Sequence[Lease], seconds: float) -> list[bool]:
        """Extends leases, and says of each whether it may still be held: False only if it is known to be lost."""

    @abstractmethod
    async def release(self, lease: Lease) -> None: ...

    @abstractmethod
    async def lease(self, session: str) -> Lease | None: ...

    @abstractmethod
    async def commit(self, lease: Lease, writes: WriteSet, receipt: Receipt | None = None) -> bool:
        """Stores a write set durably, or raises `NotOwner`. Its answers become ready in the same step.

        Gives False, and stores nothing, if the parts that it leaves alone have been lost. A whole one mends that.
        """

    @abstractmethod
    async def receipt(self, session: str, key: str) -> str | None:
        """Gives the reply under an idempotency key, if that is among the session's last `RECEIPTS_KEPT`."""

    @abstractmethod
    async def publish(self, lease: Lease, writes: WriteSet) -> Publication:
        """Stores a write set that makes no version. Overtaken answers become the latest, unless newer are ready.

        The owner publishes each field's versions in order, but a slow field may trail the others.
        """

    @abstractmethod
    async def journaled(self, session: str) -> Journaled: ...

    @abstractmethod
    async def history(
        self, session: str, kinds: Sequence[Kind], start: int, count: int
    ) -> dict[Kind, list[tuple[int, str]]]:
        """Reads, in one step, up to `count` rows of each kind from the number `start` on."""

    @abstractmethod
    async def delivered(self, entries: Sequence[tuple[str, str]]) -> None:
        """Removes entries from outboxes, by session and name. It needs no lease."""

    @abstractmethod
    async def remember(self, lease: Lease, version: int, field: str, answer: str) -> None:
        """Adds a ready answer that ends with its version, if that is still the current one."""

    @abstractmethod
    async def report_usage(self, lease: Lease, usage: str) -> None:
        """Stores a session's hit rate. Snapshots show it under `USAGE_FIELD`, beside the latest answers."""

    @abstractmethod
    async def ready(self, session: str, fields: Sequence[str]) -> list[str | None]:
        """Reads some of a session's ready answers. It is the fast path's one read."""

    @abstractmethod
    async def snapshot(self, session: str, *, whole: bool = False) -> Snapshot:
        """Reads a session with its window, or with its `whole` timeline."""

    @abstractmethod
    async def extracts(
        self, sessions: Sequence[str], bars: int, columns: Sequence[int], fields: Sequence[str]
    ) -> list[Extract | HeadstartError | None]:
        """Reads some columns of each session's newest bars, and some of its answers. None is no such session."""

    @abstractmethod
    async def sessions(self) -> list[str]:
        """Lists the sessions that exist, sorted."""

    @abstractmethod
    async def orphans(self, owner: str, known: Set[str] = frozenset(), elsewhere: int = 0) -> list[str]:
        """Lists the sessions that exist, that no other owner holds, and that are not known already.

        `elsewhere` is how many the other workers last said they held. If that accounts for all, none may be listed.
        """

    @abstractmethod
    async def holds_at_least(self, count: int) -> bool:
        """Says whether this many sessions exist, or are being made."""

    @abstractmethod
    async def announce(self, worker: WorkerInfo, seconds: float) -> None:
        """Lists a worker as alive for that long. 0 withdraws it."""

    @abstractmethod
    async def workers(self, *, heartbeat: bool = False) -> list[WorkerInfo]:
        """Lists the live workers. With `heartbeat` it does not wait behind requests, nor do `renew` and `announce`."""

    @abstractmethod
    async def table(self, name: str) -> dict[str, str]:
        """Reads a whole table. Tables are small and durable, and hold what belongs to no one session."""

    @abstractmethod
    async def row(self, table: str, key: str) -> str | None: ...

    @abstractmethod
    async def count(self, table: str) -> int: ...

    @abstractmethod
    async def put(self, table: str, rows: Mapping[str, str], *, even_if_full: bool = False) -> None:
        """Writes rows. `even_if_full` is for those without which a worker could not start, deliver or delete."""

    @abstractmethod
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
        """Writes a row if it is still as expected, where None is absent. A new row must also fit in `max_rows`.

        A full store lets a row be replaced.
        """

    @abstractmethod
    async def delete_unchanged(self, table: str, key: str, expected: str) -> None:
        """Deletes a row if it is still as expected."""

    @abstractmethod
    async def delete(self, table: str, keys: Sequence[str]) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...
