"""How time and memory grow from some sessions, records or listeners to ten times as many."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from http import HTTPStatus
from typing import Any, NamedTuple

from headstart.bench.rig import PATIENCE_SECONDS, Tables
from headstart.bench.robustness.connections import Connection
from headstart.bench.robustness.scratch_server import KEY, ScratchServer, bar
from headstart.infra.process.limits import allow_many_connections
from headstart.schemas.errors import HeadstartError

SESSIONS, RECORDS, LISTENERS = 500, 40_000, 100
SYMBOLS, VERSIONS = 20, 100
# Below this, a change in resident memory is the allocator's noise.
LEAST_MB = 1


class _Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    added_mb: float


class _Meter:
    """Measures a server's costs from the moment that the meter is made."""

    def __init__(self, server: ScratchServer) -> None:
        self._server = server
        self._start = self._now()

    def read(self) -> _Cost:
        return _Cost(*(now - start for now, start in zip(self._now(), self._start, strict=True)))

    def _now(self) -> tuple[float, float, float]:
        server = self._server
        return time.perf_counter(), server.cpu_seconds() + server.redis_cpu_seconds(), server.resident_mb()


def measure(start_server: Callable[[], AbstractContextManager[ScratchServer]], scale: float) -> Tables:
    """Each kind has a new server, in which no freed memory waits to be used again."""
    rows = []
    kinds = ("sessions", SESSIONS, _sessions), ("records", RECORDS, _records), ("listeners", LISTENERS, _listeners)
    for name, count, grow in kinds:
        with start_server() as server:
            few = max(1, round(count * scale))
            rows.append(_row(name, few, *grow(server, few)))
    return {"Ten times as many": rows}


def _row(name: str, few: int, small: _Cost, large: _Cost) -> dict[str, Any]:
    return {
        "of": name,
        "from": few,
        "seconds": small.seconds,
        "seconds, x10": large.seconds,
        "CPU s": small.cpu_seconds,
        "CPU s, x10": large.cpu_seconds,
        "MB added": small.added_mb,
        "MB added, x10": large.added_mb,
        "time ratio": large.seconds / small.seconds,
        "CPU ratio": large.cpu_seconds / small.cpu_seconds if small.cpu_seconds else None,
        "memory ratio": max(LEAST_MB, large.added_mb) / max(LEAST_MB, small.added_mb),
    }


def _sessions(server: ScratchServer, few: int) -> tuple[_Cost, _Cost]:
    """The larger figure includes the smaller, so it is that of making all the sessions."""
    topic, symbols = server.new_feed(), [f"S{number}" for number in range(10 * few)]
    meter = _Meter(server)
    server.feed(topic, symbols[:few], range(4))
    small = meter.read()
    server.feed(topic, symbols[few:], range(4))
    return small, meter.read()


def _records(server: ScratchServer, few: int) -> tuple[_Cost, _Cost]:
    topic, symbols, each = server.new_feed(), [f"R{number}" for number in range(SYMBOLS)], max(1, few // SYMBOLS)
    server.feed(topic, symbols, range(-4, 0))
    meter = _Meter(server)
    server.feed(topic, symbols, range(each))
    small = meter.read()
    server.feed(topic, symbols, range(each, 10 * each))
    return small, meter.read()


def _listeners(server: ScratchServer, few: int) -> tuple[_Cost, _Cost]:
    allow_many_connections()
    server.create("watched")
    minutes = iter(range(4, 10**6))

    async def listen(count: int) -> _Cost:
        """Every listener gets every version, since the next bar waits for the slowest."""
        meter = _Meter(server)
        async with asyncio.timeout(PATIENCE_SECONDS):
            with ExitStack() as stack:
                opening = (Connection.open(server.url, KEY, "GET /v1/events?sessions=watched") for _ in range(count))
                listeners = [stack.enter_context(closing(each)) for each in await asyncio.gather(*opening)]
                if {await each.status() for each in listeners} != {HTTPStatus.OK}:
                    raise HeadstartError(f"of {count} listeners, some were refused")
                for _ in range(min(VERSIONS, few)):
                    if not all([await each.answers(1) for each in listeners]):
                        raise HeadstartError(f"of {count} listeners, some were cut off")
                    server.call("POST", "/v1/sessions/watched/records", {"records": [bar(next(minutes))]})
                return meter.read()

    asyncio.run(listen(1))
    small, large = asyncio.run(listen(few)), asyncio.run(listen(10 * few))
    # The second round uses again the memory that the first one freed.
    return small, large._replace(added_mb=small.added_mb + large.added_mb)
