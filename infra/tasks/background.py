"""Tasks that outlast a failure of the store or the broker, bounded waits, and work that leaves the event loop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from headstart.schemas.errors import HeadstartError, TimedOut

log = logging.getLogger(__name__)

T = TypeVar("T")

# Longer than any task takes to clean up.
CANCEL_AGAIN_SECONDS = 6


async def repeat(what: str, work: Callable[[], Awaitable[object]], seconds: float) -> None:
    """Runs until cancelled, pausing between rounds. A failure that persists is logged once."""
    last_failure = None
    while not _cancelled():
        try:
            await work()
            last_failure = None
        except (Exception, asyncio.CancelledError) as error:
            # A library can let the cancellation of a task of its own escape, and that must not end the task.
            if _cancelled():
                raise asyncio.CancelledError from error
            if repr(error) != last_failure:
                unforeseen = not isinstance(error, HeadstartError)
                log.warning("%s failed, and will be tried again: %s", what, error, exc_info=unforeseen)
            last_failure = repr(error)
        await asyncio.sleep(0 if _cancelled() else seconds)
    raise asyncio.CancelledError


def _cancelled() -> bool:
    return bool((task := asyncio.current_task()) and task.cancelling())


def abandon(task: asyncio.Future[Any]) -> None:
    """Cancels a task until it ends. A library can swallow a cancellation that comes just as its own wait ends."""
    if task.cancel():
        again = task.get_loop().call_later(CANCEL_AGAIN_SECONDS, abandon, task)
        task.add_done_callback(lambda _: again.cancel())


async def stop(*tasks: asyncio.Task[Any]) -> None:
    for task in tasks:
        abandon(task)
    await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def in_background(*coroutines: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(work) for work in coroutines]
    try:
        yield
    finally:
        await stop(*tasks)


async def in_time(work: Awaitable[T], timeout_ms: int) -> T:
    """Awaits a request's work, or raises `TimedOut`."""
    try:
        async with asyncio.timeout(timeout_ms / 1000):
            return await work
    except TimeoutError:
        raise TimedOut.after(timeout_ms) from None


async def wait_at_most(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def on_thread_if(heavy: bool, work: Callable[[], T]) -> T:
    """Runs heavy work on a thread, so that the event loop goes on. Light work would take longer there."""
    return await asyncio.to_thread(work) if heavy else work()


def settle(future: Future[T], work: Callable[[], T]) -> None:
    """Does the work and gives the future its outcome, unless that was cancelled first."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
