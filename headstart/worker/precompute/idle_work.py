"""What a session does with the engine's idle time, once its answers are published."""

import asyncio
from contextlib import suppress
from functools import partial

from headstart.engine.jobs import Job, Pin, Priority, Skipped
from headstart.infra.tasks import clock
from headstart.lessons.service import auditor
from headstart.schemas.answers import PrePosition
from headstart.schemas.errors import HeadstartError, TooLong, Unavailable
from headstart.schemas.queries import Question
from headstart.sessions.answers.precomputed import TREND_FIELD
from headstart.sessions.state import window
from headstart.worker.services import Services
from headstart.worker.session import OwnedSession, View


class IdleWork:
    def __init__(self, session: OwnedSession, services: Services) -> None:
        self._session, self._services = session, services
        self._for_one_version: list[Job | asyncio.Task[None]] = []
        self._ahead_key = session, "after the next hop"
        self._had_two_trunks = False
        self._audit: asyncio.Task[None] | None = None
        self._last_audited = session.view.state.records

    def start(self, view: View, ready: PrePosition | None, *, has_trend: bool) -> None:
        state = view.state
        if ready and auditor.due(view, ready, self._last_audited) and (not self._audit or self._audit.done()):
            self._last_audited = state.records
            self._audit = asyncio.create_task(auditor.audit(self._services, view, ready))
        if state.version != self._session.view.state.version:
            return
        for field, question in self._session.demand.promoted(state.profile.speculation, clock.now()).items():
            if not (field == TREND_FIELD and has_trend):
                self._for_one_version.append(asyncio.create_task(self._answer_ahead(view, field, question)))
        self._services.refresh_queue.when_idle(self, partial(self._build_ahead, view))

    def outdate(self) -> None:
        """An audit goes on: it is about the answer that was served, whatever came after."""
        self._services.refresh_queue.when_idle(self, None)
        while self._for_one_version:
            self._for_one_version.pop().cancel()

    def close(self) -> None:
        self.outdate()
        if self._audit:
            self._audit.cancel()
        self._services.engine.forget(self._ahead_key)
        self._services.engine.forget(self._session.with_stories)

    async def _answer_ahead(self, view: View, field: str, question: Question) -> None:
        """A promoted question that cannot be computed now is computed when it is asked."""
        with suppress(Skipped, HeadstartError):
            answer = await self._services.compute(view, question, Priority.IDLE)
            await self._services.store.remember(self._session.lease, answer.version, field, answer.model_dump_json())

    def _build_ahead(self, view: View) -> None:
        self._build_next_window(view)
        self._keep_stories_ready(view)

    def _keep_stories_ready(self, view: View) -> None:
        """With no standing query to compute it, the trunk that shows stories would be cold for a new question."""
        two = view.has_two_trunks
        if (
            two
            and len(view.state.bars) >= window.MIN_TREND_BARS
            and view.plan.on_window.keys() <= view.plan.on_bars_alone
        ):
            job = Job(view.trunk, [], Priority.IDLE, Pin(self._session.with_stories, view.state.version))
            with suppress(TooLong, Unavailable):
                self._for_one_version.append(self._services.submit(job))
        if self._had_two_trunks and not two:
            self._services.engine.forget(self._session.with_stories)
        self._had_two_trunks = two

    def _build_next_window(self, view: View) -> None:
        """Every position changes at a hop. Computing that window ahead keeps the hop from being a spike."""
        if bars := window.after_next_hop(view.state):
            sees_stories = view.interpreter.trend_sees_stories
            trunks = view.trunks.of_bars if view.has_two_trunks else view.trunks
            job = Job(
                trunks.records(bars, window.headlines_beside(bars, view.state) if sees_stories else ()),
                [],
                Priority.IDLE,
                Pin(self._ahead_key, view.state.version),
            )
            # A window that does not fit is reported when it comes.
            with suppress(TooLong, Unavailable):
                self._for_one_version.append(self._services.submit(job))
