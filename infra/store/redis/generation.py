"""Notices that Redis may have lost writes, and starts a new generation above all versions and epochs from before.

There are two signs. The generation's own key is gone, damaged or has gone back, as after a flush. Or a server is new,
and either was a replica or does not write everything to disk.
"""

import asyncio
import logging
import time
import uuid
from typing import Literal

from headstart.infra.store.redis.connection import RedisConnection, reaching_redis
from headstart.schemas.base import Schema, restored
from headstart.schemas.errors import NewerFormat, UnreadableState
from headstart.schemas.sessions import FORMAT

log = logging.getLogger(__name__)

# Far more than a session's commits in one generation can be ahead of a slow clock.
LEAST_STEP = 10**9


class _Generation(Schema):
    format: Literal[1, 2, 3] = 3
    """This is the format of all of headstart's keys."""
    id: str
    floor: int
    """The generation's number, under its stored name."""
    servers: frozenset[str]


DAMAGED = _Generation(id="", floor=0, servers=frozenset())


def _read(stored: str) -> _Generation:
    try:
        return restored(_Generation, stored, "the data in this Redis")
    except NewerFormat:
        raise
    except UnreadableState as error:
        log.error("%s. That counts as a loss of writes", error)
        return DAMAGED


class GenerationWatch:
    def __init__(self, connection: RedisConnection, key: str) -> None:
        self._connection = connection
        self._key = key
        self._shared = connection.script("shared.lua", upkeep=True)
        self._known: _Generation | None = None
        self._lock = asyncio.Lock()
        self._begun = self._passed = 0
        self._upgraded = False

    @property
    def number(self) -> int:
        return self._known.floor if self._known else 0

    @property
    def format(self) -> int:
        return self._known.format if self._known else FORMAT

    async def check(self) -> None:
        """Looks for a loss. Callers that wait together share a check, as long as it began after they came."""
        begun = self._begun
        async with self._lock:
            if self._passed <= begun:
                self._begun += 1
                with reaching_redis():
                    while not await self._agree():
                        pass
                self._passed = self._begun

    async def upgrade(self) -> None:
        self._upgraded = True
        await self.check()

    async def _agree(self) -> bool:
        """Brings the stored generation up to date. Gives False if another process wrote the generation meanwhile."""
        stored = await self._connection.upkeep.get(self._key)
        found = _read(stored) if stored else None
        generation = await self._judge(found)
        # Only a worker raises the format: a command of this release must not lock older servers out.
        older = found if found and not self._upgraded else None
        generation = generation.model_copy(update={"format": older.format if older else FORMAT})
        if generation != found and not await self._shared(
            [self._key], ["swap", stored or "", generation.model_dump_json()]
        ):
            return False
        if self._known and generation.floor != self._known.floor:
            log.error("Redis may have lost writes: versions go on from %d, and Kafka is read again", generation.floor)
        self._known = generation
        return True

    async def _judge(self, found: _Generation | None) -> _Generation:
        known = self._known
        servers = [server async for server in self._connection.servers(found.servers if found else ())]
        ids = frozenset(each for server in servers for each in server.ids)
        lost = found is DAMAGED or bool(known and (not found or (found.id != known.id and found.floor <= known.floor)))
        if found and not lost:
            # Format 1 knew a server by its run id alone.
            new = [each for each in servers if not ({each.run_id} if found.format == 1 else each.ids) <= found.servers]
            if not any([await server.may_have_lost_writes() for server in new]):
                return found if ids <= found.servers else found.model_copy(update={"servers": ids})
        before = [generation.floor + LEAST_STEP for generation in (known, found) if generation]
        # In microseconds, which JavaScript and Lua still count exactly.
        number = max(time.time_ns() // 1000, *before) if before else 0
        return _Generation(id=uuid.uuid4().hex, floor=number, servers=ids)
