"""Another server as the engine: its answers beside our own engine's, and a refresh beside that server's own time."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import httpx2

from headstart.bench import Tables
from headstart.bench.intervals import median_of
from headstart.bench.rig import PATIENCE_SECONDS, Rig
from headstart.bench.workload import STANDING, profile_of
from headstart.engine.model.loader import Model
from headstart.lessons.rules.certification import Rate
from headstart.lessons.rules.history import by_symbol
from headstart.lessons.stored import calibrations
from headstart.local.stopwatch import milliseconds_since
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Query
from headstart.schemas.records import Bar
from headstart.sessions.prompt.branches import Tokenizer, Tokens
from headstart.sessions.prompt.layout import Layout

QUESTIONS = 8
READS_A_DAY = 20


def share_calibration(remote: Model, data_dir: Path) -> None:
    """Gives the other server the demo's calibration, so that only the engines differ."""
    key = Layout(remote.tokenizer, Profile()).calibration_key(remote.fingerprint)
    calibrations.save_to_folder(calibrations.shipped().model_copy(update={"key": key}), data_dir)


def trend(own: Rig, other: Rig, bars: Sequence[Bar], days: int, advance: Callable[[], object]) -> Tables:
    """Both get the same bars. A ready answer is read from each in turn, while neither has work."""
    rigs, series = (own, other), by_symbol(bars)
    same, gaps, fast, ratios = 0, [], [0, 0], []
    for symbol, history in series.items():
        for rig in rigs:
            rig.client.put_session(symbol, Profile())
            rig.client.push(symbol, history[:-days])
        for bar in history[-days:]:
            for rig in rigs:
                rig.publications.wait_for(symbol, rig.client.push(symbol, [bar]).version)
            first, second = answers = [rig.stopwatch.ask(symbol, Query())[0] for rig in rigs]
            same += first.answer == second.answer
            fast = [count + (answer.path == "fast") for count, answer in zip(fast, answers, strict=True)]
            if first.path == second.path == "fast":
                gaps.append(abs((first.gap or 0) - (second.gap or 0)))
                for rig in rigs:
                    rig.settle(0.02)
                for number in range(READS_A_DAY):
                    times = {rig: rig.stopwatch.ask(symbol, Query())[1] for rig in rigs[:: (-1) ** number]}
                    ratios.append(times[other] / times[own])
            advance()
    row = {
        "the same answer": str(Rate(same, days * len(series))),
        "gate fired, ours": fast[0],
        "through --engine": fast[1],
        "largest change of a gap": max(gaps, default=None),
        "a ready answer's time, over ours": median_of(ratios) if ratios else None,
    }
    return {f"The trend on {days * len(series)} windows, with 95% intervals": [row]}


def refreshes(
    rig: Rig, server: httpx2.Client, tokenizer: Tokenizer, window: int, rounds: int, advance: Callable[[], object]
) -> Tables:
    """The server's own time is for the same prompts, one after the other, from the same cache, with no scores."""
    layout, name = Layout(tokenizer, profile_of(window)), server.get("/v1/models").json()["data"][0]["id"]
    tails = [layout.trend.tokens, *(layout.question(each).tokens for each in STANDING[:QUESTIONS])]

    def trunk() -> Tokens:
        return tuple(rig.prompt("bench", Query(**dict(STANDING[0])))[: -len(tails[1])])

    def complete(prompts: Sequence[Tokens]) -> float:
        began = time.perf_counter()
        for prompt in prompts:
            body = {"model": name, "prompt": prompt, "max_tokens": 1, "temperature": 0}
            server.post("/v1/completions", json=body, timeout=PATIENCE_SECONDS).raise_for_status()
        return milliseconds_since(began)

    rig.create("bench", layout.profile, QUESTIONS)
    before, through, direct = trunk(), [], []
    for _ in range(rounds):
        rig.settle()
        through.append(rig.refresh(["bench"]))
        rig.settle()
        now = trunk()
        complete([before + tails[-1]])
        direct.append(complete(sorted(now + tail for tail in tails)))
        before = now
        advance()
    row = {
        "through --engine, ms": median_of(through, 0),
        "the server alone, ms": median_of(direct, 0),
        "ratio": median_of([one / other for one, other in zip(through, direct, strict=True)]),
    }
    return {f"One bar, until the trend and {QUESTIONS} standing answers on {len(before)} tokens": [row]}
