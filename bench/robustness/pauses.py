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

from headstart.bench import Tables
from headstart.bench.rig import Rig, scratch_topic, wait_until
from headstart.bench.robustness import large_inputs
from headstart.bench.robustness.large_inputs import PROFILE, SESSION, bar
from headstart.ingest.kafka.producer import KafkaMessage
from headstart.local.stopwatch import milliseconds_since

BETWEEN_CHECKS_SECONDS = 0.01
MESSAGE_KEY = b"large"
LISTINGS = (
    "/v1/sessions",
    "/v1/answers",
    "/v1/watchlist",
    "/v1/firings",
    "/metrics",
    "/v1/stories",
    "/v1/alert-preview?when=close%3E100",
)


def measure(rig: Rig, scale: float) -> Tables:
    rows = []
    for request in large_inputs.requests(scale):
        rig.call("PUT", SESSION, request.profile)
        rig.call("POST", f"{SESSION}/records", {"records": [bar(-2), bar(-1)]})
        rows.append(_row(rig, request.name, len(request.body), partial(_post, rig, request)))
        rig.call("DELETE", SESSION)
    for name, values in large_inputs.backlogs(scale):
        rows.append(_backlog_row(rig, topic := scratch_topic(), name, values))
        rig.call("DELETE", f"/v1/subscriptions/{topic}")
        rig.http.delete(SESSION)
    return {"The event loop's longest pause": rows + _many_sessions_rows(rig, scale)}


def _backlog_row(rig: Rig, topic: str, name: str, values: list[bytes]) -> dict[str, Any]:
    # One key keeps them in one partition, so the last one's session shows that all were read.
    last = orjson.dumps(bar(0, symbol=topic))
    rig.produce(topic, (KafkaMessage(MESSAGE_KEY, value) for value in [*values, last]))
    return _row(rig, f"Kafka: {name}", sum(map(len, values)), partial(_read_topic, rig, topic))


def _many_sessions_rows(rig: Rig, scale: float) -> list[dict[str, Any]]:
    symbols, topic = large_inputs.symbols(scale), scratch_topic()
    name = f"{len(symbols):,} new symbols, and a headline for all"
    rows = [_backlog_row(rig, topic, name, large_inputs.first_bars(symbols))]
    sends = {f"GET {path}": partial(_get, rig, path) for path in LISTINGS}
    sends["GET /v1/events"] = partial(_listen, rig)
    sends["a new standing query"] = partial(_change_subscription, rig, topic, symbols)
    return rows + [_row(rig, f"{what}, {len(symbols):,} sessions", 0, send) for what, send in sends.items()]


def _row(rig: Rig, name: str, size: int, send: Callable[[], int]) -> dict[str, Any]:
    done, started = threading.Event(), time.perf_counter()
    with ThreadPoolExecutor(1) as thread:
        checking = thread.submit(longest_pause, rig.url, done)
        try:
            status = send()
        finally:
            done.set()
    seconds = time.perf_counter() - started
    return {"input": name, "MiB": size / 2**20, "status": status, "seconds": seconds, "pause ms": checking.result()}


def longest_pause(url: str, done: threading.Event) -> float:
    """Gives the milliseconds of the slowest health check until `done`."""
    longest = 0.0
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        while True:
            started = time.perf_counter()
            connection.request("GET", "/healthz")
            connection.getresponse().read()
            longest = max(longest, milliseconds_since(started))
            if done.wait(BETWEEN_CHECKS_SECONDS):
                return longest


def _post(rig: Rig, request: large_inputs.Request) -> int:
    def computed() -> bool:
        session = rig.call("GET", SESSION)
        return bool(session["ready_version"] == session["version"])

    status = rig.http.post(request.path, content=request.body).status_code
    wait_until(computed, "the session had its answer")
    return status


def _read_topic(rig: Rig, topic: str) -> int:
    rig.call("PUT", f"/v1/subscriptions/{topic}", {"topics": [topic], "profile": PROFILE, "dead_letters": False})
    wait_until(lambda: rig.http.get(f"/v1/sessions/{topic}").is_success, "the last message was committed")
    wait_until(lambda: not rig.metric("headstart_kafka_lag"), "the topic was read")
    wait_until(lambda: not rig.metric("headstart_sessions_behind"), "all answers were published")
    return rig.http.get(f"/v1/sessions/{topic}").status_code


def _get(rig: Rig, path: str) -> int:
    return rig.http.get(path).status_code


def _listen(rig: Rig) -> int:
    """Reads the current answers, which end at the first event that has an id."""
    with rig.http.stream("GET", "/v1/events") as response:
        any(line.startswith("id:") for line in response.iter_lines())
        return response.status_code


def _change_subscription(rig: Rig, name: str, symbols: list[str]) -> int:
    """Waits for a sample of the sessions to follow, since listing them all would be a load of its own."""
    patch = {"standing": {"high": {"question": "Is it high?", "choices": ["yes", "no"]}}}
    response = rig.http.patch(f"/v1/subscriptions/{name}", json=patch)
    for symbol in symbols[:: max(1, len(symbols) // 100)] if response.is_success else ():
        wait_until(partial(_has_standing, rig, symbol), "the sessions had followed")
    return response.status_code


def _has_standing(rig: Rig, session: str) -> bool:
    return bool(rig.call("GET", f"/v1/sessions/{session}")["standing"])
