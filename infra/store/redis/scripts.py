"""Runs the Lua steps on the keys of one tenant's sessions: for one session, or for many at once."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import orjson
from redis.exceptions import NoScriptError, ResponseError

from headstart.infra.store.redis.connection import RedisConnection, reaching_redis
from headstart.schemas.errors import Unavailable

KEYS = "state", "lease", "ready", "latest", "receipts", "receipt-order", "history", "alerts", "outbox"
# Redis serves nobody while a script runs, and this many sessions take it a few milliseconds.
BATCH = 500
AT_ONCE = 32
# A node of a cluster that hangs must not delay the next renewal on the others by a whole lease.
NODE_SECONDS = 3


@lru_cache(2**16)
def stem_of(prefix: str, session: str) -> str:
    """Gives the start of a session's keys. Percent-encoding keeps an id from changing the hash tag or the key."""
    return f"{prefix}:{{{quote(session, safe='')}}}:"


@lru_cache(2**14)
def _keys_of(prefix: str, session: str) -> tuple[bytes, ...]:
    return tuple((stem_of(prefix, session) + part).encode() for part in KEYS)


class SessionScripts:
    def __init__(self, connection: RedisConnection, prefix: str, *, upkeep: bool) -> None:
        self._prefix = prefix
        self._clustered = connection.clustered
        self._redis = connection.upkeep if upkeep else connection.client
        self._batcher = connection.batcher
        self._one, self._many = (
            connection.script("chunks.lua", name, upkeep=upkeep) for name in ("session.lua", "many.lua")
        )

    async def step(self, name: str, session: str, *arguments: Any) -> Any:
        with reaching_redis():
            return await self._one(self._keys(session), [name, *arguments])

    async def step_with_others(self, name: str, session: str, *arguments: Any) -> Any:
        """Sends the step in one pipeline with those that other sessions take at the same moment."""
        if self._batcher:
            with reaching_redis(), suppress(NoScriptError):
                command = "EVALSHA", self._one.sha, len(KEYS), *self._keys(session), name, *arguments
                return await self._batcher.send(command)[0]
        return await self.step(name, session, *arguments)

    async def steps(self, name: str, sessions: Sequence[str]) -> list[Any]:
        """Takes one step for each session. A cluster gets no pipeline, which would not load a missing script."""
        if self._clustered:
            return await asyncio.gather(*(self.step(name, session) for session in sessions))
        with reaching_redis():
            pipeline = self._redis.pipeline(transaction=False)
            for session in sessions:
                await self._one(self._keys(session), [name], pipeline)
            return list(await pipeline.execute())

    async def for_many(
        self, name: str, sessions: Sequence[str], argument: object, epochs: Sequence[str] = ()
    ) -> list[Any]:
        """Gives each session's reply, or the `Unavailable` that says why there is none.

        One server's failure spoils no other's replies."""
        replies: list[Any] = [None] * len(sessions)

        async def alone(place: int) -> None:
            try:
                replies[place] = await self.step(name, sessions[place], *epochs[place : place + 1], argument)
            except Unavailable as error:
                replies[place] = error

        async def together(places: Sequence[int]) -> None:
            stems = [stem_of(self._prefix, sessions[place]) for place in places]
            listed = orjson.dumps(stems), argument, orjson.dumps([epochs[place] for place in places if epochs])
            found: list[Any] = [None] * len(places)
            try:
                # A proxy in front of several servers may refuse the whole script.
                with reaching_redis(), suppress(ResponseError):
                    async with asyncio.timeout(NODE_SECONDS if self._clustered else None):
                        found = await self._many([stems[0] + "lease"], [name, *listed])
            except Unavailable as error:
                found = [error] * len(places)
            for place, reply in zip(places, found, strict=True):
                replies[place] = reply

        await asyncio.gather(*map(together, await self._batches(sessions)))
        left = [place for place, reply in enumerate(replies) if reply is None]
        for start in range(0, len(left), AT_ONCE):
            await asyncio.gather(*map(alone, left[start : start + AT_ONCE]))
        return replies

    async def _batches(self, sessions: Sequence[str]) -> list[Sequence[int]]:
        """Groups the sessions' places in the list by their servers."""
        groups: list[Sequence[int]] = [range(len(sessions))]
        if self._clustered:
            by_node: defaultdict[str, list[int]] = defaultdict(list)
            with reaching_redis():
                await self._redis.initialize()
                for place, session in enumerate(sessions):
                    by_node[self._redis.get_node_from_key(stem_of(self._prefix, session)).name].append(place)
            groups = list(by_node.values())
        return [group[start : start + BATCH] for group in groups for start in range(0, len(group), BATCH)]

    def _keys(self, session: str) -> tuple[bytes, ...]:
        return _keys_of(self._prefix, session)
