"""The ways in which one tenant asks for more than a server has. The fault suite uses them too."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from http import HTTPStatus

import orjson

from headstart.bench.robustness.connections import Connection
from headstart.infra.background import stop

# What a refusal's Retry-After asks for.
RETRY_SECONDS = 1
OPENED_AT_ONCE = 64
MIB = 2**20


@dataclass(frozen=True)
class Flood:
    clients: int
    request: str
    body: bytes = b""
    unsent: int = 0
    """Bytes of the body that never come."""
    holds: bool = False
    """Whether a client stays connected once it is admitted."""


def chat(text: str, max_tokens: int) -> bytes:
    return orjson.dumps({"messages": [{"role": "user", "content": text}], "max_tokens": max_tokens})


FLOODS = {
    "chats": Flood(200, "POST /v1/chat/completions", chat("Tell me all about it. " * 10, 200)),
    "event streams": Flood(4096, "GET /v1/events", holds=True),
    "slow uploads": Flood(9, "POST /v1/sessions/any/records", b" " * (16 * MIB - 1), unsent=1),
}


@asynccontextmanager
async def flooding(url: str, key: str, flood: Flood) -> AsyncIterator[Counter[int]]:
    """Yields once every client has sent a request. Each sends another when that ends, and its statuses are counted."""
    statuses: Counter[int] = Counter()
    opening = asyncio.Semaphore(OPENED_AT_ONCE)

    async def connect() -> Connection:
        async with opening:
            return await Connection.open(url, key, flood.request, flood.body, flood.unsent)

    async def client(connection: Connection) -> None:
        while True:
            with closing(connection):
                statuses[status := await connection.status()] += 1
                if status == HTTPStatus.OK and flood.holds:
                    await asyncio.Event().wait()
            if status != HTTPStatus.OK:
                # Thousands of refused streams that all came back each second would time the load generator.
                if flood.holds:
                    return
                await asyncio.sleep(RETRY_SECONDS)
            with suppress(ConnectionError):
                connection = await connect()

    connections = await asyncio.gather(*(connect() for _ in range(flood.clients)))
    clients = [asyncio.create_task(client(connection)) for connection in connections]
    try:
        yield statuses
    finally:
        await stop(*clients)
        for connection in connections:
            connection.close()
