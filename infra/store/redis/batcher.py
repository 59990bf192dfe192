"""Sends the commands of one turn of the event loop in one pipeline. Redis then syncs its log once for all of them."""

import asyncio
from typing import Any

from redis.exceptions import ConnectionError as LostConnection

from headstart.infra.tasks.background import stop

# Redis serves nobody else while it works through them.
MAX_COMMANDS = 200

_Waiting = list[tuple[tuple[Any, ...], asyncio.Future[Any]]]


class Batcher:
    """For one server. Commands keep their order within a turn, and each has its own reply or error."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._waiting: _Waiting = []
        self._sending: set[asyncio.Task[None]] = set()

    def send(self, *commands: tuple[Any, ...]) -> list[asyncio.Future[Any]]:
        """These go in one pipeline. A command whose future is cancelled in time is not sent."""
        loop = asyncio.get_running_loop()
        if not self._waiting or len(self._waiting) >= MAX_COMMANDS:
            self._waiting = []
            self._sending.add(task := loop.create_task(self._send(self._waiting)))
            task.add_done_callback(self._sending.discard)
        self._waiting += (added := [(command, loop.create_future()) for command in commands])
        return [reply for _, reply in added]

    async def close(self) -> None:
        await stop(*self._sending)

    async def _send(self, waiting: _Waiting) -> None:
        if waiting is self._waiting:
            self._waiting = []
        pipeline = self._client.pipeline(transaction=False)
        waiting = [each for each in waiting if not each[1].done()]
        replies: list[Any] = [LostConnection("the connection was closed")] * len(waiting)
        try:
            for command, _ in waiting:
                pipeline.execute_command(*command)
            replies = await pipeline.execute(raise_on_error=False)
        except Exception as error:
            replies = [error] * len(waiting)
        finally:
            for (_, future), reply in zip(waiting, replies, strict=True):
                if not future.done():
                    (future.set_exception if isinstance(reply, Exception) else future.set_result)(reply)
