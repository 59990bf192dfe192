"""How quickly headlines are judged, and what lessons add to a refresh. Random adapters cost what real ones do."""

import asyncio
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import torch

from headstart.bench.rig import Rig, Tables
from headstart.bench.workload import STANDING, profile_of
from headstart.engine.adapter import Adapter, layer_of
from headstart.engine.model.loader import Model
from headstart.engine.runner import Runner
from headstart.engine.teaching.recipes import Recipe
from headstart.lessons.stored import lessons
from headstart.lessons.stored.lessons import Files
from headstart.lessons.teaching.lesson import Task
from headstart.local import sample_news
from headstart.local.stopwatch import milliseconds_since
from headstart.schemas.calibration import Certificate
from headstart.schemas.events import Event
from headstart.schemas.lessons import Lesson, Report
from headstart.schemas.queries import StandingQuery

NEWS = StandingQuery(question=sample_news.QUESTION, choices=sample_news.CHOICES, about="headline")
TAUGHT = 8
BURST = 250
START = 1_700_000_000


def random_adapter(runner: Runner, recipe: Recipe, choices: int, seed: int) -> Adapter:
    draws = torch.Generator().manual_seed(seed)

    def drawn(outputs: int, inputs: int) -> torch.Tensor:
        return torch.randn(outputs, inputs, generator=draws).div(inputs**0.5).to(runner.pool.device)

    updates = {
        path: (drawn(recipe.rank, inputs), drawn(outputs, recipe.rank))
        for path, (outputs, inputs) in runner.projections.items()
        if layer_of(path) in recipe.layers(len(runner.pool.keys)) and path.endswith(recipe.projections)
    }
    head = drawn(choices, runner.hidden_size * (2 if recipe.mean else 1)).numpy(force=True)
    return Adapter(updates, 1, head, np.zeros(choices, np.float32))


def random_lesson(task: Task, seed: int = 0, threshold: float = 0) -> tuple[Lesson, Files]:
    """Makes a lesson of the recipe's shape with no training. Its certificate and report are made up."""
    adapter = random_adapter(task.model.runner, task.recipe, len(task.choices), seed)
    files = adapter.files(task.model.name, task.invocation())
    certificate = Certificate(
        risk=0.05, confidence=0.95, windows=0, passed=(threshold,), threshold=threshold, reason=""
    )
    return Lesson(
        **task.description(),
        created=datetime.now(UTC),
        labels="file",
        certificate=certificate,
        report=Report.empty(),
        files=lessons.hashes(files),
    ), files


def save_lessons(model: Model, windows: Sequence[int], data_dir: Path) -> None:
    tasks = [
        Task(model, profile_of(window), query, with_symbols=False) for window in windows for query in STANDING[:TAUGHT]
    ]
    for seed, task in enumerate([*tasks, Task(model, profile_of(32), NEWS, with_symbols=True)]):
        asyncio.run(lessons.save(*random_lesson(task, seed), data_dir, None))


def measure(rig: Rig, windows: Sequence[int], rounds: int, on_round: Callable[[], object]) -> Tables:
    refreshes = [_refreshes(rig, window, rounds, on_round) for window in windows]
    return {"Headlines": [_headlines(rig, rounds, on_round)], "From a bar to its published answers, p50": refreshes}


def _refreshes(rig: Rig, window: int, rounds: int, on_round: Callable[[], object]) -> dict[str, float]:
    times: dict[int, list[float]] = {0: [], TAUGHT: []}
    for count in times:
        rig.create(f"with {count}", profile_of(window), count)
    if any(each.answer is None or each.answer.basis != "certified" for each in rig.client.standing(f"with {TAUGHT}")):
        raise AssertionError("the server did not take the lessons up")
    for _ in range(rounds):
        for count, samples in times.items():
            rig.settle()
            samples.append(rig.refresh([f"with {count}"]))
        on_round()
    rig.delete_sessions()
    none, taught = map(statistics.median, times.values())
    return {"bars": window, "no question, ms": none, f"{TAUGHT} taught questions, ms": taught, "ratio": taught / none}


def _headlines(rig: Rig, rounds: int, on_round: Callable[[], object]) -> dict[str, float]:
    """The session has a full window, so each headline also costs it a refresh."""
    rig.create("Acme", profile := profile_of(32))
    rig.client.put_standing("Acme", "news", **dict(NEWS))
    texts = sample_news.texts()
    records = [{"time": START + 60 * profile.window + n, "text": texts[n % len(texts)]} for n in range(rounds + BURST)]
    lone = []
    with closing(rig.client.events("Acme")) as events:
        _wait_for(events, None)
        for record in records[:rounds]:
            rig.settle()
            started = time.perf_counter()
            rig.client.push("Acme", [record])
            _wait_for(events, record["time"])
            lone.append(milliseconds_since(started))
            on_round()
        rig.settle()
        started = time.perf_counter()
        rig.client.push("Acme", records[rounds:])
        judged = _wait_for(events, records[-1]["time"])
        rate = judged / (time.perf_counter() - started)
    return {"a lone one to its event, p50 ms": statistics.median(lone), "judged of a burst": judged, "a second": rate}


def _wait_for(events: Iterator[Event], timestamp: object) -> int:
    """Counts the judgements up to that of the headline with this time."""
    count = 0
    for event in events:
        if event.kind == "answer" and event.name == "news":
            count += 1
            if (event.headline and event.headline.time.timestamp()) == timestamp:
                break
    return count
