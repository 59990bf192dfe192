"""Stores how far in event time each partition of a subscription has got, for the workers that read the others."""

from collections.abc import Collection, Mapping

from pydantic import BaseModel, RootModel

from headstart.infra.kafka.subscription_tables import table_of
from headstart.infra.store.base import Store
from headstart.schemas.base import parsed
from headstart.schemas.subscriptions import StoredSubscription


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
