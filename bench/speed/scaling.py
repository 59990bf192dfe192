"""Cost against context, sessions and standing queries, and memory against the length of a run."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

from headstart.bench.rig import Rig, Tables
from headstart.bench.workload import profile_of, window_for
from headstart.schemas.queries import Query

# The default model has 8,192, and a window has to fit at wider prices than the benchmark's.
CONTEXTS = 256, 512, 1000, 2000, 4000, 7000
SESSIONS = 1, 2, 4, 8, 16, 32, 64
STANDING = 1, 2, 4, 8, 16, 32
SMALL_WINDOW, USUAL_CONTEXT = 32, 1000
MEMORY_SESSIONS, LONGER = 4, 10
QUESTION = Query(question="Why did the price move the most lately?", max_tokens=1)

Row = dict[str, Any]


class Scaling:
    def __init__(self, rig: Rig, rounds: int, on_row: Callable[[], object]) -> None:
        self._rig, self._rounds, self._on_row = rig, rounds, on_row

    def measure(self, contexts: Sequence[int], sessions: Sequence[int], standing: Sequence[int]) -> Tables:
        # Memory first, before larger work has raised the level that it is compared with.
        memory = self._rows(self._memory, [8 * self._rounds])
        return {
            "By context, in ms at p50": self._rows(self._context, contexts),
            f"By sessions, each with a window of {SMALL_WINDOW}": self._rows(self._sessions, sessions),
            "By standing queries": self._rows(lambda count: self._standing(count, max(contexts)), standing),
            f"Memory, with {MEMORY_SESSIONS} sessions that are fed, asked and made anew": memory,
        }

    def _rows(self, row_for: Callable[[int], Row], sizes: Sequence[int]) -> list[Row]:
        rows = []
        for size in sizes:
            rows.append(row_for(size))
            self._rig.delete_sessions()
            self._on_row()
        return rows

    def _context(self, context: int) -> Row:
        rig = self._rig
        rig.create(session := f"context-{context}", profile_of(window_for(context)))
        return {
            "refresh": self._refresh([session]),
            "new question": statistics.median(rig.stopwatch.ask(session, QUESTION)[1] for _ in range(self._rounds)),
            "fast": statistics.median(rig.stopwatch.ask(session, Query())[1] for _ in range(20 * self._rounds)),
            "tokens": len(rig.prompt(session, Query())),
        }

    def _sessions(self, count: int) -> Row:
        for name in (names := [f"{number}-of-{count}" for number in range(count)]):
            self._rig.create(name, profile_of(SMALL_WINDOW))
        milliseconds = self._refresh(names)
        return {"sessions": count, "a bar to each, ms": milliseconds, "ms a session": milliseconds / count}

    def _standing(self, count: int, longest: int) -> Row:
        self._rig.create(session := f"standing-{count}", profile_of(window_for(min(USUAL_CONTEXT, longest))), count)
        return {"standing queries": count, "refresh ms": self._refresh([session])}

    def _memory(self, bars: int) -> Row:
        rig, resident = self._rig, list[float]()
        for _ in range(LONGER):
            rig.delete_sessions()
            for name in (names := [f"memory-{len(resident)}-{number}" for number in range(MEMORY_SESSIONS)]):
                rig.create(name, profile_of(SMALL_WINDOW), standing=1)
            for bar in range(bars):
                rig.refresh([name := names[bar % len(names)]])
                rig.stopwatch.ask(name, Query(question=f"What of bar {bar} in run {len(resident)}?", max_tokens=2))
            resident.append(rig.resident_mb())
        short, long = resident[0], resident[-1]
        return {"bars": bars, "MB": short, f"MB after {LONGER * bars}": long, "growth %": 100 * (long / short - 1)}

    def _refresh(self, sessions: Sequence[str]) -> float:
        times = []
        for _ in range(self._rounds):
            self._rig.settle()
            times.append(self._rig.refresh(sessions))
        self._rig.settle()
        return statistics.median(times)
