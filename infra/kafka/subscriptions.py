"""A tenant's subscriptions in the store."""

import asyncio
import logging
import random
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal, get_args

from pydantic import Field, ValidationError

from headstart.infra.kafka.subscription_tables import SubscriptionOffsets, TableKind, table_of
from headstart.infra.store.base import Store
from headstart.schemas.base import Schema, digest, restored, validated
from headstart.schemas.errors import (
    InvalidInput,
    KafkaNotConfigured,
    KeyReused,
    LimitReached,
    NewerFormat,
    NotFound,
    UnreadableState,
)
from headstart.schemas.patches import differences, patched
from headstart.schemas.subscriptions import (
    DEAD_LETTERS,
    ChangedSubscription,
    FieldChange,
    RecordCounts,
    StoredSubscription,
    Subscription,
    SubscriptionInfo,
)
from headstart.sessions.state.checkpoint import Checkpoint

log = logging.getLogger(__name__)

TABLE = "subscriptions"
RECEIPTS_KEPT = 16
MAX_SUBSCRIPTIONS = 100
DELETED_KEPT = 100
RACE_PAUSE_SECONDS = 0.05

Check = Callable[[SubscriptionInfo], Awaitable[object]]
"""Raises if a subscription may not be stored."""


class _Receipt(Schema):
    deleted: bool
    reply: SubscriptionInfo
    patch: str | None = Field(None, description="A digest, if the request was a patch.")
    changes: list[FieldChange] | None = None


class _Row(Schema):
    """One write changes a subscription and keeps its receipt, which outlasts a delete."""

    format: Literal[1, 2] = 2
    current: StoredSubscription | None = None
    receipts: dict[str, _Receipt] = Field(default_factory=dict)
    deleted_at: float = Field(0, exclude_if=lambda seconds: not seconds)


class Subscriptions:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.offsets = SubscriptionOffsets(store)
        self._seen: dict[str, str] = {}
        self._seen_in = store.generation
        self._creating = asyncio.Lock()

    async def restore_lost(self) -> None:
        """Puts back the rows that an earlier call saw, if the store has lost writes since."""
        generation = self.store.generation
        rows = await self.store.table(TABLE)
        if gone := {name: self._seen[name] for name in self._seen.keys() - rows.keys()}:
            await self.store.check_generation()
            # With no sign of a loss, they were deleted and then purged.
            if not rows or self.store.generation != self._seen_in:
                for name, text in gone.items():
                    await self.store.swap(TABLE, name, None, text)
                rows |= gone
        self._seen = rows
        self._seen_in = generation

    async def all(self) -> dict[str, StoredSubscription]:
        """Gives the subscriptions by name, without those that are damaged."""
        rows = {name: _parsed(name, text) for name, text in sorted((await self.store.table(TABLE)).items())}
        return {name: row.current for name, row in rows.items() if isinstance(row, _Row) and row.current}

    async def damaged(self) -> dict[str, str]:
        rows = {name: _parsed(name, text) for name, text in (await self.store.table(TABLE)).items()}
        return {name: cause for name, cause in rows.items() if isinstance(cause, str)}

    async def get(self, name: str) -> StoredSubscription:
        return _current(name, _parsed(name, await self.store.row(TABLE, name)))

    async def put(
        self, subscription: SubscriptionInfo, key: str | None = None, check: Check | None = None
    ) -> ChangedSubscription:
        """Creates or replaces a subscription, also a damaged one."""
        return await self._change(subscription.name, lambda _: subscription, None, key, check)

    async def patch(
        self, name: str, patch: Mapping[str, Any], key: str | None = None, check: Check | None = None
    ) -> ChangedSubscription:
        def wanted(row: _Row | str) -> SubscriptionInfo:
            return SubscriptionInfo(name=name, **dict(_patched(_current(name, row).subscription, patch)))

        return await self._change(name, wanted, digest(patch), key, check)

    async def delete(self, name: str, key: str | None = None) -> SubscriptionInfo:
        while True:
            row = _parsed(name, text := await self.store.row(TABLE, name))
            if earlier := _receipt_under(row, key):
                if not earlier.deleted:
                    raise KeyReused()
                return earlier.reply
            stored = None if isinstance(row, str) else _current(name, row)
            reply = stored.subscription if stored else SubscriptionInfo(name=name, topics=["unknown"])
            if await self._write(text, row, None, key, _Receipt(deleted=True, reply=reply)):
                break
        if stored:
            await self.drop_tables(stored)
        await self._purge_deleted()
        return reply

    async def drop_tables(self, ended: StoredSubscription) -> None:
        for table in (table_of(ended, kind) for kind in get_args(TableKind)):
            await self.store.delete(table, list(await self.store.table(table)))

    async def counts(self, name: str) -> RecordCounts:
        total = RecordCounts()
        for resume in (await self.offsets.read(await self.get(name))).values():
            total = total.plus(dict(resume.counts))
        return total

    async def zero_lag_marks(self) -> dict[str, dict[str, str]]:
        """Gives the newest marks by subscription, and then by topic:partition."""
        return {name: await self.offsets.zero_lag_marks(stored) for name, stored in (await self.all()).items()}

    async def sessions_of(self, name: str, where: Callable[[Checkpoint], bool] = bool) -> set[str]:
        """Lists the sessions that a subscription has fed, as far as they can be read."""
        found = set()
        async for snapshot in self.store.snapshots(await self.store.sessions()):
            if name in (state := snapshot.checkpoint_or_blank).templates and where(state):
                found.add(state.id)
        return found

    async def require_kafka(self) -> None:
        workers = await self.store.workers()
        if workers and not any(worker.kafka for worker in workers):
            raise KafkaNotConfigured("no worker reads Kafka: start the server with --kafka HOST:PORT")

    async def _change(
        self,
        name: str,
        make: Callable[[_Row | str], SubscriptionInfo],
        patch: str | None,
        key: str | None,
        check: Check | None,
    ) -> ChangedSubscription:
        """Writes a subscription. It starts again if another request changed the row meanwhile, so neither is lost."""
        while True:
            row = _parsed(name, text := await self.store.row(TABLE, name))
            if earlier := _receipt_under(row, key):
                if earlier.deleted or earlier.patch != patch or not (patch or earlier.reply == self._own(make(row))):
                    raise KeyReused()
                return ChangedSubscription(**dict(earlier.reply), changes=earlier.changes)
            before = None if isinstance(row, str) else row.current
            asked = make(row)
            await self.require_kafka()
            if check:
                await check(asked)
            wanted = self._own(asked)
            changes = _changes(before.subscription, wanted) if before else None
            receipt = _Receipt(deleted=False, reply=wanted, patch=patch, changes=changes if key else None)
            unchanged = before and before.subscription == wanted and not key
            write = self._write if before else self._create
            if unchanged or await write(text, row, _updated(before, wanted), key, receipt):
                return ChangedSubscription(**dict(wanted), changes=changes)

    async def _create(
        self, text: str | None, row: _Row | str, current: StoredSubscription | None, key: str | None, receipt: _Receipt
    ) -> bool:
        """Writes a new one within the limit. The store cannot count live rows, so those that race undo it and retry."""
        async with self._creating:
            if len(await self.all()) >= MAX_SUBSCRIPTIONS:
                raise LimitReached(f"there can be {MAX_SUBSCRIPTIONS} subscriptions: let one read several topics")
            written = await self._write(text, row, current, key, receipt)
            if not written or len(await self.all()) <= MAX_SUBSCRIPTIONS:
                return written
            await self.store.put(TABLE, {receipt.reply.name: text or _Row().model_dump_json()})
        await asyncio.sleep(random.uniform(0, RACE_PAUSE_SECONDS))
        return False

    async def _purge_deleted(self) -> None:
        deleted = [
            (row.deleted_at, name, text)
            for name, text in (await self.store.table(TABLE)).items()
            if isinstance(row := _parsed(name, text), _Row) and not row.current
        ]
        for _, name, text in sorted(deleted)[:-DELETED_KEPT]:
            await self.store.delete_unchanged(TABLE, name, text)

    def _own(self, subscription: SubscriptionInfo) -> SubscriptionInfo:
        """Gives a tenant's dead letters a topic of their own, unless the subscription names one."""
        if self.store is self.store.root or subscription.dead_letters != DEAD_LETTERS:
            return subscription
        return subscription.model_copy(update={"dead_letters": f"{self.store.tenant}.dead-letters"})

    async def _write(
        self, text: str | None, row: _Row | str, current: StoredSubscription | None, key: str | None, receipt: _Receipt
    ) -> bool:
        receipts = [*({} if isinstance(row, str) else row.receipts).items(), *([(digest(key), receipt)] if key else [])]
        deleted_at = 0 if current else time.time()
        written = _Row(current=current, receipts=dict(receipts[-RECEIPTS_KEPT:]), deleted_at=deleted_at)
        await self.store.enrol()
        return await self.store.swap(TABLE, receipt.reply.name, text, written.model_dump_json())


