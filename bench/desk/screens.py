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
# Each finds the top ten of all sessions.
SORTS = "roc(close, 30)", "close / prev_close - 1", 'roc(close, 30) - of("S0", roc(close, 30))', 'headlines("1h")'
ROUNDS = 7


def measure(rig: Rig, kafka: str, symbols: int) -> Tables:
    """Takes so many sessions, and then ten times as many."""
    market, rows = Market(rig, kafka, NO_MODEL.model_copy(update={"calendar": "24/7"})), []
    with (
        local_server(["gateway", "--redis", rig.redis_url]) as gateway,
        httpx2.Client(base_url=gateway.url, trust_env=False, timeout=PATIENCE_SECONDS) as http,
    ):
        for count in (symbols, 10 * symbols):
            market.grow_to(count)
            rows += [_timed(http, where, {"where": where}) for where in SCREENS]
            rows += [_timed(http, f"the top 10 by {sort}", {"sort": sort, "limit": 10}) for sort in SORTS]
    return {"Screens": rows}


def _timed(http: httpx2.Client, name: str, wanted: dict[str, Any]) -> dict[str, Any]:
    samples = Samples()
    for _ in range(ROUNDS):
        started = time.perf_counter()
        reply = http.get("/v1/screen", params=wanted).raise_for_status()
        samples.record(name, milliseconds_since(started))
    found = Screen.model_validate_json(reply.content)
    counts = {"sessions": found.screened, "matches": len(found.matches), "undecided": len(found.undecided)}
    return {"screen": name, **counts, "p50 ms": samples.latencies()[name].p50_ms}
