"""The order in which sessions are pre-positioned when more of them have changed than the engine can take.

Sessions wait here and not in the engine, so that each takes its newest version when its turn comes.
"""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

# Enough to keep every pass full.
PASSES_AHEAD = 2
# A quick engine gets larger batches, since each switch to its thread and each trip to the store has a fixed cost.
SECONDS_AHEAD = 0.03
MOST_PASSES_AHEAD = 16
# After this many wanted sessions, one of the others has a turn, so that none starves.
WANTED_IN_A_ROW = 4
IDLE_CALLS_A_TURN = 16


class Slot:
    """One refresh's turn at the engine, and the tokens that it counts for."""

    def __init__(self, tokens: int, heaviest: int, on_change: Callable[[int], None]) -> None:
        self.tokens = min(tokens, heaviest)
        self._heaviest = heaviest
        self.granted = asyncio.Event()
        self._on_change = on_change

    def weigh(self, tokens: int) -> None:
        """Says how many tokens this refresh still has in the engine. The cap lets others past a long prefill."""
        before = self.tokens
        self.tokens = min(tokens, self._heaviest)
        self._on_change(self.tokens - before)


class _Waiting:
    """One tenant's slots that have yet to be granted."""

    def __init__(self) -> None:
        # Ordered dictionaries, so that a session that is deleted leaves in constant time.
        self.wanted: OrderedDict[Slot, None] = OrderedDict()
        self.others: OrderedDict[Slot, None] = OrderedDict()
        self._wanted_in_a_row = 0

    def __bool__(self) -> bool:
        return bool(self.wanted or self.others)

    def pop(self) -> Slot:
        wanted = self.wanted and (not self.others or self._wanted_in_a_row < WANTED_IN_A_ROW)
        self._wanted_in_a_row = self._wanted_in_a_row + 1 if wanted else 0
        return (self.wanted if wanted else self.others).popitem(last=False)[0]


class RefreshQueue:
    """Grants turns at the engine. Tenants alternate, so one with many sessions keeps no other's few waiting."""

    def __init__(self, pass_tokens: int, tokens_per_second: Callable[[], float] = float) -> None:
        self._pass_tokens = pass_tokens
        self._tokens_per_second = tokens_per_second
        self._heaviest = pass_tokens // 2
        self._waiting: dict[str, _Waiting] = {}  # least recently served first
        self._granted_tokens = 0
        self._for_idle_time: OrderedDict[object, Callable[[], None]] = OrderedDict()
        self._idling: asyncio.Handle | None = None

    def when_idle(self, key: object, call: Callable[[], None] | None) -> None:
        """Makes a call once no refresh waits or runs. It replaces any earlier one under its key, as None does."""
        self._for_idle_time.pop(key, None)
        if call:
            self._for_idle_time[key] = call
            self._grant()

    @asynccontextmanager
    async def take(self, *, wanted: bool, tenant: str = "", tokens: int | None = None) -> AsyncIterator[Slot]:
        """Waits for a turn. `wanted` is for a session that someone watches, or has lately asked.

        `tokens` is a guess until the slot is weighed. It lets a whole batch of sessions begin in one turn of the loop.
        """
        waiting = self._waiting.setdefault(tenant, _Waiting())
        slot = Slot(tokens or self._heaviest, self._heaviest, self._grant)
        queue = waiting.wanted if wanted else waiting.others
        queue[slot] = None
        try:
            self._grant()
            await slot.granted.wait()
            yield slot
        finally:
            queue.pop(slot, None)
            self._grant(-slot.tokens if slot.granted.is_set() else 0)

    def _grant(self, change: int = 0) -> None:
        self._granted_tokens += change
        passes = self._tokens_per_second() * SECONDS_AHEAD / self._pass_tokens
        budget = min(max(PASSES_AHEAD, passes), MOST_PASSES_AHEAD) * self._pass_tokens
        while self._granted_tokens < budget and any(self._waiting.values()):
            tenant = next(tenant for tenant, waiting in self._waiting.items() if waiting)
            self._waiting[tenant] = waiting = self._waiting.pop(tenant)
            slot = waiting.pop()
            self._granted_tokens += slot.tokens
            slot.granted.set()
        if self._for_idle_time and not self._granted_tokens and not self._idling:
            self._idling = asyncio.get_running_loop().call_soon(self._use_idle_time)

    def _use_idle_time(self) -> None:
        self._idling = None
        try:
            for _ in range(0 if self._granted_tokens else min(IDLE_CALLS_A_TURN, len(self._for_idle_time))):
                self._for_idle_time.popitem(last=False)[1]()
        finally:
            self._grant()
