"""The job interface, on other servers. Jobs run as tasks, on an event loop that has a thread of its own."""

import asyncio
import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent import futures
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

from headstart.engine.batch import Interrupt
from headstart.engine.branch_set import TOP_LOGITS, compiled
from headstart.engine.engine import LABELS, STOP_SECONDS, Engine
from headstart.engine.jobs import Job, Overtaken, Priority, Skipped
from headstart.engine.remote.dialects import Ask, Refused
from headstart.engine.remote.lanes import Lanes
from headstart.engine.remote.model import RemoteModel
from headstart.engine.remote.server import Away, Server
from headstart.infra.process import metrics
from headstart.infra.tasks.background import in_background, stop
from headstart.schemas.errors import HeadstartError, InvalidInput, TooLong, Unavailable
from headstart.sessions.prompt.branches import Branch, Reading, Tokens

log = logging.getLogger(__name__)

LOOK_EVERY_SECONDS, PROBE_EVERY_SECONDS = 1, 60
# About what a refresh adds. It sizes the worker's queue, so that every lane has work and little waits.
TOKENS_A_LANE = 64


class Link:
    """A server in use: it gets jobs only from a check that it passed until anything goes wrong."""

    def __init__(self, url: str, model: RemoteModel) -> None:
        self.server = Server(url, model.key, model.told)
        self.problem: str | None = f"the engine at {url} has yet to be checked"
        self.looked_at = asyncio.Event()
        self.sessions = 0
        self.jobs: set[Job] = set()
        self._model = model
        self._scoring = Lanes(lambda: self.server.dialect.scoring)
        self._writing = Lanes(lambda: self.server.dialect.writing)

    async def watch(self) -> None:
        async with self.server.http, in_background(self._probe()):
            while True:
                try:
                    if self.problem:
                        await self.server.check(self._model.baseline)
                        self._note(None)
                    else:
                        await self.server.check_name(self._model.baseline)
                except Unavailable as error:
                    self._note(str(error))
                self.looked_at.set()
                await asyncio.sleep(LOOK_EVERY_SECONDS)

    async def run(self, job: Job, overtaken: Callable[[], bool]) -> None:
        second_trunk = job.priority == Priority.IDLE and not job.branches and job.pin and not job.pin.with_text
        if second_trunk and not self.server.dialect.keeps_forks:
            raise Skipped
        self.jobs.add(job)
        writing = []
        try:
            for index, reading in enumerate(await self._score(job, overtaken)):
                if job.branches[index].max_tokens:
                    writing.append(asyncio.create_task(self._write(job, index, reading)))
                else:
                    job.finish(index, reading)
            await asyncio.gather(*writing)
            if not job.branches:
                job.complete()
        except Away as error:
            self._note(str(error))
            raise
        finally:
            self.jobs.remove(job)
            await stop(*writing)

    async def _score(self, job: Job, overtaken: Callable[[], bool]) -> list[Reading]:
        """The first request brings the trunk into the server's cache, and the others then find it there."""
        # What follows the trunk in each prompt. A choice of several tokens takes a prompt for each.
        wanted: dict[Tokens, dict[int, None]] = {branch.tokens: {} for branch in job.branches} or {(): {}}
        for branch in job.branches:
            for choice in branch.choices:
                for place, token in enumerate(choice):
                    wanted.setdefault(branch.tokens + choice[:place], {})[token] = None
        # In this order, each shares as much as it can with the one before.
        tails = sorted(wanted)
        found: dict[Tokens, dict[int, float]] = {}
        async with self._scoring.take(job) as give_way:
            while some := tails[len(found) :][: self.server.dialect.together if found else 1]:
                await give_way()
                if overtaken():
                    raise Overtaken
                scores = await self.server.score([Ask(job.trunk + each, tuple(wanted[each])) for each in some], job)
                if not found:
                    cached, block = scores[0].cached, self.server.dialect.block
                    job.cached = len(job.trunk) if cached > max(0, len(job.trunk) - block) else cached
                    metrics.TOKENS.labels(LABELS[job.priority]).inc(len(job.trunk) - job.cached + job.branch_cells)
                found |= {tail: each.logprobs for tail, each in zip(some, scores, strict=True)}
        readings = []
        for branch, scoring in zip(job.branches, compiled(job.branches).scorings, strict=True):
            tail = branch.tokens
            sums = [sum(found[tail + each[:n]][token] for n, token in enumerate(each)) for each in branch.choices]
            top = sorted(found[tail].items(), key=itemgetter(1), reverse=True)[:TOP_LOGITS]
            readings.append(Reading(top, scoring.exclusive(sums), ()))
        return readings

    async def _write(self, job: Job, index: int, first: Reading) -> None:
        branch, stops = job.branches[index], self._model.stop_tokens
        parts = self.server.dialect.write(job.trunk + branch.tokens, branch.max_tokens, job)
        text: Tokens = ()
        with self.server.speaking():
            async with self._writing.take(job), aclosing(parts):
                async for part in parts:
                    for token in (*part.tokens, min(stops)) if part.stopped else part.tokens:
                        job.sampler.adopt(token)
                        text += () if token in stops else (token,)
                        if token in stops or len(text) == branch.max_tokens:
                            return job.finish(index, first._replace(generated=text))
            raise Refused("its text broke off")

    async def _probe(self) -> None:
        """Other weights can be loaded under the same name, and with no restart."""
        while True:
            await asyncio.sleep(PROBE_EVERY_SECONDS)
            try:
                if not self.problem:
                    async with self._scoring.take(Job((), (), Priority.IDLE)):
                        await self.server.check_scores(self._model.baseline)
            except Unavailable as error:
                self._note(str(error))

    def _note(self, problem: str | None) -> None:
        if problem != self.problem and (problem or self.looked_at.is_set()):
            log.log(logging.ERROR if problem else logging.INFO, "%s", problem or f"{self.server.url} is in use again")
        self.problem = problem
        for job in list(self.jobs) if problem else ():
            job.fail(Unavailable(problem))
        metrics.ENGINE_UP.labels(self.server.url).set(not problem)


