"""Keeps one session's answers ready: the paper's Algorithm 1, run after every commit."""

import asyncio
import logging
import time
from collections.abc import Mapping
from concurrent.futures import Future

from headstart.engine.jobs import Job, Priority, Skipped
from headstart.infra import metrics
from headstart.infra.repeating import repeat
from headstart.infra.store.base import Publication
from headstart.schemas.answers import Answer, PrePosition
from headstart.schemas.events import AnswerEvent, GateShut, SessionEvent
from headstart.schemas.queries import Query, Question
from headstart.sessions import serving, window
from headstart.sessions.branches import Branch, Reading
from headstart.sessions.following import Follower
from headstart.worker.idle_work import IdleWork
from headstart.worker.services import Services
from headstart.worker.session import OwnedSession, View

log = logging.getLogger(__name__)

RETRY_SECONDS = 1


class PrePositioner:
    def __init__(self, session: OwnedSession, services: Services) -> None:
        self._session, self._services = session, services
        self._idle_work = IdleWork(session, services)
        self._follower = Follower()
        self._published = self._skipped = self._counted = 0  # versions; a session that exists is past 0
        self._ready: PrePosition | None = None
        self._has_trend = False
        self._shut: str | None = None

    async def run(self) -> None:
        try:
            await repeat(f"pre-positioning {self._session.lease.session!r}", self._keep_up, RETRY_SECONDS)
        finally:
            self._idle_work.close()
            self._services.engine.forget(self._session.lease)

    async def _keep_up(self) -> None:
        """Always takes the newest version, so a feed that outruns the model builds up no backlog."""
        while True:
            view = self._session.view
            try:
                if view.state.exists and view.state.version != self._published and not self._paused(view):
                    self._idle_work.outdate()
                    await self.pre_position(view)
                    await self._fall_through_if_watched(view)
                    self._published = view.state.version
                    self._idle_work.start(view, self._ready, has_trend=self._has_trend)
                elif not await self._fall_through_if_watched(view):
                    await self._session.news.wait()
            except Skipped:
                return self._note_skip(view)

    async def pre_position(self, view: View) -> None:
        """One job holds the new records, the summary, the header and every standing query."""
        state, interpreter = view.state, view.interpreter
        self._ready, self._has_trend = None, False
        branches: dict[str | None, Branch] = {}
        if len(state.bars) >= window.MIN_TREND_BARS:
            branches[None] = interpreter.layout.header
        for name, query in state.standing.items():
            if interpreter.can_answer(state, query):
                branches[name] = interpreter.branch(state, query)
        # In the order in which they will finish: free text takes more passes, and must not hold up the rest.
        names = sorted(branches, key=lambda name: branches[name].max_tokens)
        job = Job(view.trunk, [branches[name] for name in names], Priority.REFRESH, self._session.keep(view))
        self._services.engine.submit(job)
        try:
            await self._publish_as_read(view, dict(zip(names, job.readings, strict=True)))
        finally:
            job.cancel()

    async def _publish_as_read(self, view: View, unread: dict[str | None, Future[Reading]]) -> None:
        """Takes the standing queries' readings by name, and the header's under None."""
        while True:
            if unread:
                await asyncio.wrap_future(next(iter(unread.values())))
            stored: dict[str, str] = {}
            answers: dict[str | None, Answer] = {}
            for name in [name for name, reading in unread.items() if reading.done()]:
                reading = unread.pop(name).result()
                if name is not None:
                    query = view.state.standing[name]
                    answers[name] = view.interpreter.answer(view.state, query, reading, "standing")
                    stored |= dict.fromkeys(serving.standing_fields(query), answers[name].model_dump_json())
                    continue
                self._ready = view.interpreter.pre_position(view.state, reading)
                stored[serving.HEADER_FIELD] = self._ready.model_dump_json()
                if fast := serving.fast_answer(Query(), self._ready):
                    answers[None], self._has_trend = fast, True
            outcome = await self._publish(view, stored, answers, complete=not unread)
            if not unread:
                metrics.PRE_POSITIONS.labels(outcome.name.lower()).inc()
                return

    async def _fall_through_if_watched(self, view: View) -> bool:
        """A watcher asks nothing, so where the gate stayed shut its trend has to be computed for it."""
        owed = self._ready and self._ready.version == view.state.version and not self._has_trend
        if not owed or not self._services.audience.watching(view.state):
            return False
        answer = await self._services.compute(view, Question(), Priority.REFRESH, self._session.keep(view))
        await self._publish(view, {serving.TREND_FIELD: answer.model_dump_json()}, {None: answer}, complete=False)
        self._has_trend = True
        return True

    async def _publish(
        self, view: View, stored: Mapping[str, str], answers: Mapping[str | None, Answer], *, complete: bool
    ) -> Publication:
        session, state, audience = self._session, view.state, self._services.audience
        if stored and self._counted != state.version:
            self._counted = state.version
            session.demand.pre_positioned(state.version)
        outcome = await self._services.store.publish(session.lease, state.version, stored, complete=complete)
        session.announce()
        if outcome is not Publication.REFUSED:
            await audience.tell(state, self._events(view, answers))
            if answers and audience.listening(state):
                session.consume(state.version)
        return outcome

    def _events(self, view: View, answers: Mapping[str | None, Answer]) -> list[SessionEvent]:
        events: list[SessionEvent] = []
        if self._ready and self._ready.shut != self._shut:
            self._shut = self._ready.shut
            if self._shut:
                log.warning("the gate of session %r is shut: %s", view.state.id, self._shut)
                events.append(GateShut(session=view.state.id, version=view.state.version, message=self._shut))
        latest = {"latest_version": self._session.view.state.version}
        events += [AnswerEvent(name=name, **dict(answer) | latest) for name, answer in answers.items()]
        return [seen for event in events if (seen := self._follower.see(event))]

    def _paused(self, view: View) -> bool:
        demand, now = self._session.demand, time.monotonic()
        if self._services.audience.watching(view.state):
            demand.wanted(now)
        return demand.paused(view.state.profile.speculation, now)

    def _note_skip(self, view: View) -> None:
        if not self._skipped:
            log.warning("cells are short, so session %r is not pre-positioned: raise --pool-mb", view.state.id)
        if view.state.version != self._skipped:
            metrics.PRE_POSITIONS.labels("skipped").inc()
        self._skipped = view.state.version
