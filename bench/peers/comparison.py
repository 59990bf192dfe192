"""headstart and its peers on the same prompts, taking turns in every round."""

import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from headstart.bench import Tables
from headstart.bench.peers.arithmetic import ArithmeticLimit
from headstart.bench.peers.engines import Peer
from headstart.bench.rig import Rig
from headstart.bench.workload import STANDING, profile_of, window_for
from headstart.local.stopwatch import Samples, milliseconds_since
from headstart.schemas.errors import Unavailable
from headstart.schemas.queries import Query
from headstart.sessions.prompt.branches import shared_length

US, LIMIT, SESSION = "headstart", "the limit of arithmetic", "bench"
STANDING_QUERIES = [Query(**dict(query)) for query in STANDING]
REFRESH, TOGETHER = "one bar, until 8 standing answers", "the same, sent together"
REPEATED, NEW, DECODE = "a repeated question", "a new question, to the first token", "decode, per token"
# None asks for a figure, which headstart would answer without its model.
OPENINGS = "Why did", "How did", "What made", "Who made"
LONG_ANSWER = Query(question="Describe these prices in detail, in several paragraphs.", max_tokens=24)
REPEATS = 10
# An engine's threads spin for a while after its last pass, which would slow the next engine.
PAUSE_SECONDS = 0.1


class Race:
    def __init__(self, rig: Rig, peers: Mapping[str, Peer], limit: ArithmeticLimit | None = None) -> None:
        self._rig, self._peers, self._limit = rig, peers, limit
        self.rates: list[float] = []
        self.samples: dict[str, Samples] = defaultdict(Samples)
        self.same_first_token = Counter[str]()

    def refresh(self, *, together: bool) -> None:
        """A peer gets its questions one by one in some rounds and together in others, and its better way counts."""
        before = self._tokens("refresh")
        self._pause()
        self.samples[US].record(REFRESH, self._rig.refresh([SESSION]))
        tokens, prompts = self._tokens("refresh") - before, standing_prompts(self._rig)
        self._rig.settle()
        self._record_limit(REFRESH, tokens, 1 + len(prompts), shared_length(prompts[0], prompts[-1]))
        for name, peer in self._peers.items():
            started = self._pause()
            if together:
                peer.complete_together(prompts)
            else:
                for prompt in prompts:
                    peer.complete(prompt, 1)
            self.samples[name].record(TOGETHER if together else REFRESH, milliseconds_since(started))
        self._repeat(prompts[-1])

    def new_question(self, query: Query) -> None:
        before = self._tokens("query")
        self._pause()
        answer, milliseconds = self._rig.stopwatch.ask(SESSION, query)
        self.samples[US].record(NEW, milliseconds)
        tokens, prompt = self._tokens("query") - before, self._rig.prompt(SESSION, query)
        if not tokens:
            raise Unavailable(f"the model did not read {query.question!r}, so its time would say nothing")
        self._record_limit(NEW, tokens, 1, len(prompt) - int(tokens))
        for name, peer in self._peers.items():
            self._pause()
            completion = peer.complete(prompt, 1)
            self.samples[name].record(NEW, completion.milliseconds)
            self.same_first_token[name] += completion.text.strip() == answer.answer

    def decode(self) -> None:
        """The time of a long answer beyond that of its first token."""
        short = LONG_ANSWER.model_copy(update={"max_tokens": 1})
        prompt = self._rig.prompt(SESSION, short)
        (first, one), (whole, many) = (self._passes_of(query) for query in (short, LONG_ANSWER))
        if many > one:
            self.samples[US].record(DECODE, (whole - first) / (many - one))
        for name, peer in self._peers.items():
            self._pause()
            _, brief, full = (peer.complete(prompt, length) for length in (1, 1, LONG_ANSWER.max_tokens or 1))
            if full.tokens > 1:
                self.samples[name].record(DECODE, (full.milliseconds - brief.milliseconds) / (full.tokens - 1))

    def _repeat(self, prompt: list[int]) -> None:
        self._pause()
        for _ in range(REPEATS):
            self.samples[US].record(REPEATED, self._rig.stopwatch.ask(SESSION, STANDING_QUERIES[-1])[1])
        for name, peer in self._peers.items():
            self._pause()
            peer.complete(prompt, 1)
            for _ in range(REPEATS):
                self.samples[name].record(REPEATED, peer.complete(prompt, 1).milliseconds)

    def _record_limit(self, work: str, tokens: float, read: int, context: int) -> None:
        """The CPU's rate is taken beside each pass, since other tenants of a machine move it."""
        if self._limit:
            self._pause()
            self.rates.append(rate := self._limit.operations_a_second())
            self.samples[LIMIT].record(work, 1000 * self._limit.operations(tokens, read, context) / rate)

    def _tokens(self, priority: str) -> float:
        return self._rig.metric("headstart_tokens_total", priority=priority)

    def _passes_of(self, query: Query) -> tuple[float, float]:
        before = self._rig.metric("headstart_pass_seconds_count", priority="query")
        milliseconds = self._rig.stopwatch.ask(SESSION, query)[1]
        return milliseconds, self._rig.metric("headstart_pass_seconds_count", priority="query") - before

    @staticmethod
    def _pause() -> float:
        time.sleep(PAUSE_SECONDS)
        return time.perf_counter()


