"""The driver: it takes a session through the core's two functions, and stores what each gives in one step.

Every change goes the same way, one at a time for each session:
1. the core computes the next state and its write set;
2. the store takes the write set, if the lease still holds;
3. the session takes the state, which wakes the work that is now owed to the model;
4. the events and the firings leave.

If the store fails, only it knows whether step 2 happened. The session is then dropped, and read from it again.
"""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from math import inf

from headstart.alerts.service import Alerting
from headstart.infra.process import metrics
from headstart.infra.store.base import Lease, Publication, Receipt
from headstart.infra.store.journal import now_as_number, size_of
from headstart.infra.store.snapshot import Snapshot
from headstart.infra.tasks.background import on_thread_if
from headstart.lessons.service.trust_finder import TrustFinder
from headstart.schemas.errors import StoreFull
from headstart.schemas.mutations import (
    Append,
    ApplySplit,
    DeleteSession,
    Feed,
    Mutation,
    PutProfile,
    PutStanding,
    Restore,
)
from headstart.schemas.sessions import Outcome
from headstart.sessions import core, judging
from headstart.sessions.core import Answers, Context, Readings, State
from headstart.sessions.plan import Plan, Plans
from headstart.sessions.state import calendars, moments, mutations, parts
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.horizon import Horizon
from headstart.sessions.write_set import WriteSet
from headstart.worker.fit import check_fits
from headstart.worker.other_sessions import OtherSessions
from headstart.worker.services import Services
from headstart.worker.session import OwnedSession

log = logging.getLogger(__name__)

# More than this takes a thread, so that the event loop goes on. Work is in values computed, and this is a few ms.
RECORDS_ON_THE_LOOP = 500
WORK_ON_THE_LOOP = 1_000_000
PARTS_ON_THE_LOOP = 200
WORK_A_RECORD = 20

ReceiptOf = Callable[[Outcome], Receipt]


