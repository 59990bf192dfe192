"""From commit to published answer on a steady feed at half load, across window hops."""

import time
from collections.abc import Callable

from headstart.bench.rig import Rig, Tables
from headstart.bench.workload import HOP, profile_of, window_for
from headstart.local.stopwatch import Samples
from headstart.sessions.state.window import visible_count

LOAD = 0.5
STANDING_COUNTS = 0, 8


def measure(rig: Rig, context: int, hops: int, on_bar: Callable[[], object]) -> Tables:
    rows = []
    for standing in STANDING_COUNTS:
        rig.create(session := f"with-{standing}", profile := profile_of(window_for(context)), standing)
        interval = _seconds_per_bar(rig, session) / LOAD
        records = rig.client.session(session).records
        samples, busy, started = Samples(), rig.metric("headstart_pass_seconds_sum"), time.perf_counter()
        for number in range(1, hops * HOP + 1):
            # From when it was due, so that one slow answer cannot hide the wait of the next.
            due = started + number * interval
            time.sleep(max(0, due - time.perf_counter()))
            milliseconds = (rig.publications.wait_for(session, rig.push(session)).at - due) * 1000
            hopped = visible_count(session, profile, records + number) == profile.window
            for name in (session, *(["at a hop"] if hopped else [])):
                samples.record(name, milliseconds)
            on_bar()
        load = (rig.metric("headstart_pass_seconds_sum") - busy) / (time.perf_counter() - started)
        latency = samples.latencies()[session]
        rows.append(
            {
                "standing queries": standing,
                "bars": latency.samples,
                "a bar every ms": interval * 1000,
                "load": load,
                "p50 ms": latency.p50_ms,
                "p99 ms": latency.p99_ms,
                "p99 over p50": latency.p99_ms / latency.p50_ms,
                "p50 at a hop ms": samples.latencies()["at a hop"].p50_ms,
            }
        )
        rig.delete_sessions()
    return {f"From sending a bar to its published answers, with a hop every {HOP}": rows}


def _seconds_per_bar(rig: Rig, session: str) -> float:
    """The engine's whole work over one hop, building the next window included."""
    rig.settle()
    before = rig.metric("headstart_pass_seconds_sum")
    for _ in range(HOP):
        rig.refresh([session])
        rig.settle()
    return (rig.metric("headstart_pass_seconds_sum") - before) / HOP
