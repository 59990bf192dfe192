"""What a quiet tenant sees while another floods the same server."""

import asyncio
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from http import HTTPStatus
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np

from headstart.bench.rig import Tables
from headstart.bench.robustness.floods import FLOODS, Flood, chat, flooding, upload
from headstart.bench.robustness.scratch_server import GREEDY_KEY, KEY, ScratchServer
from headstart.infra.process.limits import allow_many_connections
from headstart.local.stopwatch import Stopwatch

SECONDS = 6
ROUNDS = 4
BETWEEN_QUERIES_SECONDS = 0.004
# Above the size that a server takes whatever else it holds.
UPLOAD = upload(2000)


class _Seen(NamedTuple):
    requests: int
    refusals: int
    p50_ms: float
    p99_ms: float


def measure(server: ScratchServer, scale: float) -> Tables:
    """The usual figures are taken anew before each flood, since the machine's own load drifts."""
    server.create("quiet")
    server.create("uploads")
    rows, seconds = [], SECONDS * min(1, scale)
    for name, whole in FLOODS.items():
        flood = replace(whole, clients=max(1, round(whole.clients * scale)))
        usual = _quiet_tenant(server, seconds)
        with _flood_from_another_process(server.url, flood) as statuses:
            beside = _quiet_tenant(server, seconds)
        row = {
            "flood": f"{flood.clients:,} {name}",
            "its successes": statuses.get(HTTPStatus.OK, 0),
            "its refusals": sum(count for status, count in statuses.items() if status != HTTPStatus.OK),
            "quiet requests": beside.requests,
            "quiet refusals": beside.refusals,
            "usual p50 ms": usual.p50_ms,
            "p50 ms": beside.p50_ms,
            "usual p99 ms": usual.p99_ms,
            "p99 ms": beside.p99_ms,
        }
        rows.append(row | {"p99 over usual": beside.p99_ms / usual.p99_ms})
    return {"A quiet tenant beside a flood": rows}


def _quiet_tenant(server: ScratchServer, seconds: float) -> _Seen:
    """Times ready answers. After each round of them it chats, uploads and opens a stream."""
    statuses: list[int] = []
    waits: list[float] = []
    with closing(Stopwatch(server.url, KEY)) as stopwatch:
        for _ in range(ROUNDS):
            end = time.perf_counter() + seconds / ROUNDS
            while time.perf_counter() < end or not waits:
                status, _, milliseconds = stopwatch.post("/v1/sessions/quiet/query", b'{"mode":"ready"}')
                statuses.append(status)
                waits.append(milliseconds)
                time.sleep(BETWEEN_QUERIES_SECONDS)
            statuses.append(stopwatch.post("/v1/chat/completions", chat("Hello", 4))[0])
            statuses.append(server.http.post("/v1/sessions/uploads/records", content=UPLOAD).status_code)
            with server.http.stream("GET", "/v1/events?sessions=uploads") as stream:
                statuses.append(stream.status_code)
    refusals = sum(status != HTTPStatus.OK for status in statuses)
    return _Seen(len(statuses), refusals, *map(float, np.percentile(waits, [50, 99])))


@contextmanager
def _flood_from_another_process(url: str, flood: Flood) -> Iterator[dict[int, int]]:
    """The timer must not share an interpreter with the flood. The statuses are filled in at the end."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_flood, args=(url, flood, theirs), daemon=True)
    process.start()
    theirs.close()
    statuses: dict[int, int] = {}
    try:
        ours.recv()
        yield statuses
        ours.send("stop")
        statuses |= ours.recv()
    finally:
        process.kill()
        process.join()


def _flood(url: str, flood: Flood, pipe: Connection) -> None:
    async def until_told() -> None:
        async with flooding(url, GREEDY_KEY, flood) as statuses:
            pipe.send("started")
            await asyncio.to_thread(pipe.recv)
        pipe.send(statuses)

    allow_many_connections()
    asyncio.run(until_told())
