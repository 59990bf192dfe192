"""The worker: every mutation and every fall-through of the sessions that it owns."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from pydantic import BaseModel

from headstart.infra import metrics
from headstart.infra.background import in_background, repeat
from headstart.infra.store.base import Receipt
from headstart.infra.subscriptions import Subscriptions
from headstart.schemas.answers import Answer
from headstart.schemas.base import digest
from headstart.schemas.chat import ChatCall, ChatResult
from headstart.schemas.errors import KeyReused, NotFound, TimedOut, Unavailable, UnreadableState
from headstart.schemas.mutations import Feed, GiveFeedback, Mutation, OnDelta, OnText, PutProfile, PutStanding
from headstart.schemas.queries import Query, StandingQuery
from headstart.schemas.records import Headline
from headstart.schemas.sessions import Outcome
from headstart.sessions.prompt.layout import SAMPLE_BARS
from headstart.sessions.state import mutations, window
from headstart.worker import fall_through, feedback
from headstart.worker.bar_timer import BarTimer
from headstart.worker.chat.chats import Chats
from headstart.worker.ownership.leases import Leases
from headstart.worker.ownership.peers import LEASE_SECONDS
from headstart.worker.precompute.headline_judge import questions_of
from headstart.worker.precompute.usage_tracker import UsageTracker
from headstart.worker.services import Services
from headstart.worker.session import MAX_UNJUDGED, OwnedSession, View
from headstart.worker.trust import TrustFinder

log = logging.getLogger(__name__)

UPKEEP_SECONDS = 1


class _Once(NamedTuple):
    """The digests of an idempotency key, and of the mutation that came under it."""

    key: str
    mutation: str


class _Remembered(BaseModel):
    mutation: str
    outcome: Outcome


class Worker:
    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store
        self._trust = TrustFinder(services)
        self.leases = Leases(services, self._trust)
        self._chats = Chats(services)
        self._usage = UsageTracker(self.leases, services)
        self._bar_timer = BarTimer(self.leases.sessions, Subscriptions(self._store), self)
        self._warned_of: set[tuple[str, StandingQuery]] = set()
        self._warned_uncalibrated: set[str] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with in_background(repeat("renewing leases", self.leases.renew_leases, LEASE_SECONDS / 4)):
                await self._trust.load_lessons()
                # Before anything is served, which clears what an earlier run at this address left ready.
                with suppress(UnreadableState):
                    await self.leases.balance()
                async with in_background(
                    repeat("adopting sessions", self.leases.balance, UPKEEP_SECONDS),
                    repeat("looking for calibrations and lessons", self._take_changes_of_trust, UPKEEP_SECONDS),
                    repeat("listening to gateways", self._usage.listen, UPKEEP_SECONDS),
                    repeat("closing quiet bars", self._bar_timer.tick, UPKEEP_SECONDS / 4),
                    repeat("reporting usage", self._usage.report, UPKEEP_SECONDS),
                    repeat("ending silent chats", self._chats.conversations.expire, UPKEEP_SECONDS),
                ):
                    yield
        finally:
            await self.leases.close()

    async def mutate(self, session_id: str, mutation: Mutation, key: str | None = None) -> Outcome:
        if isinstance(mutation, GiveFeedback):
            session = await self._current(session_id)
            await feedback.take(session, mutation, self._services)
            return Outcome(version=session.newest_version)
        once = None if key is None else _Once(digest(key), digest(mutation.model_dump_json()))
        async with self.leases.lock(session_id):
            try:
                session = await self.leases.own(session_id, create=isinstance(mutation, PutProfile | Feed))
            except NotFound:
                # The retry of a delete finds its session gone.
                if earlier := await self._recall(session_id, once):
                    return earlier
                raise
            try:
                await self._check_generation(session, mutation)
                return await self._recall(session_id, once) or await self._apply(session, mutation, once)
            finally:
                await self._let_go_if_absent(session)

    async def query(self, session_id: str, query: Query, on_text: OnText | None = None) -> Answer:
        try:
            async with asyncio.timeout(query.timeout_ms / 1000):
                session = await self._current(session_id)
                return await fall_through.answer(session, query, self._services, on_text)
        except TimeoutError:
            raise TimedOut.after(query.timeout_ms) from None

    async def chat(self, call: ChatCall, on_delta: OnDelta | None = None) -> ChatResult:
        view = None if call.session is None else (await self._current(call.session)).view
        return await self._chats.reply(call, view, on_delta)

    async def _check_generation(self, session: OwnedSession, mutation: Mutation) -> None:
        """A poll from before a loss would move the session's offsets past the records that have to be read again."""
        if session.lease.epoch <= self._store.generation:
            await self.leases.release(session)
            raise session.lease.lost()
        if isinstance(mutation, Feed) and mutation.generation != self._store.generation:
            raise Unavailable("the store has started a new generation")

    async def _apply(self, session: OwnedSession, mutation: Mutation, once: _Once | None) -> Outcome:
        before = session.view
        headlines: list[Headline] = []
        state, outcome = mutations.apply(before.state, mutation, headlines.append)
        same_profile = state.profile == before.state.profile or not state.exists
        after = View(state, before.interpreter if same_profile else await self._trust.interpreter(state.profile))
        if isinstance(mutation, PutProfile | PutStanding):
            self._check_fits(after)
        if isinstance(mutation, PutStanding):
            outcome.uncovered = after.interpreter.why_uncovered(state, mutation.query)
        receipt = (
            Receipt(once.key, _Remembered(mutation=once.mutation, outcome=outcome).model_dump_json()) if once else None
        )
        if receipt or state != before.state:
            await self._commit(session, after, receipt)
        if headlines and questions_of(after):
            self._queue_for_judging(session, headlines)
        for name, count in outcome.tally.items():
            metrics.RECORDS.labels(name).inc(count)
        return outcome

    async def _commit(self, session: OwnedSession, after: View, receipt: Receipt | None = None) -> None:
        """Stores and invalidates in one step. Only then do queries and the pre-positioner see the new version."""
        before = session.view
        keep_latest = after.interpreter is before.interpreter and mutations.keeps_questions(before.state, after.state)
        try:
            await self._store.commit(session.lease, after.state, keep_latest=keep_latest, receipt=receipt)
        except BaseException:
            # The commit may or may not have landed, and only the store knows.
            self.leases.drop(session)
            raise
        session.advance(after)

    def _queue_for_judging(self, session: OwnedSession, headlines: list[Headline]) -> None:
        """Nothing is awaited between a commit and this, so the judge that the commit woke finds them."""
        if (dropped := len(session.unjudged) + len(headlines) - MAX_UNJUDGED) > 0:
            metrics.UNJUDGED.inc(dropped)
            log.warning(
                "session %r is %d headlines behind: the oldest go unjudged", session.lease.session, MAX_UNJUDGED
            )
        session.unjudged.extend(headlines)

    async def _recall(self, session_id: str, once: _Once | None) -> Outcome | None:
        if once is None or (stored := await self._store.receipt(session_id, once.key)) is None:
            return None
        remembered = _Remembered.model_validate_json(stored)
        if remembered.mutation != once.mutation:
            raise KeyReused()
        return remembered.outcome

    async def _let_go_if_absent(self, session: OwnedSession) -> None:
        if not session.ended and not session.view.state.exists:
            await self.leases.release(session, NotFound.session(session.lease.session))

    async def _current(self, session_id: str) -> OwnedSession:
        """Checks the lease, because a worker that was paused may have missed another's commits."""
        session = self.leases.sessions.get(session_id)
        if session is None or not session.view.state.exists:
            async with self.leases.lock(session_id):
                session = await self.leases.own(session_id)
                await self._let_go_if_absent(session)
        elif await self._store.lease(session_id) != session.lease:
            self.leases.drop(session)
        return session

    def _check_fits(self, view: View) -> None:
        """Refuses a window or a standing query that could not be computed once the window is full."""
        layout = view.interpreter.layout
        trunk = layout.trunk(SAMPLE_BARS[:1] * window.longest(layout.profile))
        about_window = (query for query in view.state.standing.values() if query.about == "window")
        self._services.engine.check_fits(trunk, [layout.trend, *map(layout.question, about_window)])
        for query in questions_of(view).values():
            self._services.engine.check_fits((), [layout.headline.untaught("1 " * 100, view.state.id, query)])

    async def _take_changes_of_trust(self) -> None:
        """A new calibration or lesson, or a withdrawn certificate, is a mutation like any other: it invalidates."""
        await self._trust.load_lessons()
        views = {session: session.view for session in self.leases.sessions.values() if session.view.state.exists}
        keys = {view.interpreter.key for view in views.values()}
        found = await self._trust.find(keys)
        metrics.SHUT_GATES.set(sum(key in trust.withdrawn for key, trust in found.items()))
        for session, view in views.items():
            if found[view.interpreter.key] == view.interpreter.trust:
                self._warn_if_uncalibrated(view)
                self._warn_of_guesses(view)
                continue
            async with self.leases.lock(view.state.id):
                if not session.ended:
                    state = session.view.state
                    interpreter = await self._trust.interpreter(state.profile)
                    await self._commit(session, View(mutations.next_version(state), interpreter))

    def _warn_if_uncalibrated(self, view: View) -> None:
        """Warns once for each prompt, however many sessions share it."""
        if (
            not (view.interpreter.calibration or view.interpreter.trend_is_taught)
            and view.interpreter.key not in self._warned_uncalibrated
        ):
            self._warned_uncalibrated.add(view.interpreter.key)
            log.warning(
                "no calibration fits this model and the profile of session %r, so its gate reads raw logits, "
                "and on a small model will hardly ever fire: run `headstart calibrate` with the same profile",
                view.state.id,
            )

    def _warn_of_guesses(self, view: View) -> None:
        """A subscription registers questions with no reply to say that nothing covers them."""
        for defaults in view.state.templates.values():
            for name, query in defaults.standing.items():
                if (view.interpreter.key, query) not in self._warned_of:
                    self._warned_of.add((view.interpreter.key, query))
                    if reason := view.interpreter.why_uncovered(view.state, query):
                        log.warning("the answers to standing query %r are unverified. %s", name, reason)
