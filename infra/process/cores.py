"""How many threads this process computes on, and how they wait."""

import math
import os
from contextlib import suppress

from headstart.infra.process.limits import control_groups

# By controller, for versions 2 and 1 of control groups: the files that hold the quota and its period.
QUOTAS = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}
# GNU's OpenMP, Intel's and LLVM's, and OpenBLAS. Left alone, a thread of theirs spins for milliseconds or more, on a
# core that the thread which it waits for could have had.
SHORT_SPINS = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "16"}


def share_cores() -> None:
    """Has torch, NumPy and the compiled decoder keep to the CPU quota and spin briefly. Call it before they load."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.update(SHORT_SPINS | {name: os.environ[name] for name in SHORT_SPINS if name in os.environ})
    if (cores := quota()) and cores < os.sysconf("SC_NPROCESSORS_ONLN"):
        os.environ.setdefault("OMP_NUM_THREADS", str(min(cores, len(os.sched_getaffinity(0)))))


def quota() -> int | None:
    """Gives how many cores' worth of time the container or service may use, rounded up."""
    quotas = []
    for controller, files in QUOTAS.items():
        for folder in control_groups(controller):
            with suppress(OSError, ValueError):
                allowed, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                quotas += [math.ceil(allowed / period)] if allowed > 0 else []
    return min(quotas, default=None)
