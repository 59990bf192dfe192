"""Spreads a tenant's work over turns of the event loop, so that a burst holds up no lease and no ready answer."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

SLICE_SECONDS = 0.0005
# A tenant that is alone runs this many slices in a turn of the loop. Beside another it runs one.
SLICES_A_TURN = 16
ACTIVE_SECONDS = 2


class RecentTenants:
    """Remembers the last two tenants that sent a request, which is enough to tell whether one is alone."""

    def __init__(self) -> None:
        self._last = self._before = "", -math.inf

    def note(self, tenant: str) -> None:
        if tenant != self._last[0]:
            self._before = self._last
        self._last = tenant, time.monotonic()

    def has_others(self, tenant: str) -> bool:
        _, seen_at = self._before if tenant == self._last[0] else self._last
        return time.monotonic() - seen_at < ACTIVE_SECONDS


class Pacer:
    """Lets only a few slices of one tenant's work run in a turn of the loop, however many tasks it has."""

    def __init__(self, tenant: str = "", activity: RecentTenants | None = None) -> None:
        self._tenant = tenant
        self._activity = activity or RecentTenants()
        self._one = asyncio.Semaphore(1)
        self._several = asyncio.Semaphore(SLICES_A_TURN)

    @property
    def contended(self) -> bool:
        return self._activity.has_others(self._tenant)

    async def wait(self) -> None:
        """Returns when the caller may run a slice of work."""
        async with self._one if self.contended else self._several:
            await asyncio.sleep(0)

    async def sliced(self, items: Iterable[T]) -> AsyncIterator[T]:
        """Gives the items, and waits whenever making and using them has taken a slice's time."""
        until = time.perf_counter() + SLICE_SECONDS
        for item in items:
            yield item
            if time.perf_counter() > until:
                await self.wait()
                until = time.perf_counter() + SLICE_SECONDS


class Pacers(dict[str, Pacer]):
    """A process's pacers, by tenant."""

    def __init__(self) -> None:
        self.activity = RecentTenants()

    def __missing__(self, tenant: str) -> Pacer:
        return self.setdefault(tenant, Pacer(tenant, self.activity))
