"""A tenant's alerts in the store."""

import base64
import secrets
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from headstart.infra.store.base import Store
from headstart.infra.store.delete_receipts import DeleteReceipts
from headstart.schemas.alerts import MAX_ALERTS, SECRET_PREFIX, Alert, AlertRequest, StoredAlert
from headstart.schemas.base import digest, restored
from headstart.schemas.errors import (
    InvalidInput,
    LimitReached,
    NotFound,
    PreconditionFailed,
    Unavailable,
    UnreadableState,
)
from headstart.schemas.notify import is_url

TABLE = "alerts"
CHANGES_TABLE = "alert-changes"
LATER_FIELDS = "paused", "deliver_past", "notify"
DAMAGED_TAG = "damaged"


class Precondition(NamedTuple):
    """The headers `If-Match` and `If-None-Match` of a change."""

    match: str | None = None
    none_match: str | None = None

    def check(self, name: str, row: str | None, stored: StoredAlert | None) -> None:
        """A row that gave no stored alert is damaged."""
        current = set() if row is None else {"*", stored.etag.strip('"') if stored else DAMAGED_TAG}
        if self.none_match is not None and current & _tags(self.none_match):
            raise PreconditionFailed(f"there is an alert {name!r} already: pick another name")
        if self.match is not None and not current & _tags(self.match):
            if row is None:
                raise PreconditionFailed(f"alert {name!r} has been removed since you read it")
            paused = ", and is paused" if stored and stored.alert.paused else ""
            raise PreconditionFailed(f"alert {name!r} has been changed since you read it{paused}: look at it again")


UNCONDITIONAL = Precondition()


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

    async def put(
        self,
        name: str,
        request: AlertRequest,
        key: str | None = None,
        origin: Origin | None = None,
        precondition: Precondition = UNCONDITIONAL,
    ) -> Put:
        """Makes or replaces an alert, also a damaged one. Its secret stays, unless the request brings another."""
        await self.store.enrol()
        origin = origin or Origin(uuid.uuid4().hex, datetime.now(UTC))
        key = key and _digest_of(key, request.alert)
        while True:
            row, before = await self._read(name)
            # A repeat of a request whose reply was lost would otherwise be refused for its own change.
            if not (key and before and before.request_key == key):
                precondition.check(name, row, before)
            put = _replacing(before, request, key, origin)
            new_row = put.stored.model_dump_json(exclude_none=True)
            if damaged := row is not None and before is None:
                await self.store.put(TABLE, {name: new_row})  # damaged bytes never match in a swap
            if damaged or await self.store.swap(TABLE, name, row, new_row, MAX_ALERTS):
                await self._note_change()
                return put
            if row is None and await self.store.count(TABLE) >= MAX_ALERTS:
                raise LimitReached(f"there can be {MAX_ALERTS:,} alerts: let one watch several sessions")

    async def delete(self, name: str, key: str | None = None, precondition: Precondition = UNCONDITIONAL) -> None:
        """Removes an alert, even if the store takes neither the receipt nor the stamp."""
        receipts = DeleteReceipts(self.store, CHANGES_TABLE, "deletes")
        row, before = await self._read(name)
        if row is None and not await receipts.has(name, key):
            precondition.check(name, None, None)
            raise _unknown(name)
        while row is not None:
            precondition.check(name, row, before)
            with suppress(Unavailable):
                await receipts.add(name, key)
            await (self.store.delete_unchanged(TABLE, name, row) if before else self.store.delete(TABLE, [name]))
            row, before = await self._read(name)
        with suppress(Unavailable):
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

    async def _read(self, name: str) -> tuple[str | None, StoredAlert | None]:
        """Gives an alert's row, and what it holds unless it is damaged."""
        row = await self.store.row(TABLE, name)
        try:
            return row, None if row is None else read_row(name, row)
        except UnreadableState:
            return row, None

    async def _note_change(self) -> None:
        await self.store.put(CHANGES_TABLE, {"stamp": uuid.uuid4().hex}, even_if_full=True)


def _digest_of(key: str, alert: Alert) -> str:
    """It is stored, so its bytes must not change: the later fields are in them only if they are used."""
    return digest(key, alert.model_dump_json(exclude={name for name in LATER_FIELDS if not getattr(alert, name)}))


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
    repeated = before and key and before.request_key == key
    notify = before.alert.notify if before and repeated else _notify_urls(request, before)
    alert = request.alert.model_copy(update={"notify": notify})
    return Put(
        StoredAlert(**origin._asdict(), alert=alert, secret=secret, secret_key=secret_key, request_key=key), made
    )


def _notify_urls(request: AlertRequest, before: StoredAlert | None) -> tuple[str, ...]:
    """No reply has these URLs, so a channel's name stands for the one that it has."""
    held = before.alert.addresses if before else {}
    for name in request.notify:
        if not is_url(name) and name not in held:
            raise InvalidInput(f"notify: the alert has no channel {name!r} to keep: give its URL")
    return tuple(dict.fromkeys(held.get(each, each) for each in request.notify))


def _tags(header: str) -> set[str]:
    """A proxy that compresses makes a tag weak, and a shell takes its quotes. It is the same tag."""
    return {tag.strip().removeprefix("W/").strip('"') for tag in header.split(",")}


def _unknown(name: str) -> NotFound:
    return NotFound(f"there is no alert {name!r}")
