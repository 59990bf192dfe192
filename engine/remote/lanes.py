"""The order in which jobs go to a server. They wait here, where they can still be passed or given up."""

import asyncio
import heapq
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import count

from headstart.engine.jobs import Job, Priority

# A job is served as if it had come so many seconds later. So a query goes first, and yet nothing starves.
DELAYS = {Priority.QUERY: 0, Priority.REFRESH: 2, Priority.IDLE: 20}
# And so much later for each of its tenant's that is ahead of it, so that one tenant's crowd holds up no other.
CROWD_SECONDS = 0.05


class Lanes:
    def __init__(self, width: Callable[[], int]) -> None:
        self._width = width
        self._taken = 0
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._numbers = count()
        self._crowds = Counter[tuple[str, Priority]]()

    @asynccontextmanager
    async def take(self, job: Job) -> AsyncIterator[Callable[[], Awaitable[None]]]:
        """Yields a function that lets more urgent jobs past. The job keeps its place among the others."""
        crowd = job.tenant, job.priority
        due = time.monotonic() + DELAYS[job.priority] + CROWD_SECONDS * self._crowds[crowd]
        turn = self._queue(due)

        async def give_way() -> None:
            nonlocal turn
            self._taken -= 1
            await (turn := self._queue(due))

        self._crowds[crowd] += 1
        try:
            await turn
            yield give_way
        finally:
            self._crowds[crowd] -= 1
            self._taken -= not turn.cancelled()
            self._grant()

    def _queue(self, due: float) -> asyncio.Future[None]:
        heapq.heappush(self._waiting, (due, next(self._numbers), turn := asyncio.get_running_loop().create_future()))
        self._grant()
        return turn

    def _grant(self) -> None:
        while self._waiting and self._taken < self._width():
            if not (turn := heapq.heappop(self._waiting)[2]).cancelled():
                self._taken += 1
                turn.set_result(None)
