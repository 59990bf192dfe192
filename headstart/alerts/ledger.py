"""The stored account of a tenant's deliveries: the newest firings' outcomes, each alert's counts, and what waits.

It is one row, which workers replace with a swap, so the counts and the outcomes never disagree. The firings' own JSON
never changes, and is in a table beside it. Another table has the outcomes of older firings, for the log's later pages.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

import orjson
from pydantic import BaseModel, Field, TypeAdapter

from headstart.infra.store.base import Store
from headstart.schemas.alerts import Channel, Deliveries, Delivery
from headstart.schemas.base import restored
from headstart.schemas.errors import NewerFormat, StoreFull, UnreadableState

TABLE = "alert-ledger"
ROW = "ledger"
BODIES_TABLE = "alert-firings"
ENDED_TABLE = "alert-outcomes"
MOST_FIRINGS = 100
MOST_ENDED = 5000
WAITING = Delivery(state="waiting")
DELIVERED = Delivery(state="delivered")
_COUNTED = "delivered", "abandoned", "dropped", "past"

Counts = dict[str, dict[Channel, Deliveries]]
"""By the alert's name."""
Ended = dict[tuple[str, Channel], tuple[Delivery, list[Channel]]]
"""By a firing's key and one of its channels: the outcome there, and all the channels that it was meant for."""
_ENDED = TypeAdapter(tuple[Delivery, list[Channel]])


class Logged(BaseModel):
    """A firing in the log."""

    alert: str
    session: str
    outcomes: dict[Channel, Delivery]


class Held(BaseModel):
    """What one worker has yet to deliver. It counts only while that worker is alive."""

    pending: dict[str, dict[Channel, int]]
    logged: list[tuple[str, Channel]] = Field(description="Those of them that are in the log, by its keys.")


class Ledger(BaseModel):
    format: Literal[3] = 3
    log: dict[str, Logged] = Field(default_factory=dict, description="By `key_of`.")
    counts: Counts = Field(default_factory=dict)
    workers: dict[str, Held] = Field(default_factory=dict)
    batches: list[str] = Field(default_factory=list, description="The last few, so that a repeat counts nothing.")

    def add(self, counts: Counts) -> None:
        for alert, channels in counts.items():
            for channel, more in channels.items():
                total = count_in(self.counts, alert, channel)
                for name in (*_COUNTED, "failures"):
                    setattr(total, name, getattr(total, name) + getattr(more, name))
                if more.last_error:
                    total.last_error = more.last_error
                    total.last_error_at = more.last_error_at

    def settle(self, key: str, channel: Channel, outcome: Delivery) -> None:
        """Logs an outcome that has been counted. If two workers each had one, a delivery wins, and one counts."""
        logged = self.log[key]
        before = logged.outcomes.get(channel)
        open_to_it = before is not None and before.state not in _COUNTED and outcome.state != "past"
        if before is None or open_to_it or outcome == DELIVERED:
            logged.outcomes[channel] = outcome
            tally(self.counts, logged.alert, channel, before, -1)
        else:
            tally(self.counts, logged.alert, channel, outcome, -1)

    def held_by(self, workers: Collection[str]) -> list[Held]:
        return [held for worker, held in self.workers.items() if worker in workers]


class Found(NamedTuple):
    row: str | None
    ledger: Ledger | None
    """None if there is none yet, or if it is damaged."""


def key_of(number: int, session: str) -> str:
    """Keys sort as their firings were published."""
    return f"{number:017}:{session}"


def number_in(key: str) -> int:
    return int(key.partition(":")[0])


def newest(firings: Mapping[str, object]) -> list[str]:
    """Gives the keys that the log has room for, newest first."""
    return sorted(firings, reverse=True)[:MOST_FIRINGS]


def count_in(counts: Counts, alert: str, channel: Channel) -> Deliveries:
    channels = counts.setdefault(alert, {})
    return channels.get(channel) or channels.setdefault(channel, Deliveries())


def tally(counts: Counts, alert: str, channel: Channel, outcome: Delivery | None, more: int = 1) -> None:
    if outcome and outcome.state in _COUNTED:
        count = count_in(counts, alert, channel)
        setattr(count, outcome.state, getattr(count, outcome.state) + more)


async def read(store: Store) -> Found:
    row = await store.row(TABLE, ROW)
    try:
        return Found(row, None if row is None else restored(Ledger, row, "the log of firings"))
    except NewerFormat:
        raise
    except UnreadableState:
        return Found(row, None)


async def replace(store: Store, found: Found, ledger: Ledger, bodies: Mapping[str, str]) -> bool:
    """Stores the ledger and the JSON of its new firings, unless another worker has stored one since `found`."""
    if bodies:
        await store.put(BODIES_TABLE, bodies, even_if_full=True)
    row = orjson.dumps({"format": ledger.format} | ledger.model_dump(mode="json", exclude_defaults=True)).decode()
    if found.row is not None and found.ledger is None:
        await store.put(TABLE, {ROW: row}, even_if_full=True)  # damaged bytes never match in a swap
    elif not await store.swap(TABLE, ROW, found.row, row, even_if_full=True):
        return False
    if bodies and await store.count(BODIES_TABLE) > 2 * MOST_FIRINGS:
        oldest = min(ledger.log)
        await store.delete(BODIES_TABLE, [key for key in await store.table(BODIES_TABLE) if key < oldest])
    return True


async def keep_ended(store: Store, ended: Ended) -> None:
    """Each outcome has a row of its own, so workers need not agree. A full store does without them."""
    if ended:
        with suppress(StoreFull):
            await store.put(ENDED_TABLE, {":".join(key): _ENDED.dump_json(row).decode() for key, row in ended.items()})
        if await store.count(ENDED_TABLE) > 2 * MOST_ENDED:
            await store.delete(ENDED_TABLE, sorted(await store.table(ENDED_TABLE))[:-MOST_ENDED])


async def ended_of(store: Store, keys: Collection[str]) -> dict[str, dict[Channel, Delivery]]:
    """Gives the outcomes that are kept of some firings. A channel of theirs that has none is `WAITING`."""
    found: dict[str, dict[Channel, Delivery]] = {}
    for name, row in (await store.table(ENDED_TABLE)).items() if keys else ():
        key, _, channel = name.rpartition(":")
        if key in keys:
            with suppress(ValueError):
                outcome, due = _ENDED.validate_json(row)
                found[key] = dict.fromkeys(due, WAITING) | found.get(key, {}) | {channel: outcome}
    return found


async def deliveries(store: Store) -> Counts:
    """Gives each alert's counts, with what the workers that are alive have pending."""
    ledger = (await read(store)).ledger or Ledger()
    for held in ledger.held_by({worker.address for worker in await store.workers()}):
        for alert, channels in held.pending.items():
            for channel, pending in channels.items():
                count_in(ledger.counts, alert, channel).pending += pending
    return ledger.counts
