"""A tenant's alerts at work in one worker: which of them watch a session, and getting their firings on their way."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime

from pydantic import TypeAdapter, ValidationError

from headstart.alerts.book import AlertBook
from headstart.alerts.channels import Channels
from headstart.alerts.health import HealthWatch
from headstart.alerts.outbox import Holding, Outbox, Pending
from headstart.alerts.watch import MAX_FIRINGS, SymbolOf, Watch, Watches
from headstart.infra.store.base import Lease, Store
from headstart.infra.tasks import clock
from headstart.schemas.alerts import Channel
from headstart.schemas.answers import is_overdue
from headstart.schemas.events import AlertEvent
from headstart.sessions.core import State
from headstart.sessions.plan import Plan
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.write_set import Outgoing, WriteSet

log = logging.getLogger(__name__)

ADDED_AT_ONCE = 1000
# A session that is catching up, after a restart or in a replay, is behind the clock and yet not quiet.
QUIET_SECONDS = 30
_OUTBOX_NAME = TypeAdapter(tuple[int, Channel])


class Alerting:
    def __init__(
        self,
        store: Store,
        channels: Channels,
        address: str,
        symbol_of: SymbolOf,
        on_change: Callable[[], Awaitable[None]],
    ) -> None:
        self.book = AlertBook(store, on_change)
        self.health = HealthWatch(store, self.book, channels, address)
        self.outbox = Outbox(store, self.book, channels, address)
        self._store = store
        self._watches = Watches(symbol_of)
        self._compiled_for = self.book.entries
        self._holdings: dict[Lease, Holding] = {}
        self._overdue_since: dict[tuple[str, datetime | None], float] = {}

    async def reload(self) -> None:
        """Takes up a change that a gateway has made."""
        await self.book.reload()
        self.outbox.try_again()

    def watching(self, state: Checkpoint, plan: Plan) -> Watch:
        if self._compiled_for is not self.book.entries:
            self._compiled_for = self.book.entries
            self._watches.clear()
        return self._watches.of(self.book.watching(state.id, state.templates), plan)

    def overdue(self, states: Iterable[State]) -> list[State]:
        """Picks the sessions whose alerts on overdue data fire now. No commit can fire them, since no bar has come."""
        now = clock.now()
        wanted = any(entry.rule.on_overdue for entry in self.book.entries.values())
        late = {
            (each.checkpoint.id, each.checkpoint.due): each
            for each in (states if wanted else ())
            if is_overdue(each.checkpoint.due)
        }
        self._overdue_since = {key: self._overdue_since.get(key, now) for key in late}
        quiet = [late[key] for key, since in self._overdue_since.items() if now >= since + QUIET_SECONDS]
        return [each for each in quiet if self.watching(each.checkpoint, each.plan).at_overdue(each.checkpoint).firings]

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
