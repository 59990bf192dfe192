"""The latency of each path over HTTP, interleaved in one run so that their ratios survive a noisy machine."""

import time
import uuid
from collections.abc import Callable
from contextlib import closing
from itertools import islice

from headstart.bench import Tables
from headstart.bench.workload import profile_of
from headstart.client import Client
from headstart.local.capacity import random_walk
from headstart.local.stopwatch import Stopwatch
from headstart.schemas.errors import HeadstartError
from headstart.schemas.profile import Profile, Speculation
from headstart.schemas.queries import Query, StandingQuery

STANDING = StandingQuery(question="Is the price nearer its high or its low?", choices=("high", "low"))
# What is timed, the query that takes that path, the path that it must report, and how often in a round.
PATHS = (
    ("fast", Query(), "fast", 50),
    ("standing", Query(**dict(STANDING)), "standing", 50),
    ("fall-through", Query(mode="exact"), "resume", 3),
    ("cold", Query(mode="cold"), "cold", 3),
)
IDLE_WORK_SECONDS = 0.3


def measure(client: Client, window: int, rounds: int, on_round: Callable[[], object]) -> Tables:
    """Uses two sessions of its own, and deletes them."""
    profile = profile_of(window)
    # A session that never computes ahead, and shares no system text, has nothing in the cache.
    never_ahead = Profile(window=window, system=f"Note. {profile.system}", speculation=Speculation(pause_after_s=1e-9))
    live, fresh = (f"bench-{uuid.uuid4().hex[:8]}" for _ in range(2))
    bars = random_walk()
    history = list(islice(bars, window))
    created = []
    try:
        for session_id, its_profile in ((live, profile), (fresh, never_ahead)):
            created.append(client.put_session(session_id, its_profile).id)
            client.push(session_id, history)
        client.put_standing(live, "range", **dict(STANDING))
        with closing(Stopwatch(client.url, client.api_key)) as stopwatch:
            for bar in islice(bars, rounds):
                client.push(fresh, [bar])
                client.wait_until_ready(live, client.push(live, [bar]).version)
                time.sleep(IDLE_WORK_SECONDS)
                for name, query, path, times in PATHS:
                    _time(stopwatch, live, name, query, path, times)
                _time(stopwatch, fresh, "full prefill", Query(mode="cold"), "cold", 1)
                on_round()
            paths = stopwatch.latencies()
        tokens = len(client.ask(live, Query(explain=True)).prompt_token_ids or ())
    finally:
        for session_id in created:
            client.delete_session(session_id)
    if "fast" not in paths:
        raise HeadstartError("the gate never fired, even at a threshold of 0, so there is no fast path to time")
    rows = [
        {"path": name, "samples": each.samples, "p50 ms": each.p50_ms, "p99 ms": each.p99_ms}
        for name, each in paths.items()
    ]
    return {f"Prompts of about {tokens} tokens": rows}


def _time(stopwatch: Stopwatch, session_id: str, name: str, query: Query, path: str, times: int) -> None:
    """A sample counts only if the answer took the path that it is meant to time."""
    for _ in range(times):
        answer, milliseconds = stopwatch.ask(session_id, query)
        if answer.path != path:
            return
        stopwatch.record(name, milliseconds)
