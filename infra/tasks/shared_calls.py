"""Lets callers that want the same thing at about the same time share one call."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

from headstart.infra.tasks.background import stop

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


class SharedCalls(Generic[K, T]):
    """A caller only ever joins a call that has yet to start, so what it gets is no older than its request.

    For each key one call runs, and at most one waits for it to end.
    """

    def __init__(self, work: Callable[[K], Awaitable[T]]) -> None:
        self._work = work
        self._waiting: dict[K, asyncio.Task[T]] = {}
        self._newest: dict[K, asyncio.Task[T]] = {}
        self._tasks: set[asyncio.Task[T]] = set()

    async def __call__(self, key: K) -> T:
        if key not in self._waiting:
            task = asyncio.create_task(self._run(key, self._newest.get(key)))
            self._tasks.add(task)
            task.add_done_callback(partial(self._forget, key))
            self._waiting[key] = self._newest[key] = task
        return await asyncio.shield(self._waiting[key])

    async def close(self) -> None:
        """Cancels the calls that run or wait, which a caller's own cancellation does not."""
        await stop(*self._tasks)

    async def _run(self, key: K, earlier: asyncio.Task[T] | None) -> T:
        try:
            if earlier:
                await asyncio.wait([earlier])
        finally:
            del self._waiting[key]
        del earlier  # or each call would keep the last one's result in memory
        return await self._work(key)

    def _forget(self, key: K, task: asyncio.Task[T]) -> None:
        self._tasks.remove(task)
        if self._newest.get(key) is task:
            del self._newest[key]
        # Every caller may have hung up, and asyncio logs an error that nobody has taken.
        if not task.cancelled():
            task.exception()
