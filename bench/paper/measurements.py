"""The measurements behind the paper's Table 1 and Figures 4 to 7."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from headstart.bench.paper.model import ClosedForm
from headstart.bench.quality.trend import Plan
from headstart.bench.rig import Rig
from headstart.engine.engine import Engine
from headstart.engine.model.loader import board_id
from headstart.infra.process.gpu import energy_meter
from headstart.lessons.rules.certification import Rate, Trial
from headstart.lessons.stored import calibrations
from headstart.lessons.teaching.calibration import Calibrator
from headstart.lessons.teaching.readings import read_all
from headstart.local.stopwatch import Latency, Samples, Stopwatch
from headstart.schemas.errors import HeadstartError
from headstart.schemas.profile import Profile, Speculation
from headstart.schemas.queries import Query

PROFILE = Profile(speculation=Speculation(cache=False, promoted=0))
SESSION = "paths"
ENTRY_WORDS = 1, 8, 24, 56, 120, 248
RATIOS = 0.25, 0.5, 1.0, 2.0, 4.0
LONG_ANSWER = Query(question="Describe these prices in detail, in several paragraphs.", max_tokens=16)
FAST_ASKS = 20
# Keeps the feeds together well under the engine's capacity, as the paper's equation 7 assumes.
REFRESHES_PER_UPDATE = 5 * len(RATIOS)
USAGE_SECONDS = 2.5

GateTrials = dict[str, Sequence[Trial]]


@dataclass(frozen=True)
class Timings:
    model: ClosedForm
    paths: dict[str, Latency]
    entry: int
    """The tokens of a cold query, and `delta` those of a fall-through."""
    delta: int
    by_entry: dict[int, float]
    refresh_ms: float


@dataclass(frozen=True)
class Trace:
    ratio: float
    hits: Rate
    fired: Rate
    mean_ms: float


def try_gate(engine: Engine, plan: Plan, data_dir: Path, on_read: Callable[[], object]) -> GateTrials:
    """Tries the gate on later years. Leaves its calibration in `data_dir`, for the server that is timed next."""
    calibrator = Calibrator(engine.model, plan.profile)
    readings = read_all(engine, calibrator.prompts(plan.windows), data_dir, on_read)
    earlier = len(plan.split.fit) + len(plan.split.held_out)
    calibration = calibrator.calibrate(plan.split, readings[:earlier], "trend", plan.risk).calibration
    calibrations.save_to_folder(calibration, data_dir)
    return {
        name: calibrator.trials(plan.windows[earlier:], readings[earlier:], applied)
        for name, applied in (("raw logits", None), ("calibrated", calibration))
    }


def time_paths(rig: Rig, rounds: int, on_round: Callable[[], object]) -> Timings:
    """The model's constants come from the engine's own clock, and the points beside it from a client's."""
    rig.create(SESSION, PROFILE)
    paths, entries, engine, tokens = Samples(), Samples(), Samples(), {}
    for number in range(rounds):
        engine.record("refresh", rig.refresh([SESSION]))
        rig.settle()
        for _ in range(FAST_ASKS):
            answer, milliseconds = rig.stopwatch.ask(SESSION, Query(mode="auto"))
            if answer.path != "fast":
                break
            paths.record("fast", milliseconds)
        for name, query in (("fall-through", Query(mode="exact")), ("cold", Query(mode="cold"))):
            milliseconds, tokens[name], _, _ = _ask(rig, query)
            paths.record(name, milliseconds)
        for words in ENTRY_WORDS:
            milliseconds, length, _, inside = _ask(rig, Query(question=f"{number % 10}{' the' * words}", max_tokens=1))
            entries.record(str(length), milliseconds)
            engine.record(str(length), inside)
        *_, one, first = _ask(rig, LONG_ANSWER.model_copy(update={"max_tokens": 1}))
        *_, many, whole = _ask(rig, LONG_ANSWER)
        if many > one:
            engine.record("decode", (whole - first) / (many - one))
        on_round()
    found, inner = paths.latencies(), {name: each.p50_ms for name, each in engine.latencies().items()}
    if "fast" not in found or "decode" not in inner:
        raise HeadstartError(
            "this model's gate never fired, or it wrote no answer, so the paper's paths cannot be timed"
        )
    by_entry = {int(length): each.p50_ms for length, each in entries.latencies().items()}
    slope = float(np.polyfit(list(by_entry), [inner[str(length)] for length in by_entry], 1)[0])
    # As in the paper, the restore is what the other terms leave of a fall-through.
    restore = found["fall-through"].p50_ms - slope * tokens["fall-through"] - inner["decode"]
    model = ClosedForm(slope, inner["decode"], found["fast"].p50_ms, restore)
    return Timings(model, found, tokens["cold"], tokens["fall-through"], by_entry, inner["refresh"])


def joules_per_pre_position(rig: Rig, count: int) -> float | None:
    """Beyond what the board draws in as long a time at rest."""
    if not (joules := energy_meter(board_id())):
        return None
    rig.settle()
    started, before = time.perf_counter(), joules()
    for _ in range(count):
        rig.refresh([SESSION])
    seconds, busy = time.perf_counter() - started, joules() - before
    rig.settle()
    before = joules()
    time.sleep(seconds)
    return (busy - (joules() - before)) / count


def poisson_traces(rig: Rig, refresh_ms: float, updates: int, on_update: Callable[[], object]) -> list[Trace]:
    """A session for each ratio of queries to updates, all at once."""
    mean_gap = REFRESHES_PER_UPDATE * refresh_ms / 1000
    for ratio in RATIOS:
        rig.create(f"ratio-{ratio}", PROFILE)
    rig.settle()

    def trace(ratio: float) -> Trace:
        session, arrivals, sent, asked = f"ratio-{ratio}", random.Random(ratio), 0, []
        due = time.perf_counter()
        with closing(Stopwatch(rig.url)) as stopwatch:
            while sent < updates:
                due += arrivals.expovariate((1 + ratio) / mean_gap)
                time.sleep(max(0, due - time.perf_counter()))
                if arrivals.random() < ratio / (1 + ratio):
                    asked.append(stopwatch.ask(session, Query()))
                else:
                    rig.push(session, stopwatch=stopwatch)
                    sent += 1
                    on_update()
        time.sleep(USAGE_SECONDS)
        if not (usage := rig.client.session(session).usage) or not asked:
            raise HeadstartError("the trace was too short to hold a query: raise --updates")
        fired = Rate(sum(answer.path == "fast" for answer, _ in asked), len(asked))
        mean_ms = statistics.mean(milliseconds for _, milliseconds in asked)
        return Trace(ratio, Rate(usage.consumed, usage.pre_positions), fired, mean_ms)

    with ThreadPoolExecutor(len(RATIOS)) as threads:
        return list(threads.map(trace, RATIOS))


def _ask(rig: Rig, query: Query) -> tuple[float, int, int, float]:
    """The client's milliseconds, and the engine's tokens, passes and milliseconds."""
    names = "headstart_tokens_total", "headstart_pass_seconds_count", "headstart_pass_seconds_sum"
    before = [rig.metric(name, priority="query") for name in names]
    milliseconds = rig.stopwatch.ask(SESSION, query)[1]
    tokens, passes, seconds = (
        rig.metric(name, priority="query") - old for name, old in zip(names, before, strict=True)
    )
    return milliseconds, round(tokens), round(passes), seconds * 1000
