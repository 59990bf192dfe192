"""A tenant's alerts in the store, and what workers report of their delivery."""

import base64
import secrets
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from headstart.infra.store.base import Store
from headstart.infra.store.delete_receipts import DeleteReceipts
from headstart.schemas.alerts import MAX_ALERTS, SECRET_PREFIX, Alert, AlertRequest, Channel, Deliveries, StoredAlert
from headstart.schemas.base import digest, restored
from headstart.schemas.errors import LimitReached, NotFound, UnreadableState

TABLE, CHANGES_TABLE, REPORTS_TABLE = "alerts", "alert-changes", "alert-deliveries"
DROPS_TABLE = "alert-drops"
LATER_FLAGS = "paused", "deliver_past"

Report = dict[str, dict[Channel, Deliveries]]
"""The deliveries of each alert, by its name."""
_REPORT = TypeAdapter(Report)


class Origin(NamedTuple):
    """The id and the time that an alert gets if it starts afresh."""

    id: str
    created: datetime


class Put(NamedTuple):
    stored: StoredAlert
    made_secret: bool


def read_row(name: str, row: str) -> StoredAlert:
    return restored(StoredAlert, row, f"alert {name!r}")


class Alerts:
    def __init__(self, store: Store) -> None:
        self.store = store

    async def rows(self) -> dict[str, str]:
        return await self.store.table(TABLE)

    async def stamp(self) -> str | None:
        """Differs after every change, so that a worker need not read all alerts to learn of none."""
        return await self.store.row(CHANGES_TABLE, "stamp")

    async def get(self, name: str) -> StoredAlert:
        if (row := await self.store.row(TABLE, name)) is None:
            raise _unknown(name)
        return read_row(name, row)

    async def put(self, name: str, request: AlertRequest, key: str | None = None, origin: Origin | None = None) -> Put:
        """Makes or replaces an alert, also a damaged one. Its secret stays, unless the request brings another."""
        await self.store.enrol()
        origin = origin or Origin(uuid.uuid4().hex, datetime.now(UTC))
        while True:
            row, before = await self.store.row(TABLE, name), None
            with suppress(UnreadableState):
                before = read_row(name, row) if row else None
            put = _replacing(before, request, key and _digest_of(key, request.alert), origin)
            if await self.store.swap(TABLE, name, row, put.stored.model_dump_json(exclude_none=True), MAX_ALERTS):
                await self._note_change()
                return put
            if row is None and await self.store.count(TABLE) >= MAX_ALERTS:
                raise LimitReached(f"there can be {MAX_ALERTS:,} alerts: let one watch several sessions")

    async def delete(self, name: str, key: str | None = None) -> None:
        receipts = DeleteReceipts(self.store, CHANGES_TABLE, "deletes")
        if not await receipts.has(name, key):
            if await self.store.row(TABLE, name) is None:
                raise _unknown(name)
            await receipts.add(name, key)
        await self.store.delete(TABLE, [name])
        await self._note_change()

    async def upgrade(self, name: str, row: str) -> None:
        """Stores a row of format 2 with a time, unless another worker has done so."""
        upgraded = read_row(name, row).model_copy(update={"format": 3})
        await self.store.swap(TABLE, name, row, upgraded.model_dump_json(exclude_none=True))

    async def restore(self, rows: Mapping[str, str]) -> None:
        """Writes back rows that the store has lost."""
        for name, row in rows.items():
            await self.store.swap(TABLE, name, None, row)
        await self._note_change()

    async def report(self, worker: str, report: Report) -> None:
        """Also removes the reports of workers that have gone."""
        await self.store.put(REPORTS_TABLE, {worker: _REPORT.dump_json(report, exclude_defaults=True).decode()})
        alive = {worker, *(each.address for each in await self.store.workers())}
        if await self.store.count(REPORTS_TABLE) > len(alive):
            await self.store.delete(REPORTS_TABLE, list((await self.store.table(REPORTS_TABLE)).keys() - alive))

    async def deliveries(self) -> Report:
        """Adds up the reports of the workers that are alive."""
        rows, total = await self.store.table(REPORTS_TABLE), Report()
        for worker in await self.store.workers():
            with suppress(ValidationError):
                for name, channels in _REPORT.validate_json(rows.get(worker.address, "{}")).items():
                    sums = total.setdefault(name, {})
                    sums |= {channel: _sum(sums.get(channel, Deliveries()), each) for channel, each in channels.items()}
        return total

    async def note_drops(self, numbers: Mapping[str, int]) -> None:
        """Keeps the number of each alert's newest firing that was dropped undelivered. That outlasts the alert."""
        for name, number in numbers.items():
            while _number(row := await self.store.row(DROPS_TABLE, name)) < number:
                if not _number(row) and row is not None:
                    await self.store.delete(DROPS_TABLE, [name])  # damaged bytes never match in a swap
                await self.store.swap(DROPS_TABLE, name, row, str(number))
        if numbers and await self.store.count(DROPS_TABLE) > 2 * MAX_ALERTS:
            drops = await self.drops()
            await self.store.delete(DROPS_TABLE, sorted(drops, key=drops.__getitem__)[: -2 * MAX_ALERTS])

    async def drops(self) -> dict[str, int]:
        return {name: _number(row) for name, row in (await self.store.table(DROPS_TABLE)).items()}

    async def _note_change(self) -> None:
        await self.store.put(CHANGES_TABLE, {"stamp": uuid.uuid4().hex})


def _digest_of(key: str, alert: Alert) -> str:
    """It is stored, so its bytes must not change: the later flags are in them only if they are true."""
    return digest(key, alert.model_dump_json(exclude={flag for flag in LATER_FLAGS if not getattr(alert, flag)}))


def _replacing(before: StoredAlert | None, request: AlertRequest, key: str | None, origin: Origin) -> Put:
    # Nothing was looked at during a pause, so what was true before it says nothing of now.
    if before and before.alert.when == request.when and not before.alert.paused:
        origin = Origin(before.id, before.created)
    secret, secret_key, made = request.secret, None, False
    if request.webhook and not secret:
        if before and before.secret:
            secret, secret_key, made = before.secret, before.secret_key, bool(key) and key == before.secret_key
        else:
            secret, secret_key, made = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode(), key, True
    stored = StoredAlert(**origin._asdict(), alert=request.alert, secret=secret, secret_key=secret_key)
    return Put(stored, made)


def _sum(one: Deliveries, other: Deliveries) -> Deliveries:
    later = max(one, other, key=lambda each: each.last_error_at.timestamp() if each.last_error_at else 0)
    counts = ("pending", "delivered", "failures", "abandoned")
    return later.model_copy(update={name: getattr(one, name) + getattr(other, name) for name in counts})


def _number(row: str | None) -> int:
    return int(row) if row and row.isdecimal() else 0


def _unknown(name: str) -> NotFound:
    return NotFound(f"there is no alert {name!r}")
