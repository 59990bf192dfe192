"""Ready answers over HTTP and Redis against a bare route, with the engine idle and then busy."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext

import redis

from headstart.bench.rig import Rig, Tables
from headstart.bench.speed import bare_route
from headstart.bench.workload import STANDING, profile_of, window_for
from headstart.infra.settings import DEFAULT_HOST
from headstart.local.processes import free_port, listening, local_server
from headstart.local.stopwatch import Samples, Stopwatch, milliseconds_since
from headstart.schemas.errors import HeadstartError
from headstart.schemas.queries import Query

BARE = "bare route"
QUERIES = {"fast": Query(), "standing": Query(**dict(STANDING[0]))}
IN_A_ROW = 20


def measure(rig: Rig, context: int, rounds: int, on_round: Callable[[], object]) -> Tables:
    for session in ("asked", "fed"):
        rig.create(session, profile_of(window_for(context)), standing=8)
    with redis.Redis.from_url(rig.redis_url) as store:
        store.set(bare_route.KEY, rig.client.ask("asked", Query()).model_dump_json())
    with ExitStack() as stack:
        port = free_port()
        stack.enter_context(listening([sys.executable, "-m", bare_route.__name__, rig.redis_url, port], port))
        gateway = stack.enter_context(local_server(["gateway", "--redis", rig.redis_url]))
        urls = {BARE: f"http://{DEFAULT_HOST}:{port}", "gateway": gateway.url, "serve": rig.url}
        stopwatches = {name: stack.enter_context(closing(Stopwatch(url))) for name, url in urls.items()}
        rows = []
        for state, load in (("idle", nullcontext()), ("busy", _fed_without_pause(rig, "fed"))):
            rig.settle()
            samples, started, busy = Samples(), time.perf_counter(), rig.metric("headstart_pass_seconds_sum")
            with load:
                for _ in range(rounds):
                    _time_each(stopwatches, samples)
                    on_round()
            share = (rig.metric("headstart_pass_seconds_sum") - busy) * 1000 / milliseconds_since(started)
            found = samples.latencies()
            rows += [
                {
                    "engine": state,
                    "in passes": share,
                    "route": name,
                    "p50 ms": latency.p50_ms,
                    "p99 ms": latency.p99_ms,
                    "p50 over bare": latency.p50_ms / found[BARE].p50_ms,
                    "p99 over bare": latency.p99_ms / found[BARE].p99_ms,
                }
                for name, latency in found.items()
            ]
    return {"Ready answers over HTTP and Redis": rows}


def _time_each(stopwatches: dict[str, Stopwatch], samples: Samples) -> None:
    for _ in range(IN_A_ROW):
        samples.record(BARE, stopwatches[BARE].post("/", b"{}")[2])
    for server in ("gateway", "serve"):
        for path, query in QUERIES.items():
            for _ in range(IN_A_ROW):
                answer, milliseconds = stopwatches[server].ask("asked", query)
                if answer.path != path:
                    raise HeadstartError(f"a query for the {path} path took the {answer.path} path")
                samples.record(f"{server}, {path}", milliseconds)


@contextmanager
def _fed_without_pause(rig: Rig, session: str) -> Iterator[None]:
    done = threading.Event()

    def feed() -> None:
        with closing(Stopwatch(rig.url)) as own:
            while not done.wait(0.05):
                rig.push(session, stopwatch=own)

    (feeder := threading.Thread(target=feed)).start()
    try:
        yield
    finally:
        done.set()
        feeder.join()
