"""Background chores that outlast a failure of the store or the broker."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from headstart.schemas.errors import HeadstartError

log = logging.getLogger(__name__)


async def repeat(what: str, chore: Callable[[], Awaitable[object]], seconds: float) -> None:
    """Runs until cancelled, pausing between rounds. A failure that persists is logged once."""
    last_failure = None
    while True:
        try:
            await chore()
            last_failure = None
        except (Exception, asyncio.CancelledError) as error:
            # A library can let the cancellation of a task of its own escape, and that must not end the chore.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from error
            if repr(error) != last_failure:
                unforeseen = not isinstance(error, HeadstartError)
                log.warning("%s failed, and will be tried again: %s", what, error, exc_info=unforeseen)
            last_failure = repr(error)
        await asyncio.sleep(seconds)


async def stop(*tasks: asyncio.Task[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def in_background(*chores: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(chore) for chore in chores]
    try:
        yield
    finally:
        await stop(*tasks)
