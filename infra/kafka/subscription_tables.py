"""The store's tables that belong to one subscription, and that end with it."""

import logging
import uuid
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from pydantic import BaseModel, RootModel

from headstart.infra.store.base import Store
from headstart.schemas.base import parsed, restored
from headstart.schemas.errors import NewerFormat, UnreadableState
from headstart.schemas.subscriptions import ResumeOffset, StoredSubscription

TableKind = Literal[
    "floors", "zero-lag", "broadcasts", "followed", "warnings", "fronts", "front-sessions", "letters", "letter-labels"
]
"""`floors` holds the resume offsets, and `followed` the last revision that all its sessions were given."""

log = logging.getLogger(__name__)


def table_of(stored: StoredSubscription, kind: TableKind) -> str:
    return f"{kind}:{stored.generation}"


class SubscriptionOffsets:
    """How far a subscription's consumers have read each partition."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def read(self, stored: StoredSubscription) -> dict[str, ResumeOffset]:
        """Gives the resume offsets by topic:partition. A damaged one is left out, so its partition is read again."""
        found = {}
        for source, text in (await self._store.table(table_of(stored, "floors"))).items():
            try:
                found[source] = restored(ResumeOffset, text, f"the resume offset of {source}")
            except NewerFormat:
                raise
            except UnreadableState as error:
                log.warning("%s", error)
        return found

    async def write(self, stored: StoredSubscription, offsets: Mapping[str, ResumeOffset]) -> None:
        newest = {"format": ResumeOffset.model_fields["format"].default}
        rows = {name: each.model_copy(update=newest).model_dump_json() for name, each in offsets.items()}
        await self._store.put(table_of(stored, "floors"), rows)

    async def mark_zero_lag(self, stored: StoredSubscription, sources: Iterable[str]) -> None:
        """Notes that everything these partitions held, at some moment since their last mark, is committed."""
        if marks := dict.fromkeys(sources, uuid.uuid4().hex):
            await self._store.put(table_of(stored, "zero-lag"), marks)

    async def zero_lag_marks(self, stored: StoredSubscription) -> dict[str, str]:
        return await self._store.table(table_of(stored, "zero-lag"))


class FrontRow(BaseModel):
    assignment: int
    """The generation of the consumer group. A row from another says nothing."""
    rank: int | None = None
    """That of its earliest record that is not committed. None if the partition has no backlog."""
    sessions: int | None = None
    """How many sessions it is known to feed. Their names are stored apart, since they seldom change."""
    second: int = 0
    """Changes while its worker waits, which shows that the worker is not stuck."""


_Names = RootModel[frozenset[str]]


class SubscriptionFronts:
    """How far in event time each partition has got, for the workers that read the others."""

    def __init__(self, store: Store, stored: StoredSubscription) -> None:
        self._store = store
        self._rows = table_of(stored, "fronts")
        self._sessions = table_of(stored, "front-sessions")

    async def read(self) -> dict[str, FrontRow]:
        """Gives the rows by topic:partition."""
        texts = await self._store.table(self._rows)
        return {source: row for source, text in texts.items() if (row := parsed(FrontRow, text))}

    async def write(self, rows: Mapping[str, FrontRow]) -> None:
        await self._store.put(self._rows, {source: row.model_dump_json() for source, row in rows.items()})

    async def sessions(self, source: str) -> frozenset[str] | None:
        names = parsed(_Names, await self._store.row(self._sessions, source))
        return names.root if names else None

    async def write_sessions(self, source: str, names: Collection[str]) -> None:
        await self._store.put(self._sessions, {source: _Names(frozenset(names)).model_dump_json()})