@dataclass
class Home:
    """Where a session's jobs go."""

    link: Link
    trunk: Tokens = ()
    gave_up: bool = False

    def gives_up(self, job: Job) -> bool:
        """It never does for two refreshes in a row, or a quick feed would get no answer at all."""
        if self.gave_up or not (job.overtaken and job.overtaken()):
            return False
        self.gave_up = True
        return True


class RemoteEngine(Engine):
    """The thread that it inherits runs only other models: that for notes, and a news model of our own."""

    def __init__(self, model: RemoteModel, *, serving: bool = False) -> None:
        lanes = len(model.urls) * model.baseline.lanes
        super().__init__(model, TOKENS_A_LANE * lanes, serving=serving)
        self._links = [Link(url, model) for url in model.urls]
        self._homes: dict[Hashable, Home] = {}
        self._unfinished: set[Job] = set()
        self._closing = asyncio.Event()
        self._tasks = asyncio.new_event_loop()
        self._talking = threading.Thread(target=self._talk, name="remote engine", daemon=True)
        self._talking.start()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        for job in list(self._unfinished):
            job.fail(Unavailable("the engine has stopped"))
        self._tasks.call_soon_threadsafe(self._closing.set)
        self._talking.join(STOP_SECONDS)

    def check_fits(self, trunk: Tokens, branches: Sequence[Branch]) -> None:
        if (length := len(trunk) + compiled(branches).depth) > self.model.max_context:
            raise TooLong(
                f"this needs {length} tokens of context and the engine has {self.model.max_context}: "
                "shorten the window, the hop, the question or max_tokens"
            )

    def submit_all(self, jobs: Sequence[Job]) -> None:
        if self._stopped:
            raise Unavailable("the engine has stopped")
        for job in jobs:
            assert not any((job.injection, job.export, job.after)), "callers check for a rope and a draft model"
            if job.sampler.sampling.top_logprobs is not None:
                raise InvalidInput("logprobs: needs our own engine, and cannot go with --engine")
            self._unfinished.add(job)
            task = asyncio.run_coroutine_threadsafe(self._serve(job), self._tasks)
            job.done.add_done_callback(partial(self._end, job, task))

    def forget(self, key: Hashable) -> None:
        if not self._stopped:
            self._tasks.call_soon_threadsafe(self._leave, key)

    def step(self, yielding_to: Interrupt | None = None) -> bool:
        """A caller that steps the engine itself waits here for its jobs."""
        if not self._thread.is_alive():
            for job in list(self._unfinished):
                with suppress(futures.CancelledError):
                    job.done.exception()
        return super().step(yielding_to)

    def _talk(self) -> None:
        async def until_closed() -> None:
            async with in_background(*(link.watch() for link in self._links)):
                await self._closing.wait()

        with asyncio.Runner(loop_factory=lambda: self._tasks) as runner:
            runner.run(until_closed())

    def _end(self, job: Job, task: futures.Future[None], _: object) -> None:
        """Cancelling the task closes its connections, at which a server gives the requests up."""
        self._unfinished.discard(job)
        if job.cancelled:
            task.cancel()

    async def _serve(self, job: Job) -> None:
        try:
            home = await self._home_of(job)
            await home.link.run(job, partial(home.gives_up, job))
            if job.overtaken:
                home.gave_up = False
        except (HeadstartError, Overtaken, Skipped) as error:
            job.fail(error)
        except Exception:
            log.exception("a job failed")
            job.fail(HeadstartError("a job failed; the worker's log has the details"))

    async def _home_of(self, job: Job) -> Home:
        """A session keeps to its server while that is up. A job with no pin goes to the one that has its trunk."""
        for link in self._links:
            await link.looked_at.wait()
        if job.priority == Priority.REFRESH and all(link.problem for link in self._links):
            # Its place in the worker's queue stays taken, or thousands of sessions would try again every second.
            await asyncio.sleep(LOOK_EVERY_SECONDS)
        if not (up := [link for link in self._links if not link.problem]):
            raise Unavailable(self._links[0].problem)
        if not job.pin:
            held = (each for each in self._homes.values() if each.trunk and each.link in up) if len(up) > 1 else ()
            holder = next((each.link for each in held if job.trunk[: len(each.trunk)] == each.trunk), None)
            return Home(holder or min(up, key=lambda each: len(each.jobs)))
        # A session's further trunks are kept under keys that start with it.
        key = job.pin.key[0] if isinstance(job.pin.key, tuple) else job.pin.key
        if not (home := self._homes.get(key)) or home.link.problem:
            self._leave(key)
            self._homes[key] = home = Home(min(up, key=lambda each: each.sessions))
            home.link.sessions += 1
        home.trunk = job.trunk if key is job.pin.key else home.trunk
        return home

    def _leave(self, key: Hashable) -> None:
        if home := self._homes.pop(key, None):
            home.link.sessions -= 1
