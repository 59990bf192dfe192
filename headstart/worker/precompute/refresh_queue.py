"""The order in which sessions are pre-positioned when more of them have changed than the engine can take.

Sessions wait here and not in the engine, so that each takes its newest version when its turn comes.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

# Enough to keep every pass full.
PASSES_AHEAD = 2
# After this many wanted sessions, one of the others has a turn, so that none starves.
WANTED_IN_A_ROW = 4


class Slot:
    def __init__(self, heaviest: int, on_lighter: Callable[[], None]) -> None:
        self.tokens = self._heaviest = heaviest
        self.granted = asyncio.Event()
        self._on_lighter = on_lighter

    def weigh(self, tokens: int) -> None:
        """Says how much of the engine's queue the turn still takes. The cap lets others past a long prefill."""
        self.tokens = min(tokens, self._heaviest)
        self._on_lighter()


class RefreshQueue:
    def __init__(self, pass_tokens: int) -> None:
        self._budget, self._heaviest = PASSES_AHEAD * pass_tokens, pass_tokens // 2
        self._wanted: deque[Slot] = deque()
        self._others: deque[Slot] = deque()
        self._granted: set[Slot] = set()
        self._wanted_in_a_row = 0

    @asynccontextmanager
    async def take(self, *, wanted: bool) -> AsyncIterator[Slot]:
        """`wanted` is for a session that someone watches, or has lately asked."""
        slot, queue = Slot(self._heaviest, self._grant), self._wanted if wanted else self._others
        queue.append(slot)
        try:
            self._grant()
            await slot.granted.wait()
            yield slot
        finally:
            (self._granted if slot.granted.is_set() else queue).remove(slot)
            self._grant()

    def _grant(self) -> None:
        while (self._wanted or self._others) and sum(slot.tokens for slot in self._granted) < self._budget:
            wanted = self._wanted and (not self._others or self._wanted_in_a_row < WANTED_IN_A_ROW)
            self._wanted_in_a_row = self._wanted_in_a_row + 1 if wanted else 0
            slot = (self._wanted if wanted else self._others).popleft()
            self._granted.add(slot)
            slot.granted.set()
