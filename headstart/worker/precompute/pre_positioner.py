"""Keeps one session's answers ready: the paper's Algorithm 1, run after every commit."""

import asyncio
import logging
from dataclasses import replace
from enum import Enum, auto

from headstart.engine.jobs import Job, Overtaken, Priority, Skipped
from headstart.infra.process import metrics
from headstart.infra.store.snapshot import FAILURE_FIELD
from headstart.infra.tasks import clock
from headstart.infra.tasks.background import abandon, on_thread_if, repeat
from headstart.schemas.errors import HeadstartError, Overloaded, TooLong, Unavailable
from headstart.schemas.queries import Question
from headstart.sessions.core import Answers, Readings
from headstart.sessions.plan import Pass
from headstart.sessions.prompt.branches import Branch, Reading, Tokens, shared_length
from headstart.sessions.state import window
from headstart.sessions.write_set import WriteSet
from headstart.worker.driver import Driver
from headstart.worker.fit import count_in
from headstart.worker.precompute.idle_work import IdleWork
from headstart.worker.precompute.refresh_queue import Slot
from headstart.worker.precompute.story_judge import CHARACTERS_ON_THE_LOOP, StoryJudge
from headstart.worker.services import Services
from headstart.worker.session import OwnedSession, View

log = logging.getLogger(__name__)

RETRY_SECONDS = 1


class Owed(Enum):
    """What the model owes to a session's newest version."""

    NOTHING = auto()
    """All is published or is being written, or nobody has wanted it for `pause_after_s`, or it does not fit."""
    REFRESH = auto()
    """A pass for the header and every standing query, or for free text that waited for an earlier version's."""
    TREND = auto()
    """The gate did not fire, and the trend is watched, taught or read by an expression. It falls through."""


