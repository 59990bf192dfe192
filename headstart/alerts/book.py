"""A worker's copy of its tenant's alerts."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import NamedTuple

from headstart.alerts.definitions import Alerts, read_row
from headstart.infra.store.base import Store
from headstart.infra.tasks import clock
from headstart.infra.tasks.shared_calls import SharedCalls
from headstart.schemas.alerts import StoredAlert
from headstart.schemas.errors import HeadstartError
from headstart.sessions.alerts.rule import Rule, watching

log = logging.getLogger(__name__)

# In case a gateway died between a change and its stamp.
READ_ALL_SECONDS = 60


class Entry(NamedTuple):
    stored: StoredAlert
    rule: Rule


class AlertBook:
    """A gateway has each worker reload before it acknowledges a change. Polling covers one that it cannot reach."""

    def __init__(self, store: Store, on_change: Callable[[], Awaitable[None]]) -> None:
        self._store, self._alerts, self._on_change = store, Alerts(store), on_change
        self.entries: dict[str, Entry] = {}
        self._rows: dict[str, str] = {}
        self._for_all: list[Rule] = []
        self._by_session: Mapping[str, list[Rule]] = {}
        self._stamp: str | None = None
        self._generation, self._read_at = store.generation, -float("inf")
        self._reload = SharedCalls(self._read)

    def watching(self, session_id: str, subscriptions: Collection[str]) -> list[Rule]:
        if not self.entries:
            return []
        return watching([*self._for_all, *self._by_session.get(session_id, ())], session_id, subscriptions)

    def has(self, name: str) -> bool:
        """Says whether the alert exists, even if it is damaged."""
        return name in self._rows

    async def poll(self) -> None:
        due = clock.now() >= self._read_at + READ_ALL_SECONDS or self._generation != self._store.generation
        if due or await self._alerts.stamp() != self._stamp:
            await self.reload()

    async def reload(self) -> None:
        await self._reload(None)

    async def _read(self, _: None) -> None:
        generation, stamp, rows = self._store.generation, await self._alerts.stamp(), await self._alerts.rows()
        if gone := {name: row for name, row in self._rows.items() if name not in rows}:
            await self._store.check_generation()
            if self._store.generation != self._generation:
                log.warning("restoring %d alert(s) that the store has lost", len(gone))
                await self._alerts.restore(gone)
                generation, rows = self._store.generation, rows | gone
        if rows != self._rows:
            # A thousand alerts take too long to parse on the event loop.
            self.entries, self._for_all, self._by_session = await asyncio.to_thread(self._parsed, rows)
            self._rows = rows
            if any(entry.rule.expression.sources for entry in self.entries.values()):
                await self._on_change()
        self._stamp, self._generation, self._read_at = stamp, generation, clock.now()

    def _parsed(self, rows: Mapping[str, str]) -> tuple[dict[str, Entry], list[Rule], Mapping[str, list[Rule]]]:
        entries = {name: entry for name, entry in self.entries.items() if self._rows[name] == rows.get(name)}
        for name, row in rows.items():
            if row != self._rows.get(name):
                try:
                    stored = read_row(name, row)
                    entries[name] = Entry(stored, Rule(name, stored.alert, stored.id))
                except HeadstartError as error:
                    log.error("alert %r cannot fire, so add it again or remove it: %s", name, error)
        rules = [entries[name].rule for name in sorted(entries) if not entries[name].stored.alert.paused]
        by_session = defaultdict(list)
        for rule in rules:
            for session_id in set(rule.alert.sessions or ()):
                by_session[session_id].append(rule)
        return entries, [rule for rule in rules if not rule.alert.sessions], dict(by_session)
