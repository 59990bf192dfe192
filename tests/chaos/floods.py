"""The ways in which one tenant asks for more than a server has."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from http import HTTPStatus

import orjson

from headstart.bench.robustness.large_inputs import MIB, PROFILE, bar, chat
from headstart.infra.tasks.background import stop
from headstart.schemas.errors import HeadstartError
from headstart.schemas.records import MAX_BATCH
from tests.chaos.connections import Connection, status_of

KEY, GREEDY_KEY = "the-default-tenant", "the-greedy-tenant"
CONFIG = f"""keys = [
    {{key = "{KEY}", scopes = ["admin"]}},
    {{key = "{GREEDY_KEY}", tenant = "greedy", scopes = ["admin"]}},
]"""
# What a refusal's Retry-After asks for.
RETRY_SECONDS = 1
OPENED_AT_ONCE = 64
SESSION = "/v1/sessions/flooded"


@dataclass(frozen=True)
class Flood:
    clients: int
    request: str
    body: bytes = b""
    unsent: int = 0
    """Bytes of the body that never come."""
    holds: bool = False
    """Whether a client stays connected once it is admitted, and sends no more."""


def upload(bars: int) -> bytes:
    return orjson.dumps({"records": [bar(minute) for minute in range(bars)]})


FLOODS = {
    "chats": Flood(200, "POST /v1/chat/completions", chat("Tell me all about it. " * 10, 200)),
    "event streams": Flood(4096, "GET /v1/events", holds=True),
    "slow uploads": Flood(9, f"POST {SESSION}/records", b" " * (16 * MIB - 1), unsent=1),
    "large uploads": Flood(4, f"POST {SESSION}/records", upload(MAX_BATCH)),
    "ready queries": Flood(500, f"POST {SESSION}/query", b"{}"),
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
                while (status := await connection.status()) == HTTPStatus.OK:
                    statuses[status] += 1
                    await (asyncio.Event().wait() if flood.holds else connection.repeat())
            statuses[status] += 1
            # Thousands of refused streams that all came back each second would time the load generator.
            if flood.holds:
                return
            await asyncio.sleep(RETRY_SECONDS)
            connection = await connect()

    for request, body in ((f"PUT {SESSION}", orjson.dumps(PROFILE)), (f"POST {SESSION}/records", upload(4))):
        if (status := await status_of(url, key, request, body)) != HTTPStatus.OK:
            raise HeadstartError(f"the flood could not start: {request} got {status}")
    connections = await asyncio.gather(*(connect() for _ in range(flood.clients)))
    clients = [asyncio.create_task(client(connection)) for connection in connections]
    try:
        yield statuses
        for ended in filter(asyncio.Task.done, clients):
            ended.result()
    finally:
        await stop(*clients)
        for connection in connections:
            connection.close()
