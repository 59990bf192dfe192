"""Follows the event log once for all of this gateway's listeners. Each reads at its own pace."""

import asyncio
import logging
from collections import deque
from collections.abc import Collection, Iterable
from itertools import islice

from pydantic import ValidationError

from headstart.infra.store.bus import EVENTS_KEPT, Bus
from headstart.infra.tasks.background import repeat, wait_at_most
from headstart.infra.tasks.pacing import Pacer
from headstart.infra.tasks.shared_calls import SharedCalls
from headstart.schemas.events import EVENT, AlertBlocked, Event, Gap

log = logging.getLogger(__name__)

RETRY_SECONDS = 1
# A listener to more sessions than this is woken by every event.
FEW_SESSIONS = 16


class EventHub:
    def __init__(self, bus: Bus, pacer: Pacer | None = None) -> None:
        self._bus = bus
        self._pacer = pacer or Pacer()
        self._events: deque[tuple[int, Event]] = deque(maxlen=EVENTS_KEPT)
        self._waiting: dict[str | None, set[asyncio.Event]] = {}  # by session, or None for any
        self._all_woken_at = 0
        self._needed = asyncio.Event()
        self._shared_read = SharedCalls(self._read)
        self.closed = False

    @property
    def newest(self) -> int:
        return self._events[-1][0] if self._events else 0

    async def run(self) -> None:
        """Follows the log, from the first listener on."""
        await self._needed.wait()
        await repeat("following events", self._follow, RETRY_SECONDS)

    async def catch_up(self) -> None:
        self._needed.set()
        await self._shared_read(False)

    def after(self, number: int) -> tuple[list[tuple[int, Event]], bool]:
        """The events after that number, and whether any were missed. If so, there is no point in the rest."""
        behind = self.newest - number
        if not 0 <= behind <= len(self._events):
            # A listener that began on an empty log has missed nothing while the log is short.
            whole_log = number == 0 and len(self._events) < EVENTS_KEPT
            return (list(self._events), False) if whole_log else ([], True)
        return list(islice(reversed(self._events), behind))[::-1], False

    async def wait(self, number: int, seconds: float, session_ids: Collection[str] | None = None) -> None:
        """Waits for an event after that number. Those of other sessions seldom end the wait."""
        if number != self.newest or self.closed:
            return
        woken = asyncio.Event()
        keys: Collection[str | None] = session_ids if session_ids and len(session_ids) <= FEW_SESSIONS else [None]
        for key in keys:
            self._waiting.setdefault(key, set()).add(woken)
        try:
            await wait_at_most(woken, seconds)
        finally:
            for key in keys:
                self._waiting[key].remove(woken)
                if not self._waiting[key]:
                    del self._waiting[key]

    def close(self) -> None:
        """Ends every stream, or they would hold up the server's shutdown."""
        self.closed = True
        self._wake(self._waiting)

    async def _follow(self) -> None:
        while True:
            await self._read(wait=True)

    async def _read(self, wait: bool) -> None:
        start = self.newest
        logged = await self._bus.events_after(start, wait=wait)
        entries = [(number, _parsed(number, event)) async for number, event in self._pacer.sliced(logged)]
        if self.newest != start:
            # Another read got there first.
            entries = [entry for entry in entries if entry[0] > self.newest]
        if not entries:
            return
        if broken := entries[0][0] != self.newest + 1:
            self._events.clear()
        self._events.extend(entries)
        # Listeners to quiet sessions must move on too, or they would fall off the log.
        for_all = any(isinstance(event, AlertBlocked) for _, event in entries)
        if broken or for_all or self.newest - self._all_woken_at > EVENTS_KEPT // 10:
            self._all_woken_at = self.newest
            self._wake(self._waiting)
        else:
            self._wake({None, *(event.session for _, event in entries if not isinstance(event, Gap | AlertBlocked))})

    def _wake(self, keys: Iterable[str | None]) -> None:
        for key in keys:
            for woken in self._waiting.get(key, ()):
                woken.set()


def _parsed(number: int, event: str) -> Event:
    """Parses an event. A damaged one keeps its number, as a gap, and holds up none after it."""
    try:
        return EVENT.validate_json(event)
    except ValidationError:
        log.warning("event %d in the store's log is damaged, and is skipped", number)
        return Gap()
