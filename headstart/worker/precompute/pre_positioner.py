"""Keeps one session's answers ready: the paper's Algorithm 1, run after every commit."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import Future
from enum import Enum, auto
from functools import partial

from headstart.engine.jobs import Job, Priority, Skipped
from headstart.infra.process import metrics
from headstart.infra.tasks import clock
from headstart.infra.tasks.background import abandon, repeat
from headstart.schemas.errors import HeadstartError, Overloaded, TooLong, Unavailable
from headstart.schemas.queries import Question
from headstart.sessions.expressions.standing import plan_of, window_questions
from headstart.sessions.prompt.branches import Branch, Reading, Tokens, shared_length
from headstart.sessions.state import window
from headstart.worker.precompute.headline_judge import HeadlineJudge
from headstart.worker.precompute.idle_work import IdleWork
from headstart.worker.precompute.publisher import Publisher
from headstart.worker.precompute.refresh_queue import Slot
from headstart.worker.services import Services
from headstart.worker.session import Change, OwnedSession, View

log = logging.getLogger(__name__)

RETRY_SECONDS = 1

# A branch goes by its standing query's name, and the header by None.
Unread = Mapping[str | None, Future[Reading]]


class State(Enum):
    """Where a session's newest version stands. The first that applies is its state, and a commit starts again."""

    PAUSED = auto()
    """The session doesn't exist, or nobody has wanted it for `pause_after_s`."""
    TOO_LONG = auto()
    """Its prompt does not fit the model or the pool. The session says so, and waits for a commit."""
    UNANSWERED = auto()
    """Nothing is published for the version. Next is a refresh of the header and every standing query."""
    TEXT_DUE = auto()
    """Its free text had to wait for an earlier version's. Next is a refresh of that text alone."""
    TREND_DUE = auto()
    """The gate did not fire, and the trend is watched, taught or read by an expression. Next is its fall-through."""
    UP_TO_DATE = auto()
    """All is published, or is being written."""


