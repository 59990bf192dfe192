"""Ten times the queries that the engine can answer, and then a thousand connections, beside the fast path."""

import asyncio
import time
from collections.abc import Callable
from itertools import count
from urllib.parse import urlsplit

import orjson

from headstart.bench.rig import Rig, Tables
from headstart.bench.workload import profile_of
from headstart.infra.process.limits import allow_many_connections
from headstart.local.stopwatch import Samples, milliseconds_since

SESSION, FACTOR, CONNECTIONS = "asked", 10, 1000
CAPACITY_CLIENTS = 16
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _Crowd:
    """A general client would use up the cores itself."""

    def __init__(self, url: str) -> None:
        self._address, self._idle, self._numbers = urlsplit(url), list[Connection](), count()
        self.samples = Samples()

    async def connect(self) -> Connection:
        return await asyncio.open_connection(self._address.hostname, self._address.port)

    async def ask(self, name: str, query: object, own: Connection | None = None) -> None:
        reader, writer = connection = own or (self._idle.pop() if self._idle else await self.connect())
        body, started = orjson.dumps(query).decode(), time.perf_counter()
        head = f"POST /v1/sessions/{SESSION}/query HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        writer.write(f"{head}\r\n\r\n{body}".encode())
        reply = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(reply.partition(b"content-length: ")[2].split()[0]))
        self.samples.record(f"{name}: {reply.split()[1].decode()}", milliseconds_since(started))
        self._idle += [] if own else [connection]

    async def ask_the_model(self, name: str) -> None:
        await self.ask(name, {"question": f"Is the price above {next(self._numbers)}?", "choices": ["yes", "no"]})

    async def keep_asking(self, name: str, until: float, pause: float) -> None:
        connection = await self.connect()
        while time.perf_counter() < until:
            await self.ask(name, {}, connection)
            await asyncio.sleep(pause)
        connection[1].close()

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()


def measure(rig: Rig, seconds: int, advance: Callable[[], object]) -> Tables:
    allow_many_connections()
    rig.create(SESSION, profile_of(32))
    rig.settle()
    return asyncio.run(_measure(rig, _Crowd(rig.url), seconds, advance))


async def _measure(rig: Rig, crowd: _Crowd, seconds: int, advance: Callable[[], object]) -> Tables:
    started = time.perf_counter()
    for _ in range(rounds := max(1, seconds // 6)):
        await asyncio.gather(*(crowd.ask_the_model("at capacity") for _ in range(CAPACITY_CLIENTS)))
    capacity, memory = rounds * CAPACITY_CLIENTS / (time.perf_counter() - started), []
    async with asyncio.TaskGroup() as tasks:
        started, sent = time.perf_counter(), 0
        tasks.create_task(crowd.keep_asking("fast path, overloaded", started + seconds, 0.01))
        for second in range(1, seconds + 1):
            while (elapsed := time.perf_counter() - started) < second:
                for _ in range(sent, sent := int(elapsed * FACTOR * capacity)):
                    tasks.create_task(crowd.ask_the_model("overloaded"))
                await asyncio.sleep(0.005)
            memory.append(await asyncio.to_thread(rig.resident_mb))
            advance()
    until = time.perf_counter() + max(1, seconds // 6)
    await asyncio.gather(
        *(crowd.keep_asking(f"fast path, {CONNECTIONS} clients", until, 1) for _ in range(CONNECTIONS))
    )
    crowd.close()
    load = {"capacity, a second": capacity, "offered": sent / seconds}
    return {
        "Queries, by their status": [
            {"queries": name, "count": timed.samples, "p50 ms": timed.p50_ms, "p99 ms": timed.p99_ms}
            for name, timed in crowd.samples.latencies().items()
        ],
        "Load": [load | {"MB a quarter in": memory[len(memory) // 4], "MB at the end": memory[-1]}],
    }