def standing_prompts(rig: Rig) -> list[list[int]]:
    return [rig.prompt(SESSION, query) for query in STANDING_QUERIES]


def prepare(rig: Rig, context: int) -> None:
    rig.create(SESSION, profile_of(window_for(context)), len(STANDING_QUERIES))
    rig.settle()


def measure(
    rig: Rig, peers: Mapping[str, Peer], limit: ArithmeticLimit | None, rounds: int, on_round: Callable[[], object]
) -> Tables:
    """Takes a rig on which `prepare` has run."""
    Race(rig, peers).refresh(together=False)  # warms every cache, and is not counted
    race, lengths = Race(rig, peers, limit), []
    for number in range(rounds):
        race.refresh(together=number % 2 == 1)
        for opening in OPENINGS:
            race.new_question(query := Query(question=f"{opening} the price move the most lately?", max_tokens=1))
        lengths.append(len(rig.prompt(SESSION, query)))
        race.decode()
        on_round()
    medians = {name: _medians(samples) for name, samples in race.samples.items()}
    times = [
        {"work": work, "engine": name, "p50 ms": own[work], "over headstart": own[work] / ours}
        for work, ours in medians[US].items()
        for name, own in medians.items()
        if work in own
    ]
    agreement = [
        {"peer": name, "same first token": race.same_first_token[name], "of": rounds * len(OPENINGS)} for name in peers
    ]
    tables = {f"Prompts of {min(lengths)} to {max(lengths)} tokens": times, "Agreement with headstart": agreement}
    if limit:
        return {
            "The machine": [limit.machine() | {"G operations a second": statistics.median(race.rates) / 1e9}],
            **tables,
        }
    return tables


def beside_a_busy_core(rig: Rig, rounds: int) -> Tables:
    """Times refreshes with the machine to itself and beside a program that never sleeps, in turns."""
    alone, beside = [], []
    for _ in range(rounds):
        alone.append(rig.refresh([SESSION]))
        rig.settle()
        with subprocess.Popen(
            [sys.executable, "-c", "print(flush=True)\nwhile True: pass"], stdout=subprocess.PIPE
        ) as busy:
            try:
                assert busy.stdout
                busy.stdout.readline()
                beside.append(rig.refresh([SESSION]))
            finally:
                busy.kill()
        rig.settle()
    usual, slowed = statistics.median(alone), statistics.median(beside)
    return {"A refresh beside one busy core": [{"alone ms": usual, "beside ms": slowed, "times": slowed / usual}]}


def _medians(samples: Samples) -> dict[str, float]:
    medians = {work: latency.p50_ms for work, latency in samples.latencies().items()}
    medians[REFRESH] = min(medians[REFRESH], medians.pop(TOGETHER, medians[REFRESH]))
    return medians