class PrePositioner:
    """Free text takes a pass for each token. It is finished on the side, so that it holds up no later header."""

    def __init__(self, session: OwnedSession, services: Services, publisher: Publisher) -> None:
        self._session = session
        self._services = services
        self._publisher = publisher
        self._idle_work = IdleWork(session, services)
        self._judge = HeadlineJudge(session, services, publisher)
        self._writing: asyncio.Task[None] | None = None
        # The newest version with all its text, the one that lacks a trend, and the last one that was skipped.
        self._completed = self._lacks_trend = self._skipped = 0
        self._trunk: Tokens = ()
        self._unfit = 0
        """The last version that was too long."""
        self._left_out: dict[str, TooLong] = {}

    async def run(self) -> None:
        name = self._session.lease.session
        judging = asyncio.create_task(repeat(f"judging the headlines of {name!r}", self._judge.keep_up, RETRY_SECONDS))
        try:
            await repeat(f"pre-positioning {name!r}", self._keep_up, RETRY_SECONDS)
        finally:
            abandon(judging)
            if self._writing:
                self._writing.cancel()
            self._idle_work.close()
            self._services.engine.forget(self._session)

    async def _keep_up(self) -> None:
        """Always takes the newest version, so a feed that outruns the model builds up no backlog."""
        await self._publisher.catch_up()
        while True:
            view = self._session.view
            try:
                if self._writing and self._writing.done():
                    finished, self._writing = self._writing, None
                    finished.result()
                match self._state(view):
                    case State.UNANSWERED | State.TEXT_DUE:
                        await self._refresh()
                    case State.TREND_DUE:
                        await self._fall_through(view)
                    case State.PAUSED | State.TOO_LONG | State.UP_TO_DATE:
                        await self._session.next(Change.COMMIT | Change.DEMAND | Change.TEXT_FINISHED).wait()
            except Skipped:
                return await self._note_skip(view)
            except TooLong as error:
                await self._note_too_long(view, error)
            except Exception as error:
                # The store's or the engine's being away is not about this session.
                if not isinstance(error, Unavailable) and not self._session.ended:
                    await self._publisher.failure(view, HeadstartError("a pass failed: the worker's log says why"))
                raise

    def _state(self, view: View) -> State:
        checkpoint, demand = view.state, self._session.demand
        if self._watched(view):
            demand.wanted(clock.now())
        if not checkpoint.exists or demand.paused(checkpoint.profile.speculation, clock.now()):
            return State.PAUSED
        if checkpoint.version == self._unfit:
            return State.TOO_LONG
        if checkpoint.version != self._session.published:
            return State.UNANSWERED
        if checkpoint.version != self._completed and not self._writing:
            return State.TEXT_DUE
        return State.TREND_DUE if self._owes_trend(view) else State.UP_TO_DATE

    def _watched(self, view: View) -> bool:
        return self._services.watchers.watching(view.state) or bool(self._session.recorder.awaited(view.state))

    def _owes_trend(self, view: View) -> bool:
        wanted = view.interpreter.trend_is_taught or self._services.watchers.watching(view.state)
        if view.state.version != self._lacks_trend:
            return False
        return wanted or plan_of(view.state).reads_trend or None in self._session.recorder.awaited(view.state)

    async def _refresh(self) -> None:
        session = self._session
        if session.view.state.version != session.published:
            self._idle_work.outdate()
        wanted = self._watched(session.view) or session.demand.asked_lately(clock.now())
        async with self._services.refresh_queue.take(wanted=wanted, tenant=self._services.store.tenant) as slot:
            if self._state(view := session.view) in (State.UNANSWERED, State.TEXT_DUE):
                await self.pre_position(view, slot)

    async def pre_position(self, view: View, slot: Slot) -> None:
        """One job holds the new records, the summary, the header and every standing query."""
        await view.tokenize()
        version, branches = view.state.version, await view.with_questions(partial(self._branches, view))
        new = version != self._session.published
        quick = {name: branch for name, branch in branches.items() if not branch.max_tokens and new}
        texts = {name: branch for name, branch in branches.items() if branch.max_tokens}
        starting = {} if self._writing else texts
        job = Job(view.trunk, [*quick.values(), *starting.values()], Priority.REFRESH, self._session.pin(view))
        slot.weigh(len(job.trunk) - shared_length(job.trunk, self._trunk) + job.branch_cells)
        self._trunk = job.trunk
        judging = await self._judge.start(view, view.headline) if new else {}
        if job.branches:
            self._services.submit(job)
        unread = dict(zip(quick | starting, job.readings, strict=True))
        try:
            readings = await _read({name: unread.pop(name) for name in quick})
            judged = await self._judge.answers(view, view.headline, judging)
            slot.weigh(0)
            await self._publisher.failure(view, next(iter(self._left_out.values()), None))
            ready = await self._publisher.readings(view, readings, judged, complete=not texts)
        except BaseException:
            job.cancel()
            raise
        if starting:
            self._writing = asyncio.create_task(self._finish_texts(view, unread))
            self._writing.add_done_callback(lambda _: job.cancel())
            self._writing.add_done_callback(lambda _: self._session.notify(Change.TEXT_FINISHED))
        elif not texts:
            self._completed = version
        if new:
            self._session.published = version
            self._lacks_trend = version if ready and not ready.fired else 0
            if self._owes_trend(view):
                await self._fall_through(view)
            self._idle_work.start(view, ready, has_trend=bool(ready) and not self._lacks_trend)

    async def _finish_texts(self, view: View, unread: Unread) -> None:
        await self._publisher.readings(view, await _read(unread), {}, complete=True)
        self._completed = view.state.version

    def _branches(self, view: View) -> dict[str | None, Branch]:
        """A standing query that has outgrown the context or the pool is left out, and spoils no other answer."""
        state, interpreter = view.state, view.interpreter
        branches: dict[str | None, Branch] = {}
        left_out, self._left_out = self._left_out, {}
        if len(state.bars) >= window.MIN_TREND_BARS:
            branches[None] = interpreter.layout.header
        for name, query in window_questions(state).items():
            if interpreter.can_answer(state, query):
                branch = interpreter.branch(state, query)
                try:
                    self._services.engine.check_fits(view.trunk, [*branches.values(), branch])
                    branches[name] = branch
                except TooLong as error:
                    if name not in left_out:
                        log.warning("standing query %r of session %r is left out: %s", name, state.id, error)
                    self._left_out[name] = TooLong(f"standing query {name!r} is left out: {error}")
        return branches

    async def _fall_through(self, view: View) -> None:
        answer = await self._services.compute(view, Question(), Priority.REFRESH, self._session.pin(view))
        await self._publisher.trend(view, answer)
        self._lacks_trend = 0

    async def _note_too_long(self, view: View, error: TooLong) -> None:
        """A later version than `view` may be the one that failed. It then gets a turn of its own."""
        if not self._unfit:
            log.warning("session %r cannot be computed: %s", view.state.id, error)
        await self._publisher.failure(view, TooLong(f"the session cannot be computed: {error}"))
        self._unfit = view.state.version

    async def _note_skip(self, view: View) -> None:
        if not self._skipped:
            log.warning("cells are short, so session %r is not pre-positioned: raise --pool-mb", view.state.id)
        if view.state.version != self._skipped:
            metrics.PRE_POSITIONS.labels("skipped").inc()
        self._skipped = view.state.version
        await self._publisher.failure(
            view, Overloaded("KV cells are short, so it is not pre-positioned: raise --pool-mb")
        )


async def _read(unread: Unread) -> dict[str | None, Reading]:
    """They mostly end in one pass, and in order. Waiting for the last one first spares a wake-up for each."""
    for reading in reversed([*unread.values()]):
        if not reading.done() or reading.cancelled():
            await asyncio.wrap_future(reading)
    return {name: reading.result() for name, reading in unread.items()}
