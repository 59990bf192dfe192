"""The contract that both stores keep.

- Only the holder of a session's lease can commit or publish. Each acquisition raises the epoch, which fences
  off every earlier holder.
- A commit that moves the version clears the ready answers in the same atomic step.
- A publication becomes ready only if its version is still the current one.
- Answers last no longer than the lease under which they were published.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from pydantic import BaseModel

from headstart.infra.store.bus import Bus
from headstart.schemas.base import validated
from headstart.schemas.errors import InvalidInput, NotOwner, UnreadableState
from headstart.schemas.sessions import Checkpoint

RECEIPTS_KEPT = 1000
READY_VERSION_FIELD = "ready_version"
USAGE_FIELD = "usage"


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


@dataclass(frozen=True)
class Snapshot:
    """A session and its last finished answers, read in one step. Those may be behind its version."""

    session: str
    version: int
    stored: str | None
    latest: Mapping[str, str]

    @cached_property
    def checkpoint(self) -> Checkpoint:
        if self.stored is None:
            return Checkpoint(id=self.session)
        try:
            return validated(Checkpoint, self.stored.encode())
        except InvalidInput as error:
            raise UnreadableState(
                f"the checkpoint of session {self.session!r} is damaged, or from a newer release: {error}"
            ) from None

    @property
    def ready_version(self) -> int | None:
        return int(self.latest[READY_VERSION_FIELD]) if READY_VERSION_FIELD in self.latest else None


class WorkerInfo(BaseModel):
    address: str
    kafka: bool


class Store(ABC):
    """Any call raises `Unavailable` when the store cannot be reached or written."""

    bus: Bus

    @abstractmethod
    async def acquire(self, session: str, owner: str, seconds: float) -> Lease | None:
        """Clears the answers. None if another owner holds the lease; a restarted owner may take over its own."""

    @abstractmethod
    async def renew(self, lease: Lease, seconds: float) -> bool: ...

    @abstractmethod
    async def release(self, lease: Lease) -> None: ...

    @abstractmethod
    async def lease(self, session: str) -> Lease | None: ...

    @abstractmethod
    async def commit(
        self,
        lease: Lease,
        checkpoint: Checkpoint,
        *,
        keep_latest: bool = True,
        receipt: Receipt | None = None,
    ) -> None:
        """Durable on return, or raises `NotOwner`.

        Without `keep_latest`, answers to earlier versions are dropped too, and none is accepted later.
        """

    @abstractmethod
    async def receipt(self, session: str, key: str) -> str | None:
        """Of the session's last `RECEIPTS_KEPT`."""

    @abstractmethod
    async def publish(self, lease: Lease, version: int, answers: Mapping[str, str], *, complete: bool) -> Publication:
        """Overtaken answers become the latest, but never ready. `complete` moves the ready version.

        The owner publishes each field's versions in order, but a slow field may trail the others.
        """

    @abstractmethod
    async def remember(self, lease: Lease, version: int, field: str, answer: str) -> None:
        """Adds a ready answer that ends with its version, if that is still the current one."""

    @abstractmethod
    async def report_usage(self, lease: Lease, usage: str) -> None:
        """Shows in snapshots under `USAGE_FIELD`, beside the latest answers."""

    @abstractmethod
    async def ready(self, session: str, fields: Sequence[str]) -> list[str | None]:
        """The fast path's one read. What it returns is never stale."""

    @abstractmethod
    async def snapshot(self, session: str) -> Snapshot: ...

    @abstractmethod
    async def sessions(self) -> list[str]:
        """Those that exist, sorted."""

    @abstractmethod
    async def announce(self, worker: WorkerInfo, seconds: float) -> None:
        """Lists a worker as alive for that long. 0 withdraws it."""

    @abstractmethod
    async def workers(self) -> list[WorkerInfo]: ...

    @abstractmethod
    async def table(self, name: str) -> dict[str, str]:
        """Small durable tables hold what belongs to no one session."""

    @abstractmethod
    async def put(self, table: str, rows: Mapping[str, str]) -> None: ...

    @abstractmethod
    async def delete(self, table: str, keys: Sequence[str]) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...