class PrePositioner:
    """One session's task. Free text takes a pass a token, so it is finished aside and holds up no new header."""

    def __init__(self, session: OwnedSession, services: Services, driver: Driver) -> None:
        self._session = session
        self._services = services
        self._driver = driver
        self._idle_work = IdleWork(session, services)
        self._writing: asyncio.Task[object] | None = None
        self._trunk: Tokens = ()
        self._tokens: int | None = None
        """How many the last refresh had."""
        self._skipped_version = 0
        self._too_long_version = 0
        self._left_out: dict[str, TooLong] = {}
        self._failure: tuple[int, str] | None = None
        self._shut: str | None = None

    async def run(self) -> None:
        name = self._session.lease.session
        judge = StoryJudge(self._session, self._services, self._driver)
        judging = asyncio.create_task(repeat(f"judging the stories of {name!r}", judge.keep_up, RETRY_SECONDS))
        count_in(self._services.engine.room, self._session)
        try:
            await repeat(f"pre-positioning {name!r}", self._keep_up, RETRY_SECONDS)
        finally:
            abandon(judging)
            if self._writing:
                self._writing.cancel()
            self._idle_work.close()
            self._services.engine.forget(self._session)
            self._services.engine.room.expect(self._session, 0)

    async def _keep_up(self) -> None:
        """Does what is owed to the newest version, so a feed that outruns the model builds up no backlog."""
        session = self._session
        if session.newest.exists:
            await self._driver.answer(session, Readings(session.newest, session.state.answers))
        while True:
            view = session.view
            try:
                if self._writing and self._writing.done():
                    finished = self._writing
                    self._writing = None
                    finished.result()
                match self._owed():
                    case Owed.REFRESH:
                        await self._refresh()
                    case Owed.TREND:
                        await self._fall_through(view, session.state.answers)
                    case Owed.NOTHING:
                        await session.owes_refresh.next().wait()
            except Overtaken:
                metrics.PRE_POSITIONS.labels("overtaken").inc()
            except Skipped:
                return await self._note_skip(view)
            except TooLong as error:
                await self._note_too_long(view, error)
            except Exception as error:
                # The store's or the engine's being away is not about this session.
                if not isinstance(error, Unavailable) and not session.ended:
                    await self._note_failure(view, HeadstartError("a pass failed: the worker's log says why"))
                raise

    def _owed(self) -> Owed:
        view = self._session.view
        answers = self._session.state.answers
        demand = self._session.demand
        speculation = view.state.profile.speculation
        if speculation.pause_after_s and self._watched(view):
            demand.wanted(clock.now())
        if (
            not view.state.exists
            or view.state.version == self._too_long_version
            or demand.paused(speculation, clock.now())
        ):
            return Owed.NOTHING
        if not answers.refreshed or not (answers.written or self._writing):
            return Owed.REFRESH
        return Owed.TREND if self._owes_trend(view, answers) else Owed.NOTHING

    def _watched(self, view: View) -> bool:
        return self._services.watchers.watching(view.state) or bool(self._driver.awaited(self._session))

    def _owes_trend(self, view: View, answers: Answers) -> bool:
        if not answers.gate or None in answers.results:
            return False
        wanted = view.interpreter.trend_is_taught or self._services.watchers.watching(view.state)
        return wanted or view.plan.formulas.reads_trend or None in self._driver.awaited(self._session)

    async def _refresh(self) -> None:
        session, services = self._session, self._services
        if not session.state.answers.refreshed:
            self._idle_work.outdate()
        wanted = session.demand.asked_lately(clock.now()) or self._watched(session.view)
        async with services.refresh_queue.take(
            wanted=wanted, tenant=services.store.tenant, tokens=self._tokens
        ) as slot:
            if self._owed() is Owed.REFRESH:
                await self.pre_position(session.view, session.state.answers, slot)

    async def pre_position(self, view: View, earlier: Answers, slot: Slot) -> None:
        """Reads the header and every standing query on the new records, in one job, and publishes the answers.

        While the window shows stories, the trend's branches have a job of their own, on the bars alone.
        """
        await view.tokenize()
        whole = await self._fitting(view)
        has_text = whole.choices < len(whole.branches)
        new = not earlier.refreshed
        owed = whole.cut(choices=new, text=not self._writing)
        trunk = view.trunk
        pin = self._session.pin(view)
        read = dict[str | None, Reading]()
        if view.has_two_trunks:
            of_trend, others = owed.split(view.plan.on_bars_alone)
            if others.branches:
                first = Job(view.trend_trunk, of_trend.branches, Priority.REFRESH, pin)
                read = dict(
                    zip(of_trend.names, await self._services.read(first) if of_trend.names else (), strict=True)
                )
                owed = others
                pin = pin and replace(pin, key=self._session.with_stories)
            else:
                trunk = view.trend_trunk
        job = Job(trunk, owed.branches, Priority.REFRESH, pin)
        job.overtaken = lambda: self._session.newest.version > view.state.version
        self._tokens = len(job.trunk) - shared_length(job.trunk, self._trunk) + owed.cells
        self._trunk = job.trunk
        slot.weigh(self._tokens)
        try:
            readings = await self._services.refresh(job, owed.choices)
            slot.weigh(0)
            await self._note_failure(view, next(iter(self._left_out.values()), None))
            read.update(zip(owed.names, readings, strict=False))
            answers = await self._publish(
                view, Readings(view.state, earlier, read, refreshed=True, written=not has_text)
            )
        except BaseException:
            job.cancel()
            raise
        if owed.choices < len(owed.branches):
            self._writing = asyncio.create_task(self._finish_text(view, answers, owed, job))
            self._writing.add_done_callback(lambda _: job.cancel())
            self._writing.add_done_callback(lambda _: self._session.owes_refresh.send())
        if new:
            self._session.published = view.state.version
            if self._owes_trend(view, answers):
                answers = await self._fall_through(view, answers)
            self._idle_work.start(view, answers.gate, has_trend=bool(answers.gate) and None in answers.results)

    async def _publish(self, view: View, readings: Readings) -> Answers:
        session, version = self._session, view.state.version
        if first := bool(readings.window) and not readings.earlier.refreshed:
            session.demand.pre_positioned(version)
        answers, outcome = await self._driver.answer(session, readings)
        if first:
            metrics.PRE_POSITIONS.labels(outcome.name.lower()).inc()
        if None in readings.window and (gate := answers.gate):
            metrics.GATES.labels(str(gate.fired).lower()).inc()
            if gate.shut and gate.shut != self._shut:
                log.warning("the gate of session %r is shut: %s", gate.session, gate.shut)
            self._shut = gate.shut
        if outcome and (readings.window or readings.trend) and self._services.watchers.listening(view.state):
            session.consume(version)
        return answers

    async def _finish_text(self, view: View, earlier: Answers, owed: Pass, job: Job) -> None:
        texts = zip(owed.names[owed.choices :], job.readings[owed.choices :], strict=True)
        read = {name: await asyncio.wrap_future(reading) for name, reading in texts}
        await self._publish(view, Readings(view.state, earlier, read, written=True))

    async def _fall_through(self, view: View, earlier: Answers) -> Answers:
        branch = view.interpreter.branch(view.state, Question())
        (reading,) = await self._services.read(
            Job(view.trend_trunk, [branch], Priority.REFRESH, self._session.pin(view))
        )
        return await self._publish(view, Readings(view.state, earlier, trend=reading))

    async def _fitting(self, view: View) -> Pass:
        """Gives the branches that fit the context and the pool. One that does not is left out, and spoils no other."""
        plan = view.plan
        state = view.state
        check_fits = self._services.engine.check_fits
        long = not plan.tokenized and plan.characters > CHARACTERS_ON_THE_LOOP
        whole = await on_thread_if(long, plan.whole_pass)
        left_out = self._left_out
        self._left_out = {}
        if has_trend := len(state.bars) >= window.MIN_TREND_BARS:
            try:
                check_fits(view.trunk, whole.branches)
                return whole
            except TooLong:
                check_fits(view.trunk, whole.branches[:1])
        branches = dict(zip(whole.names, whole.branches, strict=True))
        fitting: dict[str | None, Branch] = {None: branches[None]} if has_trend else {}
        for name, query in plan.on_window.items():
            try:
                if view.interpreter.can_answer(state, query):
                    check_fits(view.trunk, [*fitting.values(), branches[name]])
                    fitting[name] = branches[name]
            except TooLong as error:
                if name not in left_out:
                    log.warning("standing query %r of session %r is left out: %s", name, state.id, error)
                self._left_out[name] = TooLong(f"standing query {name!r} is left out: {error}")
        return Pass.of(fitting)

    async def _note_failure(self, view: View, error: HeadstartError | None) -> None:
        """Stores why the session's answers, or some of them, cannot be computed. None takes that back."""
        failure = (view.state.version, error.reply().error.model_dump_json()) if error else None
        if failure != self._failure:
            writes = WriteSet(view.state.version, answers=[(failure[1] if failure else "", (FAILURE_FIELD,))])
            await self._services.store.publish(self._session.lease, writes)
            self._failure = failure

    async def _note_too_long(self, view: View, error: TooLong) -> None:
        """Gives a version up. If it was a later one that failed, that gets a turn of its own."""
        if not self._too_long_version:
            log.warning("session %r cannot be computed: %s", view.state.id, error)
        await self._note_failure(view, TooLong(f"the session cannot be computed: {error}"))
        self._too_long_version = view.state.version

    async def _note_skip(self, view: View) -> None:
        shortage = self._services.engine.room.shortage
        if not (self._skipped_version or shortage):
            log.warning("cells are short, so session %r is not pre-positioned: raise --pool-mb", view.state.id)
        if view.state.version != self._skipped_version:
            metrics.PRE_POSITIONS.labels("skipped").inc()
        self._skipped_version = view.state.version
        reason = f"KV cells are short, so it is not pre-positioned: {shortage or 'raise --pool-mb'}"
        await self._note_failure(view, Overloaded(reason))
