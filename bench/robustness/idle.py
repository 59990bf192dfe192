"""What a worker with many sessions costs while nothing happens."""

import time

from headstart.bench.rig import Tables
from headstart.bench.robustness.scratch_server import ScratchServer

SESSIONS = 10_000
SETTLE_SECONDS, SECONDS = 5, 15


def measure(server: ScratchServer, scale: float) -> Tables:
    server.feed(server.new_feed(), [f"S{number}" for number in range(max(1, round(SESSIONS * scale) - 1))], range(4))
    time.sleep(SETTLE_SECONDS * min(1, scale))
    started, worker, redis = time.perf_counter(), server.cpu_seconds(), server.redis_cpu_seconds()
    time.sleep(max(1, SECONDS * min(1, scale)))
    worker, redis = server.cpu_seconds() - worker, server.redis_cpu_seconds() - redis
    seconds = time.perf_counter() - started
    row = {
        # Counted afterwards, since a worker that had let its leases go would be cheap.
        "sessions held": round(server.metric("headstart_sessions")),
        "worker, % of a core": 100 * worker / seconds,
        "Redis, % of a core": 100 * redis / seconds,
        "worker MB": server.resident_mb(),
    }
    return {"An idle worker": [row]}