class Driver:
    def __init__(self, services: Services, trust: TrustFinder, alerting: Alerting) -> None:
        self._services = services
        self._store = services.store
        self._trust = trust
        self._alerting = alerting
        self._plans = Plans()
        self.others = OtherSessions(self._store, self.answer)

    async def take_on(self, lease: Lease, checkpoint: Checkpoint, stored: Snapshot) -> OwnedSession:
        """Goes on from where the last owner stopped. A session in an earlier format is migrated here, in one step."""
        await self._trust.look()
        number = await self._alerting.take_on(lease, stored=stored.exists)
        resume = partial(core.resumed, checkpoint, self._plan_of(checkpoint), stored.parts, number)
        session = OwnedSession(lease, await on_thread_if(checkpoint.profile.calendar is not None, resume))
        session.damaged = stored.damaged
        session.came_with_history = number > 0
        if stored.left_out:
            log.error(
                "parts of session %r are damaged, and are left out: %s", lease.session, ", ".join(stored.left_out)
            )
        changed = stored.left_out or checkpoint.version != stored.version or not parts.is_current(stored.parts)
        if changed and stored.parts and not stored.damaged:
            writes = WriteSet(checkpoint.version, checkpoint.exists, keep_latest=False)
            await self._store.commit(lease, await _with_all_parts(writes, session.state))
        return session

    async def commit(self, session: OwnedSession, mutation: Mutation, receipt_of: ReceiptOf | None = None) -> Outcome:
        """Applies a mutation, and returns once the change is durable."""
        if isinstance(mutation, PutProfile):
            await self._trust.look()
        async with session.lock:
            before = self._state_before(session, mutation)
            if names := self._others_read(before):
                await self.others.before_step(before.checkpoint, names, eager=bool(before.checkpoint.behind))
            horizon = Horizon.from_now(self._services.settings.max_future_seconds) if type(mutation) is Append else None
            step = partial(core.commit, before, mutation, self._context(horizon))
            state, writes, _, outcome, *_ = await on_thread_if(self._is_heavy(before, mutation), step)
            assert outcome
            if isinstance(mutation, PutProfile | PutStanding):
                await check_fits(state.checkpoint, self._services.engine)
            if isinstance(mutation, PutStanding):
                _add_basis(mutation, state, outcome)
            # A profile is written with all the rest, which mends a session that was damaged in the store meanwhile.
            if isinstance(mutation, PutProfile) or (writes.parts and not before.checkpoint.exists):
                await _with_all_parts(writes, state)
            if receipt_of or writes.parts:
                receipt = receipt_of(outcome) if receipt_of else None
                async with _dropped_if_in_doubt(session):
                    if not await self._store.commit(session.lease, writes, receipt):
                        await self._store.commit(session.lease, await _with_all_parts(writes, state), receipt)
                await self._announce(session, state, writes, committed=True)
            return outcome

    async def answer(self, session: OwnedSession, readings: Readings) -> tuple[Answers, Publication]:
        """Publishes what follows from the model's readings. Gives all the answers to their version so far."""
        async with session.lock:
            before = session.state
            if names := self._others_read(before):
                await self.others.before_step(before.checkpoint, names, eager=False)
            step = partial(core.answered, before, readings, self._context(None))
            state, writes, answers, *_ = await on_thread_if(self._is_heavy(before, None, readings.others), step)
            outcome = Publication.REFUSED if state is before else Publication.READY
            if not writes.is_empty:
                async with _dropped_if_in_doubt(session):
                    if (outcome := await self._store.publish(session.lease, writes)) is Publication.REFUSED:
                        raise session.lease.lost()
            await self._announce(session, state, writes, committed=False)
            return answers, outcome

    def awaited(self, session: OwnedSession) -> frozenset[str | None]:
        """Names the answers about the window that alerts wait for. The trend is None."""
        return self._alerting.watching(session.state.checkpoint, session.state.plan).awaited

    async def _announce(self, session: OwnedSession, state: State, writes: WriteSet, *, committed: bool) -> None:
        """Follows up a write set that is stored: the session takes its state, and its events and firings leave."""
        for kind, rows in writes.rows.items():
            session.history_added[kind] += size_of(rows)
        session.advance(state, committed=committed)
        self.others.note(session, self._others_read(state))
        self._services.watchers.tell(state.checkpoint, writes.events)
        if writes.outbox or writes.dropped:
            metrics.ALERTS_FIRED.inc(len(writes.rows.get("alert", ())))
            await self._alerting.send(session.lease, writes)
            if session.ended:
                self._alerting.let_go(session.lease, exists=state.checkpoint.exists)

    def _others_read(self, state: State) -> frozenset[str]:
        """Names the other sessions that this one's expressions and alerts read with `of`."""
        names = state.plan.formulas.reads.others
        if self._alerting.book.others:
            return names | self._alerting.watching(state.checkpoint, state.plan).reads.others
        return names

    def _state_before(self, session: OwnedSession, mutation: Mutation) -> State:
        """Gives the state that a mutation applies to. For a damaged session, that is a blank."""
        state = session.state
        if not session.damaged:
            return state
        log.warning("discarding the damaged checkpoint of session %r", session.lease.session)
        return state._replace(checkpoint=state.checkpoint.changed(exists=isinstance(mutation, DeleteSession)))

    def _context(self, horizon: Horizon | None) -> Context:
        return Context(
            plan_of=self._plan_of,
            alerts_of=self._alerting.watching,
            now=now_as_number(),
            horizon=horizon,
            registered=self._trust.registered_for,
            others=self.others.copies,
            read_by_alerts=self._alerting.book.others,
        )

    def _plan_of(self, checkpoint: Checkpoint) -> Plan:
        return self._plans.of(checkpoint, self._trust.interpreter(checkpoint.profile))

    def _is_heavy(self, state: State, mutation: Mutation | None, corrected: float | None = None) -> bool:
        """Says whether a step needs a thread. A late record has all the moments after it judged again."""
        checkpoint = state.checkpoint
        size = mutations.size(mutation) if mutation else 0
        if (
            size > RECORDS_ON_THE_LOOP
            or isinstance(mutation, Restore | ApplySplit)
            or _loads_calendar(checkpoint, mutation)
        ):
            return True
        count = size + judging.waiting_records(checkpoint) + 1
        if work := self._alerting.watching(checkpoint, state.plan).work:
            if mutation and _looks_back(checkpoint, mutation):
                count += len(checkpoint.bars) + len(checkpoint.stories)
            elif corrected is not None or checkpoint.behind:
                since = min([inf if corrected is None else corrected, *checkpoint.behind.values()])
                count += len(checkpoint.bars) - moments.bars_before(checkpoint, (since, -1))
        return state.plan.formulas.work + count * (work + WORK_A_RECORD) > WORK_ON_THE_LOOP


def _loads_calendar(checkpoint: Checkpoint, mutation: Mutation | None) -> bool:
    new = mutation.defaults.profile if isinstance(mutation, Feed) else getattr(mutation, "profile", None)
    return not all(calendars.is_loaded(profile.calendar) for profile in (checkpoint.profile, new) if profile)


def _looks_back(checkpoint: Checkpoint, mutation: Mutation) -> bool:
    """Says whether a mutation may change moments that have passed, as a late record does."""
    if not isinstance(mutation, Append | Feed) or not (as_of := checkpoint.as_of):
        return True
    batches = [mutation] if isinstance(mutation, Append) else mutation.deliveries
    return any(record.time < as_of for batch in batches for record in batch.records)


def _add_basis(mutation: PutStanding, state: State, outcome: Outcome) -> None:
    """Says in the reply what a new standing query's answers will rest on."""
    step = state.plan.formulas.steps.get(mutation.name)
    outcome.computed = step is not None and not step.model_inputs
    outcome.uncovered = state.plan.interpreter.why_uncovered(state.checkpoint, mutation.query)


async def _with_all_parts(writes: WriteSet, state: State) -> WriteSet:
    """Has a write set replace all that is stored of its session."""
    checkpoint = state.checkpoint
    large = len(checkpoint.stories) + len(checkpoint.fired.moments) > PARTS_ON_THE_LOOP
    writes.parts = await on_thread_if(large, partial(parts.whole, checkpoint)) | state.ledger.stored()
    writes.whole = True
    return writes


@asynccontextmanager
async def _dropped_if_in_doubt(session: OwnedSession) -> AsyncIterator[None]:
    """Ends the session if a write fails, since only the store knows whether it happened."""
    try:
        yield
    except StoreFull:
        raise
    except BaseException:
        session.end(session.lease.lost())
        raise
