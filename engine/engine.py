"""The engine's loop: schedule, run, postprocess, on a thread of its own."""

import logging
import math
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Self, TypeVar

from headstart.chat.rules.speculation import PassTimes
from headstart.engine.batch import Interrupt, Interrupted
from headstart.engine.branch_set import compiled
from headstart.engine.cache.memory import out_of_memory
from headstart.engine.cache.room import Room
from headstart.engine.drafter import Drafter
from headstart.engine.jobs import Job, Priority
from headstart.engine.model.loader import Model
from headstart.engine.reader import Twig
from headstart.engine.running import Piece
from headstart.engine.scheduler import Budgets, Scheduler
from headstart.infra.process import metrics
from headstart.infra.tasks.background import settle
from headstart.schemas.errors import HeadstartError, TooLong, Unavailable
from headstart.sessions.prompt.branches import Branch, Tokens

log = logging.getLogger(__name__)

T = TypeVar("T")

# On a CPU, a longer pass takes more memory and gains little speed.
MAX_PASS_TOKENS = {"cpu": 256, "cuda": 1024}
# The fewest at which a large model's pass is bound by arithmetic, and not by reading its weights.
HOSTED_PASS_TOKENS = {"cpu": 64, "cuda": 1024}
NEWS = "news"
MIN_PASS_TOKENS = 16
SHORT_PASS_SECONDS = 0.1
# An interrupted pass is lost, so idle passes are shorter still.
IDLE_PASS_SECONDS = 0.04
QUERIES_ARRIVING_SECONDS = 30
# After this many, an idle pass may finish, or a feed that leaves only short gaps would stop every audit.
INTERRUPTIONS_IN_A_ROW = 4
NICENESS = 5
STUCK_SECONDS = 120
STOP_SECONDS = 10
SHORT_OF_MEMORY_SECONDS = 60
LABELS = {priority: priority.name.lower() for priority in Priority}


# While both have work, a hosted engine gets this much of the time.
HOSTED_SHARE = 1 / 3


