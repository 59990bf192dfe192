"""Many sessions fed faster than the engine can compute: who gets a turn, and how long a query waits."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from headstart.bench.rig import Published, Rig, Tables
from headstart.bench.workload import profile_of
from headstart.local.stopwatch import Samples
from headstart.schemas.queries import Query

QUERY = Query(mode="exact")
QUERIES_ALONE = 20
FEED_SECONDS = 0.5


def measure(rig: Rig, sessions: int, seconds: int, on_second: Callable[[float], object]) -> Tables:
    names = [f"fed-{number}" for number in range(sessions)]
    for name in ("asked", *names):
        rig.create(name, profile_of(32))
    rig.settle()
    samples = Samples()
    for _ in range(QUERIES_ALONE):
        samples.record("engine idle", rig.stopwatch.ask("asked", QUERY)[1])
    first, before = len(rig.publications.log), _refresh_passes(rig)
    for _ in range(feeds := round(seconds / FEED_SECONDS)):
        due = time.perf_counter() + FEED_SECONDS
        for name in names:
            rig.push(name)
        samples.record("engine overfed", rig.stopwatch.ask("asked", QUERY)[1])
        time.sleep(max(0, due - time.perf_counter()))
        on_second(FEED_SECONDS)
    log = rig.publications.log[first:]
    busy, passes = (now - then for now, then in zip(_refresh_passes(rig), before, strict=True))
    turns = Counter(published.session for published in log)
    fairness = {
        "sessions": sessions,
        "bars to each": feeds,
        "fewest turns": min(turns[name] for name in names),
        "most turns": max(turns[name] for name in names),
        "most turns of another between two": most_overtakes(log),
        "background pass ms": busy * 1000 / passes,
    }
    waits = [{"query": name, "p50 ms": of.p50_ms, "p99 ms": of.p99_ms} for name, of in samples.latencies().items()]
    return {"Turns, each of which publishes a newer version": [fairness], "A fall-through of another session": waits}


def most_overtakes(log: Sequence[Published]) -> int:
    """Counts the most refreshes of one session between two of another. In strict rounds that is 1."""
    since: dict[str, Counter[str]] = defaultdict(Counter)
    most = 0
    for published in log:
        for turns in since.values():
            turns[published.session] += 1
            most = max(most, turns[published.session])
        since[published.session] = Counter()
    return most


def _refresh_passes(rig: Rig) -> list[float]:
    return [rig.metric(f"headstart_pass_seconds_{part}", priority="refresh") for part in ("sum", "count")]
