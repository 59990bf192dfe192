"""How long a bar takes to become a webhook, with the model idle and with more work than it can do."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from queue import SimpleQueue
from threading import Thread

import orjson

from headstart.bench import Tables
from headstart.bench.rig import PATIENCE_SECONDS, Rig
from headstart.bench.workload import profile_of
from headstart.client.transport import path_of
from headstart.local.stopwatch import Samples
from headstart.schemas.errors import HeadstartError

SESSION, WINDOW = "alerted", 32
OTHERS, STANDING = 8, 2
PAUSE_SECONDS = 0.05


def measure(rig: Rig, rounds: int = 50) -> Tables:
    """The time runs from before the bar is sent, so it includes the commit."""
    others, minutes = [f"fed-{number}" for number in range(OTHERS)], count()
    for name in others:
        rig.create(name, profile_of(WINDOW), STANDING)
    rig.client.put_session(SESSION, profile_of(WINDOW))

    def push(close: float) -> None:
        body = orjson.dumps({"records": [{"time": 1_700_000_000 + 60 * next(minutes), "close": close}]})
        if (reply := rig.stopwatch.post(path_of("sessions", SESSION, "records"), body))[0] != HTTPStatus.OK:
            raise HeadstartError(f"a push was refused: {reply[1].decode()}")

    samples, behind = Samples(), {"idle": 0, "saturated": 0}
    with _receiver(rig.webhook_port) as arrivals:
        url = f"http://127.0.0.1:{rig.webhook_port}"
        rig.client.put_alert("drop", "roc(close, 1) < -2", sessions=[SESSION], webhook=url, deliver_past=True)
        for model in behind:
            for _ in range(rounds):
                push(100)
                if model == "idle":
                    rig.settle()
                else:
                    time.sleep(PAUSE_SECONDS)
                # A whole new window for each, so that nothing of the model's cache is of use.
                versions = {name: rig.push(name, WINDOW) for name in others if model == "saturated"}
                started = time.perf_counter()
                push(90)
                samples.record(model, (arrivals.get(timeout=PATIENCE_SECONDS) - started) * 1000)
                behind[model] += any(rig.publications.version_of(name) < due for name, due in versions.items())
        rig.client.delete_alert("drop")
    rows = [
        {"model": model, "webhooks": rounds, "with it behind": behind[model], "p50 ms": of.p50_ms, "p99 ms": of.p99_ms}
        for model, of in samples.latencies().items()
    ]
    return {"From a bar to its webhook": rows}


@contextmanager
def _receiver(port: int) -> Iterator[SimpleQueue[float]]:
    """Gives the times at which webhooks arrive."""
    arrivals = SimpleQueue[float]()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            arrivals.put(time.perf_counter())
            self.send_response_only(HTTPStatus.NO_CONTENT)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield arrivals
        finally:
            server.shutdown()
