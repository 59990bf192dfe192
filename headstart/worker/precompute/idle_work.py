"""What a session does with the engine's idle time, once its answers are published."""

import asyncio
from collections.abc import Hashable
from contextlib import suppress
from functools import partial

from headstart.engine.jobs import Job, Pin, Priority, Skipped
from headstart.infra.tasks import clock
from headstart.lessons.service import auditor
from headstart.schemas.answers import PrePosition
from headstart.schemas.errors import HeadstartError, TooLong, Unavailable
from headstart.schemas.queries import Question
from headstart.sessions.answers.precomputed import TREND_FIELD
from headstart.sessions.prompt.branches import Tokens
from headstart.sessions.state import window
from headstart.worker.fit import count_in
from headstart.worker.services import Services
from headstart.worker.session import OwnedSession, View

# About so many sessions hold a window that is built ahead, besides those whose next bar hops.
SESSIONS_AHEAD = 4


class IdleWork:
    def __init__(self, session: OwnedSession, services: Services) -> None:
        self._session = session
        self._services = services
        self._for_one_version: list[Job | asyncio.Task[None]] = []
        self._ahead_key = session, "after the next hop"
        self._kept: set[Hashable] = set()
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
        """Cancels the work for the last version. An audit goes on, since it is about an answer that was served."""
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
        """Computes a frequent question before it is asked. If that fails, it is computed when it is."""
        with suppress(Skipped, HeadstartError):
            answer = await self._services.compute(view, question, Priority.IDLE)
            await self._services.store.remember(self._session.lease, answer.version, field, answer.model_dump_json())

    def _build_ahead(self, view: View) -> None:
        count_in(self._services.engine.room, self._session)
        self._keep(self._ahead_key, view, self._next_window(view))
        # With no standing query to compute it, the trunk that shows stories would be cold for a new question.
        if not view.has_two_trunks:
            self._keep(self._session.with_stories, view, None)
        elif len(view.state.bars) >= window.MIN_TREND_BARS and view.plan.on_window.keys() <= view.plan.on_bars_alone:
            self._keep(self._session.with_stories, view, view.trunk)
        else:
            self._kept.add(self._session.with_stories)

    def _next_window(self, view: View) -> Tokens | None:
        """Gives the window after the next hop, if it is time to compute it. Every position changes at a hop.

        A few sessions spread that work over all the bars between two hops. Many hop at different bars, which spreads it
        already, so they begin later and hold fewer cells.
        """
        lead = max(1, view.state.profile.hop * SESSIONS_AHEAD // max(1, self._services.engine.room.symbols))
        if not (bars := window.after_next_hop(view.state, within=lead)):
            return None
        trunks = view.trunks.of_bars if view.has_two_trunks else view.trunks
        sees_stories = view.interpreter.trend_sees_stories
        return trunks.records(bars, window.headlines_beside(bars, view.state) if sees_stories else ())

    def _keep(self, key: Hashable, view: View, trunk: Tokens | None) -> None:
        """Has a trunk computed and held under a key. None frees what the key held."""
        if trunk:
            self._kept.add(key)
            # A trunk that does not fit is reported when it is needed.
            with suppress(TooLong, Unavailable):
                job = Job(trunk, [], Priority.IDLE, Pin(key, view.state.version))
                self._for_one_version.append(self._services.submit(job))
        elif key in self._kept:
            self._kept.remove(key)
            self._services.engine.forget(key)
