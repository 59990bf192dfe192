"""Follows the event log once for all of this gateway's listeners. Each reads at its own pace."""

import asyncio
from collections import deque
from contextlib import suppress
from itertools import islice

from headstart.infra.background import repeat
from headstart.infra.store.bus import EVENTS_KEPT, Bus
from headstart.schemas.events import EVENT, Event

RETRY_SECONDS = 1


class EventHub:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._events: deque[tuple[int, Event]] = deque(maxlen=EVENTS_KEPT)
        self._arrived = asyncio.Event()
        self._needed = asyncio.Event()
        self.closed = False

    @property
    def newest(self) -> int:
        return self._events[-1][0] if self._events else 0

    async def run(self) -> None:
        """A gateway that has never had a listener reads no events."""
        await self._needed.wait()
        await repeat("following events", self._follow, RETRY_SECONDS)

    async def catch_up(self) -> None:
        self._needed.set()
        await self._read(wait=False)

    def after(self, number: int) -> tuple[list[tuple[int, Event]], bool]:
        """The events after that number, and whether any were missed. If so, there is no point in the rest."""
        behind = self.newest - number
        if not 0 <= behind <= len(self._events):
            # A listener that began on an empty log has missed nothing while the log is short.
            whole_log = number == 0 and len(self._events) < EVENTS_KEPT
            return (list(self._events), False) if whole_log else ([], True)
        return list(islice(reversed(self._events), behind))[::-1], False

    async def wait(self, number: int, seconds: float) -> None:
        if number == self.newest and not self.closed:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._arrived.wait()

    def close(self) -> None:
        """Ends every stream, or they would hold up the server's shutdown."""
        self.closed = True
        self._arrived.set()

    async def _follow(self) -> None:
        while True:
            await self._read(wait=True)

    async def _read(self, *, wait: bool) -> None:
        start = self.newest
        entries = await self._bus.events_after(start, wait=wait)
        if self.newest != start:
            # Another read got there first.
            entries = [entry for entry in entries if entry[0] > self.newest]
        if entries:
            if entries[0][0] != self.newest + 1:
                self._events.clear()
            self._events.extend((number, EVENT.validate_json(event)) for number, event in entries)
            self._arrived.set()
            self._arrived = asyncio.Event()
