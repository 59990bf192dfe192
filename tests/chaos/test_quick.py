"""A seeded few of the faults. Only `make chaos` judges what depends on time."""

import asyncio

from tests.chaos import checker
from tests.chaos.node import BUGS
from tests.chaos.suite import Suite
from tests.support.api import PATIENCE_SECONDS
from tests.support.servers import require

FEW = (
    "future times",
    "kill -9 before resume offsets",
    "two subscriptions",
    "clients hang up",
    "disorder",
    "kill -9 in a burst of headlines, by http",
    "damaged checkpoint, rebuilt",
    "SIGSTOP before commit",
    "Redis flush",
)
# A busy machine alone can delay a recovery, or let a lease run out.
TIMED = "slow", "disturbed"


def found_in(history):
    return [violation for violation in checker.violations(history) if not violation.startswith(TIMED)]


async def test_faults_break_no_promise_and_a_planted_bug_is_caught(tmp_path):
    require("redis-server", "redis-server")
    async with Suite(tmp_path, seed=0).running() as suite:
        for fault in FEW:
            await suite.inject(fault)
        await suite.stage.finish()
        assert found_in(suite.history) == []
        assert {"fast", "resume"} <= {call.get("path") for call in suite.history}

        suite.cluster.plant(BUGS["late-invalidation"])
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not any(violation.startswith("stale") for violation in found_in(suite.history)):
                await suite.stage.settle("the bug")
