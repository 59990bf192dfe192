"""Which worker should own a session. Every process works it out alike; the lease says who does."""

import hashlib
from collections.abc import Sequence

from headstart.schemas.workers import WorkerInfo
from headstart.sessions.state.checkpoint import Checkpoint

# A move costs a window of prefill, so prices that come from several places must not cause one each.
STRAYS_TO_MOVE = 64


def home_after(home: str | None, strays: int, source: str) -> tuple[str | None, int]:
    """A session's home is where its prices first came from, until they have long come only from elsewhere."""
    return (source, 0) if home in (None, source) or strays + 1 >= STRAYS_TO_MOVE else (home, strays + 1)


def readers(tenant: str, state: Checkpoint, workers: Sequence[WorkerInfo]) -> list[WorkerInfo]:
    """Lists the workers that read the partition of the session's prices: one, except during a rebalance."""
    return [worker for worker in workers if f"{tenant}/{state.home}" in worker.partitions]


def place(tenant: str, state: Checkpoint, workers: Sequence[WorkerInfo]) -> WorkerInfo:
    return by_hash(state.id, readers(tenant, state, workers) or workers)


def by_hash(name: str, workers: Sequence[WorkerInfo]) -> WorkerInfo:
    """Rendezvous hashing: a worker that comes or goes changes only its own share."""
    return max(workers, key=lambda worker: hashlib.sha256(f"{worker.address} {name}".encode()).digest())
