"""Hands jobs to the engine and takes their readings back in batches, since each switch between threads costs time."""

import asyncio
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from headstart.engine.engine import Engine
from headstart.engine.jobs import Job
from headstart.schemas.errors import HeadstartError
from headstart.sessions.prompt.branches import Reading


class Batches:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._outgoing: list[Job] = []
        self._done: deque[asyncio.Future[None]] = deque()
        self._waking = False

    async def read(self, job: Job, count: int) -> list[Reading]:
        """Gives a job's first readings. The jobs of one turn of the loop go to the engine together."""
        if not self._outgoing:
            asyncio.get_running_loop().call_soon(self._submit)
        self._outgoing.append(job)
        if count == len(job.branches):
            await self._ended(job.done)
            return job.done.result()
        for reading in job.readings[:count]:
            await self._ended(reading)
        return [reading.result() for reading in job.readings[:count]]

    def _submit(self) -> None:
        jobs = self._outgoing
        self._outgoing = []
        try:
            self._engine.submit_all(jobs)
        except HeadstartError as error:
            for job in jobs:
                job.fail(error)

    def _ended(self, future: Future[Reading] | Future[list[Reading]]) -> asyncio.Future[None]:
        waiter = asyncio.get_running_loop().create_future()
        future.add_done_callback(partial(self._note_done, waiter))
        return waiter

    def _note_done(self, waiter: asyncio.Future[None], _: object) -> None:
        """Wakes the loop, from the engine's thread, once for many jobs. At shutdown the loop may be gone."""
        self._done.append(waiter)
        if not self._waking:
            self._waking = True
            with suppress(RuntimeError):
                waiter.get_loop().call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        self._waking = False
        while self._done:
            if not (waiter := self._done.popleft()).done():
                waiter.set_result(None)
