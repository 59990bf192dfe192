"""How many symbols one engine can keep current, by its time and by its cells."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice

from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Pin, Priority
from headstart.engine.model.loader import Model
from headstart.schemas.profile import Profile
from headstart.schemas.queries import StandingQuery
from headstart.schemas.records import Bar
from headstart.sessions.expressions.formulas import window_questions
from headstart.sessions.prompt.layout import Layout
from headstart.sessions.state import window
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.worker.fit import cells_of_symbol

SYMBOLS, BARS = 4, 4


@dataclass(frozen=True)
class Capacity:
    seconds_per_bar: float
    """It includes the bar's share of rebuilding the window at each hop."""
    cells_per_symbol: int
    pool_cells: int

    def symbols_by_time(self, interval_s: float) -> int:
        return int(interval_s / self.seconds_per_bar)

    @property
    def symbols_by_memory(self) -> int:
        return self.pool_cells // self.cells_per_symbol


def measure(model: Model, profile: Profile, standing: dict[str, StandingQuery]) -> Capacity:
    layout = Layout(model.tokenizer, profile)
    asked = window_questions(Checkpoint(id="SYMBOL", profile=profile, standing=standing))
    branches = [layout.header, *map(layout.question, asked.values())]
    walks = [list(islice(random_walk(seed), window.longest(profile) + BARS)) for seed in range(SYMBOLS)]
    longest = layout.trunk(walks[0][: window.longest(profile)])
    with Engine(model) as engine:
        engine.check_fits(longest, branches)
        walks = walks[: max(1, engine.room.cells // (len(longest) + sum(each.cells for each in branches)))]

        def seconds_to_reach(bars: int) -> float:
            started = time.perf_counter()
            jobs = [
                engine.submit(Job(layout.trunk(walk[:bars]), branches, Priority.QUERY, Pin(symbol, bars)))
                for symbol, walk in enumerate(walks)
            ]
            for reading in (reading for job in jobs for reading in job.readings):
                reading.result()
            return (time.perf_counter() - started) / len(walks)

        first = max(1, profile.window - BARS)
        rebuild = seconds_to_reach(first) * profile.window / first
        append = sum(seconds_to_reach(first + 1 + step) for step in range(BARS)) / BARS
    return Capacity(append + rebuild / profile.hop, cells_of_symbol(layout), engine.room.cells)


def random_walk(seed: object = 0) -> Iterator[Bar]:
    """The price is pulled back to its level, so that a bar's length in tokens stays the same."""
    steps, price = random.Random(str(seed)), 2500.0
    for minute in count():
        price += price * steps.gauss(0, 0.01) + 0.005 * (2500 - price)
        yield Bar.model_validate({"time": 1_700_000_000 + 60 * minute, "close": round(price, 2)})