@lru_cache(2 * (MAX_SUBSCRIPTIONS + DELETED_KEPT))
def _parsed(name: str, text: str | None) -> _Row | str:
    """Gives the row, or says how it is damaged. Workers read every row twice a second."""
    try:
        return _Row() if text is None else restored(_Row, text, f"subscription {name!r}")
    except NewerFormat:
        raise
    except UnreadableState as error:
        log.error("%s: subscribe again, or unsubscribe", error)
        return str(error)


def _current(name: str, row: _Row | str) -> StoredSubscription:
    if isinstance(row, str):
        raise UnreadableState(row)
    if row.current is None:
        raise NotFound(f"there is no subscription {name!r}")
    return row.current


def _receipt_under(row: _Row | str, key: str | None) -> _Receipt | None:
    return row.receipts.get(digest(key)) if key and isinstance(row, _Row) else None


def _updated(before: StoredSubscription | None, wanted: SubscriptionInfo) -> StoredSubscription:
    if before is None:
        return StoredSubscription(
            generation=uuid.uuid4().hex, created=datetime.now(UTC), subscription=wanted, own_offsets=True
        )
    if before.subscription == wanted:
        return before
    # The revision follows the clock, so that it still rises after the store has lost an update.
    revision = max(before.revision + 1, time.time_ns() // 1000)
    return before.model_copy(update={"subscription": wanted, "revision": revision})


def _patched(subscription: SubscriptionInfo, patch: Mapping[str, Any]) -> Subscription:
    fields = subscription.model_dump(mode="json", exclude={"name"})
    profile = subscription.profile
    if profile and profile.hop == profile.window // 2:
        del fields["profile"]["hop"]  # the default, which follows the window
    _refuse_unknown(patch)
    return validated(Subscription, patched(fields, patch))


def _refuse_unknown(patch: Mapping[str, Any]) -> None:
    """Refuses a patch's misspelt fields. One that it sets to null would leave no trace in the result."""
    try:
        Subscription.model_validate(patch)
    except ValidationError as error:
        if unknown := [problem for problem in error.errors() if problem["type"] == "extra_forbidden"]:
            raise InvalidInput.naming(unknown) from None


def _changes(before: SubscriptionInfo, after: SubscriptionInfo) -> list[FieldChange]:
    found = differences(before.model_dump(mode="json"), after.model_dump(mode="json"))
    return [FieldChange(field=field, before=old, after=new) for field, old, new in found]
