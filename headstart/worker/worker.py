"""The worker: every mutation and every fall-through of the sessions that it owns."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from pydantic import BaseModel

from headstart.alerts.channels import Channels
from headstart.alerts.service import Alerting
from headstart.chat.service.chats import Chats
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.process import metrics
from headstart.infra.store.base import Receipt
from headstart.infra.store.journal import Retention
from headstart.infra.store.snapshot import Snapshot
from headstart.infra.tasks.background import in_background, in_time, on_thread_if, repeat
from headstart.lessons.service import feedback
from headstart.lessons.service.trust import TrustPoller
from headstart.lessons.service.trust_finder import TrustFinder
from headstart.lessons.service.tutors import Tutors
from headstart.notes.service.recall import Recaller, SharedByNotes
from headstart.schemas.answers import Answer
from headstart.schemas.base import digest, restored
from headstart.schemas.chat import ChatCall
from headstart.schemas.chat_results import ChatResult
from headstart.schemas.errors import KeyReused, NotFound, Unavailable
from headstart.schemas.mutations import (
    CheckDefaults,
    DeleteSession,
    Feed,
    GiveFeedback,
    Mutation,
    OnDelta,
    OnText,
    PutProfile,
    ReloadAlerts,
    ReloadQuestions,
    Restore,
    SendSample,
    digest_of,
)
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Query
from headstart.schemas.questions import Consultation, Queue
from headstart.schemas.sessions import Outcome
from headstart.sessions.core import Readings
from headstart.sessions.state import mutations
from headstart.sessions.state.calendars import calendar
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.worker import fall_through
from headstart.worker.bar_timer import BarTimer
from headstart.worker.driver import RECORDS_ON_THE_LOOP, Driver
from headstart.worker.fit import check_fits, count_in
from headstart.worker.leases import Leases
from headstart.worker.peers import LEASE_SECONDS
from headstart.worker.precompute.usage_tracker import SESSIONS_A_TURN, UsageTracker
from headstart.worker.services import Services
from headstart.worker.session import OwnedSession

log = logging.getLogger(__name__)


UPKEEP_SECONDS = 1
# A burst of commits is followed up in one round.
GATHER_SECONDS = 0.005


class _Keyed(NamedTuple):
    """The digests of an idempotency key, and of the mutation that came under it."""

    key: str
    mutation: str

    def receipt(self, outcome: Outcome) -> Receipt:
        return Receipt(self.key, _Remembered(mutation=self.mutation, outcome=outcome).model_dump_json())


class _Remembered(BaseModel):
    mutation: str
    outcome: Outcome


class Worker:
    def __init__(self, services: Services, for_notes: SharedByNotes) -> None:
        self._services = services
        self._store = services.store
        self._trust = TrustFinder(services.engine.model, services.store, services.settings.data_dir, services.news)
        settings = services.settings
        self._store.retention = Retention(settings.history_days * 86_400, settings.history_rows)
        channels = Channels(self._store.bus, services.open_topic, settings.allow_webhook, settings.allow_notify)
        self._alerting = Alerting(
            self._store, channels, services.peers.me.address, services.symbol_of, self._wake_sessions
        )
        self._driver = Driver(services, self._trust, self._alerting)
        self.leases = Leases(services, self._driver, self._alerting)
        self._driver.others.owned = self.leases.sessions.get
        self._notes = Recaller(services, for_notes)
        self._chats = Chats(services, self._notes, self._trust.draft_judge)
        self._usage = UsageTracker(self.leases, services)
        self._bar_timer = BarTimer(self.leases.follow(), Subscriptions(self._store), self)
        self._trust_poller = TrustPoller(self._trust, self.leases, self._driver)
        self._tutors = Tutors(services, self._trust, self.leases, self._alerting.book, self._trust_poller.poll)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with (
                self._alerting.outbox.running(),
                in_background(repeat("renewing leases", self.leases.renew_leases, LEASE_SECONDS / 4)),
            ):
                await self._trust.start()
                await self._alerting.book.reload()
                # Before anything is served, which clears what an earlier run at this address left ready.
                await self.leases.balance()
                async with in_background(
                    repeat("adopting sessions", self.leases.balance, UPKEEP_SECONDS),
                    repeat("looking for calibrations and lessons", self._trust_poller.poll, UPKEEP_SECONDS),
                    repeat("keeping label queues up", self._tutors.keep_up, UPKEEP_SECONDS),
                    repeat("looking for alerts", self._alerting.book.poll, UPKEEP_SECONDS),
                    repeat("looking for alerts that cannot fire", self._check_alerts, 2 * UPKEEP_SECONDS),
                    repeat("listening to gateways", self._usage.listen, UPKEEP_SECONDS),
                    repeat("closing quiet bars", self._bar_timer.tick, UPKEEP_SECONDS / 4),
                    repeat("looking for overdue data", self._fire_overdue, UPKEEP_SECONDS),
                    repeat("following other sessions", self._driver.others.keep_up, GATHER_SECONDS),
                    repeat("reporting usage", self._usage.report, UPKEEP_SECONDS),
                    repeat("ending silent chats", self._chats.conversations.expire, UPKEEP_SECONDS),
                    repeat("looking for notes", self._notes.catch_up, UPKEEP_SECONDS),
                    repeat("encoding notes", self._notes.encode_ahead, UPKEEP_SECONDS),
                ):
                    yield
        finally:
            self._tutors.close()
            await self.leases.close()
            await self._services.watchers.close()
            await self._notes.close()

    async def mutate(self, session_id: str, mutation: Mutation, key: str | None = None) -> Outcome:
        """Commits a change. The messages that are matched first come the same way, and change no session."""
        match mutation:
            case GiveFeedback():
                session = await self._current(session_id)
                await feedback.take(session, mutation, self._services)
                return Outcome(version=session.newest.version)
            case SendSample():
                reasons = await self._alerting.health.send_sample(mutation.name, mutation.channel)
                return Outcome(version=0, reasons=reasons)
            case ReloadAlerts():
                await self._alerting.reload()
            case ReloadQuestions():
                await self._trust_poller.poll()
                self._tutors.look_again()
                await self._tutors.gather()
            case CheckDefaults(defaults=defaults):
                profile = defaults.profile or Profile()
                if profile.calendar:
                    await asyncio.to_thread(calendar, profile.calendar)
                blank = Checkpoint(id=session_id, profile=profile, standing=defaults.standing)
                await check_fits(blank, self._services.engine)
            case _:
                return await self._commit_once(session_id, mutation, key)
        return Outcome(version=0)

    async def _commit_once(self, session_id: str, mutation: Mutation, key: str | None) -> Outcome:
        """Takes the session on if need be, and commits unless that was done before under this idempotency key."""
        keyed = None
        if key is not None:
            large = mutations.size(mutation) > RECORDS_ON_THE_LOOP
            keyed = _Keyed(digest(key), await on_thread_if(large, partial(digest_of, mutation)))
        create = isinstance(mutation, PutProfile | Feed | Restore)
        async with self.leases.lock(session_id):
            try:
                session = await self.leases.own(session_id, create=create, replace=partial(_may_replace, mutation))
            except NotFound:
                # The retry of a delete finds its session gone.
                if earlier := await self._earlier_outcome(session_id, keyed):
                    return earlier
                raise
            try:
                await self._check_generation(session, mutation)
                earlier = None if session.damaged else await self._earlier_outcome(session_id, keyed)
                return earlier or await self._commit(session, mutation, keyed)
            finally:
                await self._let_go_if_absent(session)

    async def query(self, session_id: str, query: Query, on_text: OnText | None = None) -> Answer:
        async def answer() -> Answer:
            session = await self._current(session_id)
            return await fall_through.answer(session, query, self._services, self._driver, self._notes, on_text)

        return await in_time(answer(), query.timeout_ms)

    async def chat(self, call: ChatCall, on_delta: OnDelta | None = None) -> ChatResult:
        view = None if call.session is None else (await self._current(call.session)).view
        if view:
            await view.tokenize()
        return await self._chats.reply(call, view, on_delta)

    async def consult(self, call: Consultation) -> Queue:
        return await self._tutors.consult(call)

    async def _check_generation(self, session: OwnedSession, mutation: Mutation) -> None:
        """Refuses a poll from before the store lost writes. It would move the offsets past the lost records."""
        if session.lease.epoch <= self._store.generation:
            await self.leases.release(session)
            raise session.lease.lost()
        if isinstance(mutation, Feed | Restore) and mutation.generation != self._store.generation:
            raise Unavailable("the store has started a new generation")

    async def _commit(self, session: OwnedSession, mutation: Mutation, keyed: _Keyed | None) -> Outcome:
        outcome = await self._driver.commit(session, mutation, keyed.receipt if keyed else None)
        size = 0 if outcome.needs_broadcasts else mutations.size(mutation)
        metrics.RECORDS_READ.inc(size)
        for name, count in outcome.tally.items():
            if count and size:
                metrics.RECORDS.labels(name).inc(count)
        if session not in (room := self._services.engine.room):
            count_in(room, session)
        outcome.warning = room.shortage
        return outcome

    async def _check_alerts(self) -> None:
        if self._alerting.book.entries:
            await self._alerting.health.report([each.state for each in self.leases.sessions.values() if not each.ended])
        if self._services.peers.leads(ReloadAlerts.ANY_SESSION):
            await self._alerting.health.conclude()

    async def _fire_overdue(self) -> None:
        sessions = self.leases.sessions
        for state in self._alerting.overdue(each.state for each in sessions.values() if not each.ended):
            checkpoint = state.checkpoint
            if (session := sessions.get(checkpoint.id)) and not session.ended and session.newest is checkpoint:
                await self._driver.answer(session, Readings(checkpoint, state.answers, overdue=checkpoint.due))

    async def _wake_sessions(self) -> None:
        """Has each session look at what it owes, since a new alert may wait for answers that nobody wanted."""
        for count, session in enumerate(list(self.leases.sessions.values()), 1):
            session.owes_refresh.send()
            if not count % SESSIONS_A_TURN:
                await asyncio.sleep(0)

    async def _earlier_outcome(self, session_id: str, keyed: _Keyed | None) -> Outcome | None:
        if keyed is None or (stored := await self._store.receipt(session_id, keyed.key)) is None:
            return None
        remembered = restored(_Remembered, stored, "what was stored under this Idempotency-Key")
        if remembered.mutation != keyed.mutation:
            raise KeyReused()
        return remembered.outcome

    async def _let_go_if_absent(self, session: OwnedSession) -> None:
        if not session.ended and not session.view.state.exists:
            await self.leases.release(session, NotFound.session(session.lease.session))

    async def _current(self, session_id: str) -> OwnedSession:
        """Gives a session once its lease is checked, since a worker that was paused may have missed commits."""
        session = self.leases.sessions.get(session_id)
        if session is None or not session.view.state.exists:
            async with self.leases.lock(session_id):
                session = await self.leases.own(session_id)
                await self._let_go_if_absent(session)
        elif await self._store.lease(session_id) != session.lease:
            self.leases.drop(session)
        return session


def _may_replace(mutation: Mutation, damaged: Snapshot) -> bool:
    """Says whether a mutation may discard a damaged checkpoint. Only a delete discards one of a newer format."""
    return isinstance(mutation, DeleteSession) or (isinstance(mutation, PutProfile) and not damaged.too_new)
