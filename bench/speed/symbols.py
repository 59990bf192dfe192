"""Many symbols with the default profile, whose bars all close together once a minute."""

import time
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from headstart.bench import Tables
from headstart.bench.rig import Rig
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Query
from headstart.sessions.state import window

MINUTE = 60


class Minute(NamedTuple):
    """What one bar for every symbol took, with the work that was done ahead."""

    tokens: float
    pass_seconds: float
    published_seconds: float
    idle_seconds: float
    cells: float


def measure(rig: Rig, count: int, minutes: int, on_minute: Callable[[], object]) -> Tables:
    symbols = [f"S{number}" for number in range(count)]
    fill(rig, symbols)
    on_minute()
    found = []
    for _ in range(minutes):
        found.append(minute(rig, symbols))
        on_minute()
    return report(rig, symbols, found)


def fill(rig: Rig, symbols: Sequence[str]) -> None:
    """Gives every symbol so many bars that its window is already somewhere between two hops."""
    for symbol in symbols:
        rig.client.put_session(symbol)
    versions = {symbol: rig.push(symbol, window.longest(Profile()) + 1) for symbol in symbols}
    for each in versions.items():
        rig.publications.wait_for(*each)
    rig.settle()


def minute(rig: Rig, symbols: Sequence[str]) -> Minute:
    tokens, passes = rig.metric("headstart_tokens_total"), rig.metric("headstart_pass_seconds_sum")
    began = time.perf_counter()
    published = rig.refresh(symbols) / 1000
    rig.settle()
    idle = time.perf_counter() - began
    tokens, passes = rig.metric("headstart_tokens_total") - tokens, rig.metric("headstart_pass_seconds_sum") - passes
    cells = rig.metric("headstart_pool_cells") - rig.metric("headstart_free_cells")
    return Minute(tokens, passes, published, idle, cells)


def report(rig: Rig, symbols: Sequence[str], found: Sequence[Minute]) -> Tables:
    """A symbol is cached if a new question about it runs only its own tokens."""
    question = Query(question="Is it calm?", max_tokens=1)
    held = {
        "symbols": len(symbols),
        "cached at the end": sum(rig.client.ask(symbol, question).path == "resume" for symbol in symbols),
        "most cells in use": int(max(each.cells for each in found)),
        "resident GB": rig.metric("process_resident_memory_bytes") / 10**9,
    }
    times = [
        {
            "minute": name,
            "tokens a bar": pick([each.tokens for each in found]) / len(symbols),
            "share in passes": pick([each.pass_seconds for each in found]) / MINUTE,
            "s until all are published": pick([each.published_seconds for each in found]),
            "s until idle": pick([each.idle_seconds for each in found]),
        }
        for name, pick in (("mean", fmean), ("worst", max))
    ]
    return {"The pool": [held], f"{len(found)} minutes, each with a bar for every symbol": times}
