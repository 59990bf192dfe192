"""Screens over many sessions, on a gateway that has only Redis."""

import time
from typing import Any

import httpx2

from headstart.bench.desk.workload import EXPRESSIONS, NO_MODEL, Market
from headstart.bench.rig import PATIENCE_SECONDS, Rig, Tables
from headstart.local.processes import local_server
from headstart.local.stopwatch import Samples, milliseconds_since
from headstart.schemas.screens import Screen

SCREENS = "roc(close, 5) < -2", EXPRESSIONS["above"], EXPRESSIONS["oversold"], 'value("week") > value("week", "S0")'
ROUNDS = 7


def measure(rig: Rig, kafka: str, symbols: int) -> Tables:
    """Takes so many sessions, and then ten times as many."""
    market, rows = Market(rig, kafka, NO_MODEL), []
    with (
        local_server(["gateway", "--redis", rig.redis_url]) as gateway,
        httpx2.Client(base_url=gateway.url, trust_env=False, timeout=PATIENCE_SECONDS) as http,
    ):
        for count in (symbols, 10 * symbols):
            market.grow_to(count)
            rows += [_timed(http, where) for where in SCREENS]
    return {"Screens": rows}


def _timed(http: httpx2.Client, where: str) -> dict[str, Any]:
    samples = Samples()
    for _ in range(ROUNDS):
        started = time.perf_counter()
        reply = http.get("/v1/screen", params={"where": where}).raise_for_status()
        samples.record(where, milliseconds_since(started))
    found = Screen.model_validate_json(reply.content)
    counts = {"sessions": found.screened, "matches": len(found.matches), "undecided": len(found.undecided)}
    return {"screen": where, **counts, "p50 ms": samples.latencies()[where].p50_ms}
