"""A worker's copy of its tenant's alerts."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from headstart.alerts.definitions import Alerts, read_row
from headstart.alerts.rule import Rule
from headstart.infra.store.base import Store
from headstart.infra.tasks import clock
from headstart.infra.tasks.shared_calls import SharedCalls
from headstart.schemas.alerts import StoredAlert
from headstart.schemas.errors import HeadstartError, Unavailable

log = logging.getLogger(__name__)

# In case a gateway died between a change and its stamp.
READ_ALL_SECONDS = 60

Rules = tuple[Rule, ...]


class Entry(NamedTuple):
    stored: StoredAlert
    rule: Rule


class _Index:
    """Finds the rules that watch a session. Sessions with the same rules get the very same tuple."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.others = frozenset(name for rule in rules for name in rule.expression.reads.others)
        self._for_all = [rule for rule in rules if not rule.alert.sessions]
        self._subscriptions = frozenset(rule.alert.subscription for rule in rules if rule.alert.subscription)
        naming: defaultdict[str, list[Rule]] = defaultdict(list)
        for rule in rules:
            for session_id in set(rule.alert.sessions or ()):
                naming[session_id].append(rule)
        # Sessions that the same alerts name are a group. Those that none names are group 0.
        numbers: dict[Rules, int] = {(): 0}
        self._group_of = {session: numbers.setdefault(tuple(named), len(numbers)) for session, named in naming.items()}
        self._groups = list(numbers)
        self._found: dict[tuple[int, frozenset[str]], Rules] = {}
        self._shared: dict[Rules, Rules] = {}

    def watching(self, session_id: str, subscriptions: Collection[str]) -> Rules:
        group = self._group_of.get(session_id, 0)
        key = group, self._subscriptions.intersection(subscriptions)
        if key not in self._found:
            candidates = *self._for_all, *self._groups[group]
            rules = tuple(rule for rule in candidates if rule.watches(session_id, subscriptions))
            self._found[key] = self._shared.setdefault(rules, rules)
        return self._found[key]


class AlertBook:
    """The parsed alerts. A gateway has workers reload before it acknowledges a change. Polling covers the rest."""

    def __init__(self, store: Store, on_change: Callable[[], Awaitable[None]]) -> None:
        self._store = store
        self._alerts = Alerts(store)
        self._on_change = on_change
        self.entries: dict[str, Entry] = {}
        self._rows: dict[str, str] = {}
        self._index = _Index(())
        self._stamp: str | None = None
        self._generation = store.generation
        self._read_at = -float("inf")
        self._reload = SharedCalls(self._read)

    def watching(self, session_id: str, subscriptions: Collection[str]) -> Rules:
        """Gives the rules that watch a session, in constant time. The tuple holds until the alerts change."""
        return self._index.watching(session_id, subscriptions)

    @property
    def others(self) -> frozenset[str]:
        """The names that the alerts give to `of`."""
        return self._index.others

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
        await self._take(rows)
        if undated := [name for name, entry in self.entries.items() if entry.stored.format == 2]:
            # A store that cannot be written leaves them with this worker's own time, until the next read.
            with suppress(Unavailable):
                for name in undated:
                    await self._alerts.upgrade(name, rows[name])
                await self._take(rows | await self._alerts.rows())
        self._stamp = stamp
        self._generation = generation
        self._read_at = clock.now()

    async def _take(self, rows: dict[str, str]) -> None:
        if rows != self._rows:
            # A thousand alerts take too long to parse on the event loop.
            self.entries, self._index = await asyncio.to_thread(self._parsed, rows)
            self._rows = rows
            if any(entry.rule.expression.sources for entry in self.entries.values()):
                await self._on_change()

    def _parsed(self, rows: Mapping[str, str]) -> tuple[dict[str, Entry], _Index]:
        entries = {name: entry for name, entry in self.entries.items() if self._rows[name] == rows.get(name)}
        for name, row in rows.items():
            if row != self._rows.get(name):
                try:
                    stored = read_row(name, row)
                    entries[name] = Entry(stored, Rule(name, stored.alert, stored.id, stored.created.timestamp()))
                except HeadstartError as error:
                    log.error("alert %r cannot fire, so add it again or remove it: %s", name, error)
        rules = [entries[name].rule for name in sorted(entries) if not entries[name].stored.alert.paused]
        return entries, _Index(rules)
