"""Teaches a lesson as `teach` does, and scores it on a test file that played no part in that."""

import sys
import time
from collections.abc import Sequence
from typing import Any

from headstart.bench.rig import Tables
from headstart.engine.teaching.training import Progress
from headstart.lessons.rules import scoring
from headstart.lessons.rules.certification import Rate
from headstart.lessons.rules.history import LabelledText
from headstart.lessons.rules.scoring import Taught
from headstart.lessons.rules.splits import Split, near_duplicates
from headstart.lessons.teaching import lesson
from headstart.lessons.teaching.lesson import Task
from headstart.schemas.lessons import Share


def evaluate(
    task: Task, split: Split[Any], tests: Sequence[Any], risk: float, labels: str, progress: Progress
) -> tuple[Taught, Tables]:
    started, computing = time.perf_counter(), time.process_time()
    taught = lesson.teach(task, split, risk, {"labels": labels}, progress)
    train = split.trained_on
    cost = {
        "examples": len(train) + len(split.certify) + len(split.report),
        "trained on": len(train),
        "minutes": (time.perf_counter() - started) / 60,
        "CPU minutes": (time.process_time() - computing) / 60,
        "peak GB": _peak_gigabytes(),
    }
    with progress("Testing", len(tests), "examples") as advance:
        found, untaught = lesson.trials(task, taught.files, tests, lesson.MAX_UNTAUGHT, advance)
    commonest = max(range(len(task.choices)), key=[each.label for each in train].count)
    coverage, errors = scoring.certified(
        found, taught.lesson.by_choice or dict.fromkeys(task.choices, taught.lesson.certificate)
    )
    shares = {
        "the lesson is right": scoring.share_right(found),
        f"certified at {risk * 100:g}% risk": coverage,
        "of those, wrong": errors,
        "word counts are right": scoring.word_counts(task.text, train, tests),
        "the untaught model is right": scoring.share_right(untaught),
        "the commonest class is right": Share(count=sum(each.label == commonest for each in tests), of=len(tests)),
    }
    if isinstance(tests[0], LabelledText):
        numbers = near_duplicates([each.text for each in (*train, *tests)])
        seen = set(numbers[: len(train)])
        unseen = [trial for trial, number in zip(found, numbers[len(train) :], strict=True) if number not in seen]
        shares["the lesson is right, without near-duplicates of its rows"] = scoring.share_right(unseen)
    rows = [
        {
            "on the test file": name,
            "count": each.count,
            "of": each.of,
            "share": str(Rate(each.count, each.of)) if each.of else None,
        }
        for name, each in shares.items()
    ]
    return taught, {"Scores, with 95% intervals": rows, "Teaching": [cost]}


def _peak_gigabytes() -> float | None:
    if sys.platform != "linux":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
