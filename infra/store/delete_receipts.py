"""Keeps the last few deletes' idempotency keys, so that one whose reply was lost succeeds when sent again."""

from headstart.infra.store.base import Store
from headstart.schemas.base import digest

KEPT = 16


class DeleteReceipts:
    def __init__(self, store: Store, table: str, row: str) -> None:
        self._store = store
        self._table = table
        self._row = row

    async def has(self, name: str, key: str | None) -> bool:
        return bool(key) and digest(name, key) in await self._kept()

    async def add(self, name: str, key: str | None) -> None:
        if key:
            kept = [*await self._kept(), digest(name, key)][-KEPT:]
            await self._store.put(self._table, {self._row: " ".join(kept)}, even_if_full=True)

    async def _kept(self) -> list[str]:
        return (await self._store.row(self._table, self._row) or "").split()
