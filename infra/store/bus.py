"""What passes between processes beside the sessions: events going out, and notes of usage going back."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Sequence
from itertools import count, takewhile

from headstart.infra.tasks.background import wait_at_most

EVENTS_KEPT = 10_000
WAIT_SECONDS = 1


class Bus(ABC):
    @abstractmethod
    async def append_events(self, events: Sequence[str]) -> None:
        """Adds events of one line each. Their numbers are consecutive, so a reader can tell when it missed some."""

    @abstractmethod
    async def events_after(self, number: int, *, wait: bool) -> list[tuple[int, str]]:
        """Reads later events, of about the last `EVENTS_KEPT`. With `wait`, the next has a moment to arrive.

        If the log has started again below `number`, this returns it from its start.
        """

    @abstractmethod
    async def send_usage(self, note: str) -> None:
        """Sends a note to every worker that is listening. A lost note costs some accuracy, never an answer."""

    @abstractmethod
    def usage_notes(self) -> AsyncIterator[str]: ...


class InProcessBus(Bus):
    def __init__(self) -> None:
        # From the clock, so that a number from before a restart shows as a gap.
        self._numbers = count(time.time_ns() // 1000)
        self._events: deque[tuple[int, str]] = deque(maxlen=EVENTS_KEPT)
        self._appended = asyncio.Event()
        self._listeners: list[asyncio.Queue[str]] = []

    async def append_events(self, events: Sequence[str]) -> None:
        self._events.extend((next(self._numbers), event) for event in events)
        self._appended.set()
        self._appended = asyncio.Event()

    async def events_after(self, number: int, *, wait: bool) -> list[tuple[int, str]]:
        if wait and (not self._events or self._events[-1][0] == number):
            await wait_at_most(self._appended, WAIT_SECONDS)
        return list(takewhile(lambda entry: entry[0] != number, reversed(self._events)))[::-1]

    async def send_usage(self, note: str) -> None:
        for listener in self._listeners:
            listener.put_nowait(note)

    async def usage_notes(self) -> AsyncIterator[str]:
        notes: asyncio.Queue[str] = asyncio.Queue()
        self._listeners.append(notes)
        try:
            while True:
                yield await notes.get()
        finally:
            self._listeners.remove(notes)
