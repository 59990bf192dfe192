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


class Turn:
    def __init__(self, heaviest: int, on_lighter: Callable[[], None]) -> None:
        self.tokens = self._heaviest = heaviest
        self.granted = asyncio.Event()
        self._on_lighter = on_lighter

    def weigh(self, tokens: int) -> None:
        """Says how much of the engine's queue the turn still takes. The cap lets others past a long prefill."""
        self.tokens = min(tokens, self._heaviest)
        self._on_lighter()


class Turns:
    def __init__(self, pass_tokens: int) -> None:
        self._budget, self._heaviest = PASSES_AHEAD * pass_tokens, pass_tokens // 2
        self._wanted: deque[Turn] = deque()
        self._others: deque[Turn] = deque()
        self._granted: set[Turn] = set()
        self._wanted_in_a_row = 0

    @asynccontextmanager
    async def take(self, *, wanted: bool) -> AsyncIterator[Turn]:
        """`wanted` is for a session that someone watches, or has lately asked."""
        turn, queue = Turn(self._heaviest, self._grant), self._wanted if wanted else self._others
        queue.append(turn)
        try:
            self._grant()
            await turn.granted.wait()
            yield turn
        finally:
            (self._granted if turn.granted.is_set() else queue).remove(turn)
            self._grant()

    def _grant(self) -> None:
        while (self._wanted or self._others) and sum(turn.tokens for turn in self._granted) < self._budget:
            wanted = self._wanted and (not self._others or self._wanted_in_a_row < WANTED_IN_A_ROW)
            self._wanted_in_a_row = self._wanted_in_a_row + 1 if wanted else 0
            turn = (self._wanted if wanted else self._others).popleft()
            self._granted.add(turn)
            turn.granted.set()
