"""Subscriptions in the store, and the floors from which their consumers resume."""

import uuid
from collections.abc import Mapping

from headstart.infra.store.base import Store
from headstart.schemas.errors import KafkaNotConfigured, NotFound
from headstart.schemas.subscriptions import StoredSubscription, SubscriptionInfo

TABLE = "subscriptions"


class Subscriptions:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def all(self) -> dict[str, StoredSubscription]:
        rows = sorted((await self._store.table(TABLE)).items())
        return {name: StoredSubscription.model_validate_json(row) for name, row in rows}

    async def get(self, name: str) -> StoredSubscription:
        if found := (await self.all()).get(name):
            return found
        raise NotFound(f"there is no subscription {name!r}")

    async def put(self, subscription: SubscriptionInfo) -> None:
        workers = await self._store.workers()
        if workers and not any(worker.kafka for worker in workers):
            raise KafkaNotConfigured("no worker reads Kafka: start the server with --kafka HOST:PORT")
        before = (await self.all()).get(subscription.name)
        generation = before.generation if before else uuid.uuid4().hex
        stored = StoredSubscription(generation=generation, subscription=subscription)
        await self._store.put(TABLE, {subscription.name: stored.model_dump_json()})

    async def delete(self, name: str) -> None:
        stored = await self.get(name)
        await self._store.delete(TABLE, [name])
        await self._store.delete(_floors_table(stored), list(await self.floors(stored)))

    async def floors(self, stored: StoredSubscription) -> dict[str, int]:
        """By topic:partition, the offset below which every session has committed."""
        return {source: int(floor) for source, floor in (await self._store.table(_floors_table(stored))).items()}

    async def set_floors(self, stored: StoredSubscription, floors: Mapping[str, int]) -> None:
        await self._store.put(_floors_table(stored), {source: str(floor) for source, floor in floors.items()})


def _floors_table(stored: StoredSubscription) -> str:
    return f"floors:{stored.generation}"
