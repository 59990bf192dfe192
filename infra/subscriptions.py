"""Subscriptions in the store, and the resume offsets from which their consumers resume."""

import asyncio
import uuid
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from headstart.infra.store.base import Store
from headstart.schemas.base import Schema, digest, restored
from headstart.schemas.errors import KafkaNotConfigured, KeyReused, LimitReached, NotFound
from headstart.schemas.subscriptions import DEAD_LETTERS, ResumeOffset, StoredSubscription, SubscriptionInfo

TABLE = "subscriptions"
RECEIPTS_KEPT = 16
MAX_SUBSCRIPTIONS = 100


class _Receipt(Schema):
    deleted: bool
    reply: SubscriptionInfo


class _Row(Schema):
    """One write changes a subscription and keeps its receipt, which outlasts a delete."""

    format: Literal[1] = 1
    current: StoredSubscription | None = None
    receipts: dict[str, _Receipt] = Field(default_factory=dict)


class Subscriptions:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._seen: dict[str, str] = {}

    async def restore_lost(self) -> None:
        """Even a deleted subscription keeps its row. So one that an earlier call saw, and that is gone, was lost."""
        rows = await self.store.table(TABLE)
        if lost := {name: row for name, row in self._seen.items() if name not in rows}:
            await self.store.put(TABLE, lost)
        self._seen |= rows

    async def all(self) -> dict[str, StoredSubscription]:
        return {name: row.current for name, row in sorted((await self._rows()).items()) if row.current}

    async def get(self, name: str) -> StoredSubscription:
        if found := (await self.all()).get(name):
            return found
        raise NotFound(f"there is no subscription {name!r}")

    async def put(self, subscription: SubscriptionInfo, key: str | None = None) -> SubscriptionInfo:
        if self.store is not self.store.root and subscription.dead_letters == DEAD_LETTERS:
            subscription = subscription.model_copy(update={"dead_letters": f"{self.store.tenant}.dead-letters"})
        row, receipt = await self._row(subscription.name), _Receipt(deleted=False, reply=subscription)
        if key and (earlier := row.receipts.get(digest(key))):
            if earlier != receipt:
                raise KeyReused()
            return subscription
        if not row.current and len(await self.all()) >= MAX_SUBSCRIPTIONS:
            raise LimitReached(f"there can be {MAX_SUBSCRIPTIONS} subscriptions: let one read several topics")
        workers = await self.store.workers()
        if workers and not any(worker.kafka for worker in workers):
            raise KafkaNotConfigured("no worker reads Kafka: start the server with --kafka HOST:PORT")
        first = StoredSubscription(generation=uuid.uuid4().hex, created=datetime.now(UTC), subscription=subscription)
        await self._write(row, (row.current or first).model_copy(update={"subscription": subscription}), key, receipt)
        return subscription

    async def delete(self, name: str, key: str | None = None) -> SubscriptionInfo:
        row = await self._row(name)
        if key and (earlier := row.receipts.get(digest(key))):
            if not earlier.deleted:
                raise KeyReused()
            return earlier.reply
        stored = await self.get(name)
        await self._write(row, None, key, _Receipt(deleted=True, reply=stored.subscription))
        for table in (_offsets_table(stored), _marks_table(stored)):
            await self.store.delete(table, list(await self.store.table(table)))
        return stored.subscription

    async def resume_offsets(self, stored: StoredSubscription) -> dict[str, ResumeOffset]:
        """Gives a subscription's resume offsets, by topic:partition."""
        rows = await self.store.table(_offsets_table(stored))
        return {
            source: restored(ResumeOffset, resume, f"the resume offset of {source}") for source, resume in rows.items()
        }

    async def set_resume_offsets(self, stored: StoredSubscription, resume_offsets: Mapping[str, ResumeOffset]) -> None:
        await self.store.put(
            _offsets_table(stored), {source: each.model_dump_json() for source, each in resume_offsets.items()}
        )

    async def mark_zero_lag(self, stored: StoredSubscription, sources: Iterable[str]) -> None:
        """Says that all is committed which these partitions held at some moment since their last mark."""
        if marks := dict.fromkeys(sources, uuid.uuid4().hex):
            await self.store.put(_marks_table(stored), marks)

    async def zero_lag_marks(self) -> dict[str, dict[str, str]]:
        """Gives the newest marks by subscription, and then by topic:partition."""
        return {name: await self.store.table(_marks_table(stored)) for name, stored in (await self.all()).items()}

    async def sessions_of(self, name: str) -> set[str]:
        """The sessions that a subscription has fed."""
        snapshots = await asyncio.gather(*map(self.store.snapshot, await self.store.sessions()))
        return {snapshot.checkpoint.id for snapshot in snapshots if name in snapshot.checkpoint.templates}

    async def _rows(self) -> dict[str, _Row]:
        rows = await self.store.table(TABLE)
        return {name: restored(_Row, row, f"subscription {name!r}") for name, row in rows.items()}

    async def _row(self, name: str) -> _Row:
        return (await self._rows()).get(name, _Row())

    async def _write(self, row: _Row, current: StoredSubscription | None, key: str | None, receipt: _Receipt) -> None:
        receipts = [*row.receipts.items(), *([(digest(key), receipt)] if key else [])]
        written = _Row(current=current, receipts=dict(receipts[-RECEIPTS_KEPT:]))
        await self.store.enrol()
        await self.store.put(TABLE, {receipt.reply.name: written.model_dump_json()})


def _offsets_table(stored: StoredSubscription) -> str:
    return f"floors:{stored.generation}"


def _marks_table(stored: StoredSubscription) -> str:
    return f"zero-lag:{stored.generation}"
