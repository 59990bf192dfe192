"""The event loop's longest pause under each large input, as the slowest of a stream of health checks sees it."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

import orjson

from headstart.bench.rig import Tables, scratch_topic, wait_until
from headstart.bench.robustness import large_inputs
from headstart.bench.robustness.large_inputs import SESSION
from headstart.bench.robustness.scratch_server import ScratchServer, bar
from headstart.ingest.kafka.producer import KafkaMessage

BETWEEN_CHECKS_SECONDS = 0.01
MESSAGE_KEY = b"large"
LISTINGS = "/v1/sessions", "/v1/answers", "/v1/watchlist", "/v1/firings", "/metrics"


def measure(server: ScratchServer, scale: float) -> Tables:
    rows = []
    for request in large_inputs.requests(scale):
        server.call("PUT", SESSION, request.profile)
        server.call("POST", f"{SESSION}/records", {"records": [bar(-2), bar(-1)]})
        rows.append(_row(server, request.name, len(request.body), partial(_post, server, request)))
        server.call("DELETE", SESSION)
    for name, values in large_inputs.backlogs(scale):
        rows.append(_backlog_row(server, topic := scratch_topic(), name, values))
        server.call("DELETE", f"/v1/subscriptions/{topic}")
        server.http.delete(SESSION)
    return {"The event loop's longest pause": rows + _many_sessions_rows(server, scale)}


def _backlog_row(server: ScratchServer, topic: str, name: str, values: list[bytes]) -> dict[str, Any]:
    # One key keeps them in one partition, so the last one's session shows that all were read.
    last = orjson.dumps(bar(0, symbol=topic))
    server.produce(topic, (KafkaMessage(MESSAGE_KEY, value) for value in [*values, last]))
    return _row(server, f"Kafka: {name}", sum(map(len, values)), partial(_read_topic, server, topic))


def _many_sessions_rows(server: ScratchServer, scale: float) -> list[dict[str, Any]]:
    symbols, topic = large_inputs.symbols(scale), scratch_topic()
    name = f"{len(symbols):,} new symbols, and a headline for all"
    rows = [_backlog_row(server, topic, name, large_inputs.first_bars(symbols))]
    sends = {f"GET {path}": partial(_get, server, path) for path in LISTINGS}
    sends["GET /v1/events"] = partial(_listen, server)
    sends["a new standing query"] = partial(_change_subscription, server, topic, symbols)
    return rows + [_row(server, f"{what}, {len(symbols):,} sessions", 0, send) for what, send in sends.items()]


def _row(server: ScratchServer, name: str, size: int, send: Callable[[], int]) -> dict[str, Any]:
    done, started = threading.Event(), time.perf_counter()
    with ThreadPoolExecutor(1) as thread:
        checking = thread.submit(longest_pause, server.url, server.cpu_seconds, done)
        try:
            status = send()
        finally:
            done.set()
    pause, busy = checking.result()
    row = {"input": name, "MiB": size / 2**20, "status": status, "seconds": time.perf_counter() - started}
    return row | {"longest pause ms": 1000 * pause, "longest on a CPU ms": 1000 * busy}


def longest_pause(url: str, cpu_seconds: Callable[[], float], done: threading.Event) -> tuple[float, float]:
    """Gives the longest wait, and the longest that the server spent on a CPU during one, which other load spares."""
    longest = busiest = 0.0
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        while True:
            cpu, started = cpu_seconds(), time.perf_counter()
            connection.request("GET", "/healthz")
            connection.getresponse().read()
            waited = time.perf_counter() - started
            longest, busiest = max(longest, waited), max(busiest, min(waited, cpu_seconds() - cpu))
            if done.wait(BETWEEN_CHECKS_SECONDS):
                return longest, busiest


def _post(server: ScratchServer, request: large_inputs.Request) -> int:
    def computed() -> bool:
        session = server.call("GET", SESSION)
        return bool(session["ready_version"] == session["version"])

    status = server.http.post(request.path, content=request.body).status_code
    wait_until(computed, "the session had its answer")
    return status


def _read_topic(server: ScratchServer, topic: str) -> int:
    server.subscribe(topic)
    wait_until(lambda: server.http.get(f"/v1/sessions/{topic}").is_success, "the last message was committed")
    wait_until(lambda: not server.metric("headstart_kafka_lag"), "the topic was read")
    wait_until(lambda: not server.metric("headstart_sessions_behind"), "all answers were published")
    return server.http.get(f"/v1/sessions/{topic}").status_code


def _get(server: ScratchServer, path: str) -> int:
    return server.http.get(path).status_code


def _listen(server: ScratchServer) -> int:
    """Reads the current answers, which end at the first event that has an id."""
    with server.http.stream("GET", "/v1/events") as response:
        any(line.startswith("id:") for line in response.iter_lines())
        return response.status_code


def _change_subscription(server: ScratchServer, name: str, symbols: list[str]) -> int:
    """Waits for a sample of the sessions to follow, since listing them all would be a load of its own."""
    patch = {"standing": {"high": {"question": "Is it high?", "choices": ["yes", "no"]}}}
    response = server.http.patch(f"/v1/subscriptions/{name}", json=patch)
    for symbol in symbols[:: max(1, len(symbols) // 100)] if response.is_success else ():
        wait_until(partial(_has_standing, server, symbol), "the sessions had followed")
    return response.status_code


def _has_standing(server: ScratchServer, session: str) -> bool:
    return bool(server.call("GET", f"/v1/sessions/{session}")["standing"])
