"""Which worker should own a session. Every process works it out alike; the lease says who does."""

import hashlib
from collections.abc import Sequence

from headstart.schemas.sessions import Checkpoint
from headstart.schemas.workers import WorkerInfo


def readers(tenant: str, state: Checkpoint, workers: Sequence[WorkerInfo]) -> list[WorkerInfo]:
    """Those that read the partition of the session's prices: one, except during a rebalance."""
    return [worker for worker in workers if f"{tenant}/{state.home}" in worker.partitions]


def place(tenant: str, state: Checkpoint, workers: Sequence[WorkerInfo]) -> WorkerInfo:
    return by_hash(state.id, readers(tenant, state, workers) or workers)


def by_hash(name: str, workers: Sequence[WorkerInfo]) -> WorkerInfo:
    """Rendezvous hashing: a worker that comes or goes changes only its own share."""
    return max(workers, key=lambda worker: hashlib.sha256(f"{worker.address} {name}".encode()).digest())
