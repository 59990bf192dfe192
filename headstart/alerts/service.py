"""A tenant's alerts at work in one worker: which of them watch a session, and getting their firings on their way."""

import asyncio
import logging
from collections.abc import Mapping, Sequence

from pydantic import TypeAdapter, ValidationError

from headstart.alerts.book import AlertBook
from headstart.alerts.health import HealthWatch
from headstart.alerts.outbox import Holding, Outbox, Pending
from headstart.alerts.watch import MAX_FIRINGS, SymbolOf, Watch, Watches
from headstart.infra.store.base import Lease, Store
from headstart.schemas.alerts import Channel
from headstart.schemas.events import AlertEvent
from headstart.sessions.plan import Plan
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.write_set import Outgoing, WriteSet

log = logging.getLogger(__name__)

ADDED_AT_ONCE = 1000
_OUTBOX_NAME = TypeAdapter(tuple[int, Channel])


class Alerting:
    def __init__(self, store: Store, book: AlertBook, outbox: Outbox, health: HealthWatch, symbol_of: SymbolOf) -> None:
        self.health = health
        self.book = book
        self.outbox = outbox
        self._store = store
        self._watches = Watches(symbol_of)
        self._compiled_for = book.entries
        self._holdings: dict[Lease, Holding] = {}

    async def reload(self) -> None:
        """Takes up a change that a gateway has made."""
        await self.book.reload()
        self.outbox.try_again()

    def watching(self, state: Checkpoint, plan: Plan) -> Watch:
        if self._compiled_for is not self.book.entries:
            self._compiled_for = self.book.entries
            self._watches.clear()
        return self._watches.of(self.book.watching(state.id, state.templates), plan)

    async def take_on(self, lease: Lease, *, stored: bool) -> int:
        """Sends what a session's earlier owners left undelivered. Gives the number of its newest row or firing."""
        if not stored:
            return 0
        outbox, newest = await self._store.journaled(lease.session)
        found, damaged = await asyncio.to_thread(_read_outbox, outbox) if outbox else ([], [])
        if damaged:
            log.error("%d undelivered alert(s) of session %r are damaged, and are dropped", len(damaged), lease.session)
            await self._store.delivered([(lease.session, name) for name in damaged])
        await self._add(lease, found)
        return max([newest, *(each.number for each in found)])

    async def send(self, lease: Lease, writes: WriteSet) -> None:
        """Takes the firings of a write set that is stored."""
        for name, count in (writes.dropped or {}).items():
            self.outbox.note_lost(name, count, f"one batch had more than {MAX_FIRINGS:,} firings")
        await self._add(lease, writes.outbox)

    def let_go(self, lease: Lease, *, exists: bool) -> None:
        """A deleted session has no next owner, so what it still has to deliver stays with this worker."""
        if holding := self._holdings.pop(lease, None):
            holding.passed_on = exists

    async def _add(self, lease: Lease, firings: Sequence[Outgoing]) -> None:
        for start in range(0, len(firings), ADDED_AT_ONCE):
            if start:
                await asyncio.sleep(0)
            else:
                holding = self._holdings.setdefault(lease, Holding(lease))
            some = firings[start : start + ADDED_AT_ONCE]
            self.outbox.add(
                [Pending(holding, n, channel, event.name, event.id, body) for n, channel, event, body in some]
            )


def _read_outbox(outbox: Mapping[str, str]) -> tuple[list[Outgoing], list[str]]:
    found, damaged = [], []
    for name, body in outbox.items():
        try:
            found.append(
                Outgoing(*_OUTBOX_NAME.validate_python(name.split(":")), AlertEvent.model_validate_json(body), body)
            )
        except ValidationError:
            damaged.append(name)
    return sorted(found, key=lambda each: each.number), damaged
