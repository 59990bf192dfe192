"""The fast path's one Redis command. The client's pool, retries and packing would cost more than the round trip."""

import asyncio
from contextlib import suppress
from functools import lru_cache
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import ConnectionError as LostConnection

CONNECTIONS = 8


class HashReader:
    """Keeps a few connections of its own, and leaves whatever they cannot do to the client."""

    def __init__(self, client: Redis, seconds: float) -> None:
        self._client: Any = client
        self._seconds = seconds
        pool = self._client.connection_pool
        # One deadline for the whole read is cheaper than the connection's own, on every step.
        settings: dict[str, Any] = pool.connection_kwargs | {"socket_timeout": None}
        self._connections: list[Any] = [pool.connection_class(**settings) for _ in range(CONNECTIONS)]
        self._idle = list(self._connections)
        self._packed = lru_cache(4096)(lambda key, fields: self._connections[0].pack_command("HMGET", key, *fields))

    async def read(self, key: str, fields: tuple[str, ...]) -> list[str | None]:
        if self._idle:
            connection = self._idle.pop()
            try:
                async with asyncio.timeout(self._seconds):
                    await connection.send_packed_command(self._packed(key, fields), check_health=False)
                    return list(await connection.read_response())
            except BaseException as error:
                # A reply that is still on its way must never be taken for the next read's.
                await connection.disconnect(nowait=True)
                if not isinstance(error, LostConnection):
                    raise
            finally:
                self._idle.append(connection)
        return list(await self._client.hmget(key, fields))

    async def close(self) -> None:
        for connection in self._connections:
            with suppress(LostConnection, OSError):
                await connection.disconnect(nowait=True)
