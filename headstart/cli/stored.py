"""How commands reach what servers keep: the data folder, and Redis if there is one."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from headstart.infra.store.base import Store
from headstart.infra.store.database import peek_table
from headstart.infra.store.redis.store import RedisStore
from headstart.lessons.stored.lessons import home
from headstart.schemas.access import DEFAULT_TENANT

T = TypeVar("T")


@dataclass(frozen=True)
class Stored:
    data_dir: Path
    redis: str | None
    tenant: str = DEFAULT_TENANT

    def run(self, work: Callable[[Path, Store | None], Awaitable[T]]) -> T:
        """Without Redis there is no store to pass, since a running server holds the embedded one."""

        async def connected() -> T:
            store = await RedisStore.open(self.redis) if self.redis else None
            try:
                return await work(self.data_dir, store and store.of_tenant(self.tenant))
            finally:
                if store:
                    await store.close()

        return asyncio.run(connected())

    def own(self, work: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """Calls one of the functions that keep a tenant's lessons."""
        return self.run(lambda data_dir, store: work(*arguments, data_dir, store, self.tenant))

    def table(self, name: str) -> dict[str, str]:
        async def read(data_dir: Path, store: Store | None) -> dict[str, str]:
            if store:
                return await store.table(name)
            return peek_table(home(data_dir, self.tenant), name)

        return self.run(read)