class Engine:
    """Runs jobs on one model, within a `with` block. Other threads only leave messages, and never touch the pool."""

    def __init__(
        self, model: Model, pass_tokens: int | None = None, *, serving: bool = False, drafting: bool = False
    ) -> None:
        self._serving = serving
        self.model = model
        self.scheduler = Scheduler(model.runner.pool.cells, rope=model.runner.rope)
        self.room = Room(model.runner.pool.cells, model.runner.pool.size)
        self.times = PassTimes()
        self._draft_engine = Engine(model.draft, pass_tokens, drafting=True) if model.draft else None
        self._drafter = Drafter(self._draft_engine) if self._draft_engine else None
        self._hosted: Hosted | None = None
        self._label = "draft" if drafting else None
        self.pass_tokens = pass_tokens or MAX_PASS_TOKENS[model.runner.pool.device.type]
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._wake: Callable[[], None] = lambda: None
        self._thread = threading.Thread(target=self._loop, name="engine", daemon=True)
        self._stopped = False
        self.tokens_per_second = MIN_PASS_TOKENS / SHORT_PASS_SECONDS
        self._last_query = -math.inf
        self._interrupt = Interrupt()
        self._interruptions = 0
        self._pass_began = math.inf
        self._squeezed_to = self.pass_tokens
        self._squeezed_at = -math.inf

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._inbox.put(lambda: None)
        # A pass that is stuck must not keep the process from ending.
        self._thread.join(STOP_SECONDS)

    def check_alive(self) -> None:
        if self._stopped:
            raise Unavailable("the engine has stopped: restart the worker")
        if time.monotonic() - self._pass_began > STUCK_SECONDS:
            raise Unavailable(f"a pass of the model has run for over {STUCK_SECONDS} s: restart the worker")
        for guest in self._guests():
            guest.check_alive()

    def check_fits(self, trunk: Tokens, branches: Sequence[Branch]) -> None:
        sizes = compiled(branches)
        length = len(trunk) + sizes.depth
        cells = len(trunk) + sizes.cells
        total = self.scheduler.tree.budget.total
        if cells > total:
            raise TooLong(f"this needs {cells} KV cells and the pool has {total}: shorten it, or raise --pool-mb")
        if length > self.model.max_context:
            raise TooLong(
                f"this needs {length} tokens of context and the model has {self.model.max_context}: "
                "shorten the window, the hop, the question or max_tokens"
            )

    def submit(self, job: Job) -> Job:
        self.check_fits(job.trunk, job.branches)
        self.submit_all([job])
        return job

    def submit_all(self, jobs: Sequence[Job]) -> None:
        """Hands jobs over together, so that a pass carries as many as fit. The caller has called `check_fits`."""
        if self._stopped:
            raise Unavailable("the engine has stopped")
        runner = self.model.runner
        for job in jobs:
            assert runner.rope or not (job.injection or job.export), "callers check for a rope"
            for name in compiled(job.branches).adapters:
                job.adapters[name] = runner.adapters[name]
        priority = min((job.priority for job in jobs), default=Priority.IDLE)
        if priority == Priority.QUERY:
            self._last_query = time.monotonic()
        self._inbox.put(partial(self.scheduler.add, tuple(jobs)))
        if priority != Priority.IDLE:
            self._interrupt.value = True
        self._wake()

    def submit_draft(self, job: Job) -> Job:
        """Gives a job to the draft model."""
        assert self._draft_engine, "callers check for a draft model"
        self._draft_engine.submit(job)
        self.call(lambda: None)
        return job

    def host(self, model: Model) -> "Engine":
        """Gives an engine for another model, which this one's thread steps. A second thread would slow both."""
        tokens = HOSTED_PASS_TOKENS[model.runner.pool.device.type]
        other = Engine(model, tokens)
        other._label = NEWS
        other._wake = partial(self._inbox.put, lambda: None)
        self._hosted = Hosted(other)
        return other

    def call(self, work: Callable[[], T]) -> Future[T]:
        """Runs other work of torch's between two passes. On a thread of its own it would slow every pass."""
        if self._stopped:
            raise Unavailable("the engine has stopped")
        self._inbox.put(partial(settle, future := Future[T](), work))
        self._interrupt.value = True
        return future

    def forget(self, key: Hashable) -> None:
        """Frees the trunk that was kept under this key."""
        self._inbox.put(partial(self.scheduler.close, key))

    def step(self, yielding_to: Interrupt | None = None) -> bool:
        """Runs one pass, if there is anything to compute. It is given up once `yielding_to` is set."""
        self._interrupt.value = False
        self._read_inbox()
        drafted = bool(self._draft_engine and self._draft_engine.step())
        # A whole draft takes a pass for each token, and idle work would come between any two.
        groups = self.scheduler.schedule(replace(self._budgets(), idle=0) if drafted else self._budgets())
        if groups:
            self._run(groups, yielding_to)
            if self._drafter:
                self._drafter.propose([piece for group in groups for piece in group], self.times)
        self.scheduler.retire()
        if not self._label:
            metrics.FREE_CELLS.set(self.scheduler.tree.budget.free)
        busy = drafted or bool(groups)
        return bool(self._hosted and self._hosted.step(self._interrupt, busy=busy)) or busy

    def _loop(self) -> None:
        if self._serving and sys.platform == "linux":
            # A pass fills every core. This lowers the priority of this thread and its workers below requests'.
            with suppress(OSError):
                os.nice(NICENESS)
        metrics.POOL_CELLS.set(self.scheduler.tree.budget.total)
        try:
            while not self._stopped:
                if not self.step() and not self.scheduler.jobs and not self._stopped:
                    self._inbox.get()()
        finally:
            self._fail_all()

    def _fail_all(self) -> None:
        self._stopped = True
        self._read_inbox()
        for job in self.scheduler.jobs:
            job.fail(Unavailable("the engine has stopped"))
        for guest in self._guests():
            guest._fail_all()

    def _guests(self) -> list["Engine"]:
        """Lists the engines that this one's thread steps too."""
        return [each for each in (self._draft_engine, self._hosted.engine if self._hosted else None) if each]

    def _read_inbox(self) -> None:
        while not self._inbox.empty():
            self._inbox.get()()

    def _budgets(self) -> Budgets:
        """Gives the next pass's budgets. A refresh cannot be interrupted, so it is short while queries are arriving."""
        most = self._squeezed_to if time.monotonic() - self._squeezed_at < SHORT_OF_MEMORY_SECONDS else self.pass_tokens
        if self._label == NEWS:
            return Budgets(most, most, most)
        short, idle = (
            min(most, max(MIN_PASS_TOKENS, int(self.tokens_per_second * seconds)))
            for seconds in (SHORT_PASS_SECONDS, IDLE_PASS_SECONDS)
        )
        queries_arriving = time.monotonic() - self._last_query < QUERIES_ARRIVING_SECONDS
        return Budgets(most, short if queries_arriving else most, idle)

    def _run(self, groups: list[list[Piece]], yielding_to: Interrupt | None) -> None:
        pieces = [piece for group in groups for piece in group]
        idle = pieces[0].job.priority == Priority.IDLE
        interrupt = self._interrupt if idle and self._interruptions < INTERRUPTIONS_IN_A_ROW else yielding_to
        started = time.perf_counter()
        self._pass_began = time.monotonic()
        try:
            results = self.model.runner.run([[piece.span for piece in group] for group in groups], interrupt)
            if idle:
                self._interruptions = 0
            self._note_speed(groups, time.perf_counter() - started)
            for piece, result in zip(pieces, results, strict=True):
                piece.node.computed += len(piece.span.tokens)
                if piece.reader and piece.span.wanted.rows and isinstance(piece.node, Twig):
                    piece.reader.take(piece.node, result, self.model.stop_tokens)
        except Interrupted:
            self._interruptions += 1
        except Exception as error:
            # No cell is marked as computed before it is, so the pool is still sound.
            self._recover(pieces, error)
        finally:
            self._pass_began = math.inf

    def _recover(self, pieces: Sequence[Piece], error: Exception) -> None:
        tokens = sum(len(piece.span.tokens) for piece in pieces)
        if not out_of_memory(error):
            log.error("a pass of the model failed", exc_info=error)
            failure = HeadstartError("a pass of the model failed; the worker's log has the details")
        elif tokens > MIN_PASS_TOKENS:
            log.warning("a pass of %d tokens ran out of memory, and is split: lower --pool-mb", tokens)
            self._squeezed_to = max(MIN_PASS_TOKENS, tokens // 2)
            self._squeezed_at = time.monotonic()
            return
        else:
            failure = Unavailable("the model ran out of memory: lower --pool-mb, or use a smaller model")
        for piece in pieces:
            piece.job.fail(failure)

    def _note_speed(self, groups: list[list[Piece]], seconds: float) -> None:
        counts: Counter[str] = Counter()
        for group in groups:
            label = self._label or LABELS[group[0].job.priority]
            counts[label] += sum([len(piece.span.tokens) for piece in group])
        metrics.PASS_SECONDS.labels(next(iter(counts))).observe(seconds)
        for priority, count in counts.items():
            metrics.TOKENS.labels(priority).inc(count)
        tokens = counts.total()
        self.times.add(tokens, seconds, time.monotonic())
        # Smaller passes are mostly fixed cost, and say little about the rate.
        if tokens >= MIN_PASS_TOKENS:
            self.tokens_per_second += 0.25 * (tokens / seconds - self.tokens_per_second)


class Hosted:
    """A second, slower engine whose work can wait. It has a share of the first one's thread."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._due = 0.0

    def step(self, interrupt: Interrupt, *, busy: bool) -> bool:
        """Within its share a pass runs to its end. Beyond it, one runs only in idle time, and yields to other work."""
        began = time.monotonic()
        owed = began >= self._due
        if busy and not owed:
            return False
        ran = self.engine.step(None if owed else interrupt)
        if ran and (owed or not interrupt.value):
            self._due = began + (time.monotonic() - began) / HOSTED_SHARE
        return ran or bool(self.engine.scheduler.jobs)
