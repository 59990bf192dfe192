"""The driver: it takes a session through the core's two functions, and stores what each gives in one step.

Every change goes the same way, one at a time for each session:
1. the core computes the next state and its write set;
2. the store takes the write set, if the lease still holds;
3. the session takes the state, which wakes the work that is now owed to the model;
4. the events and the firings leave.

If the store fails, only it knows whether step 2 happened. The session is then dropped, and read from it again.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from math import inf
from typing import TypeVar

from headstart.alerts.service import Alerting
from headstart.infra.process import metrics
from headstart.infra.store.base import Lease, Publication, Receipt
from headstart.infra.store.journal import now_as_number, size_of
from headstart.infra.store.snapshot import Snapshot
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
RECORDS_ON_THE_LOOP, WORK_ON_THE_LOOP = 500, 1_000_000
PARTS_ON_THE_LOOP = 200

T = TypeVar("T")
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
        session = OwnedSession(lease, await _computed(resume, checkpoint.profile.calendar is not None))
        session.damaged = stored.damaged
        session.came_with_history = number > 0
        if stored.left_out:
            log.error(
                "parts of session %r are damaged, and are left out: %s", lease.session, ", ".join(stored.left_out)
            )
        changed = stored.left_out or checkpoint.version != stored.version or not parts.is_current(stored.parts)
        if changed and stored.parts and not stored.damaged:
            writes = WriteSet(checkpoint.version, checkpoint.exists, keep_latest=False)
            await self._store.commit(lease, await _made_whole(writes, session.state))
        return session

    async def commit(self, session: OwnedSession, mutation: Mutation, receipt_of: ReceiptOf | None = None) -> Outcome:
        """Returns once the change is durable."""
        if isinstance(mutation, PutProfile):
            await self._trust.look()
        async with session.lock:
            before = self._to_go_on_from(session, mutation)
            if names := self._others_read(before):
                await self.others.before_step(before.checkpoint, names, eager=bool(before.checkpoint.behind))
            horizon = Horizon.from_now(self._services.settings.max_future_seconds) if type(mutation) is Append else None
            step = partial(core.commit, before, mutation, self._context(horizon))
            state, writes, _, outcome, *_ = await _computed(step, self._is_heavy(before, mutation))
            assert outcome
            if isinstance(mutation, PutProfile | PutStanding):
                await check_fits(state.checkpoint, self._services.engine)
            if isinstance(mutation, PutStanding):
                _describe(mutation, state, outcome)
            # A profile is written with all the rest, which mends a session that was damaged in the store meanwhile.
            if isinstance(mutation, PutProfile) or (writes.parts and not before.checkpoint.exists):
                await _made_whole(writes, state)
            if receipt_of or writes.parts:
                receipt = receipt_of(outcome) if receipt_of else None
                async with _dropped_if_in_doubt(session):
                    if not await self._store.commit(session.lease, writes, receipt):
                        await self._store.commit(session.lease, await _made_whole(writes, state), receipt)
                await self._go_on(session, state, writes, committed=True)
            return outcome

    async def answer(self, session: OwnedSession, readings: Readings) -> tuple[Answers, Publication]:
        """Publishes what follows from the model's readings. Gives all the answers to their version so far."""
        async with session.lock:
            before = session.state
            if names := self._others_read(before):
                await self.others.before_step(before.checkpoint, names, eager=False)
            step = partial(core.answered, before, readings, self._context(None))
            state, writes, answers, *_ = await _computed(step, self._is_heavy(before, None, readings.others))
            outcome = Publication.REFUSED if state is before else Publication.READY
            if not writes.is_empty:
                async with _dropped_if_in_doubt(session):
                    if (outcome := await self._store.publish(session.lease, writes)) is Publication.REFUSED:
                        raise session.lease.lost()
            await self._go_on(session, state, writes, committed=False)
            return answers, outcome

    def awaited(self, session: OwnedSession) -> frozenset[str | None]:
        """Names the answers about the window that alerts wait for. The trend is None."""
        return self._alerting.watching(session.state.checkpoint, session.state.plan).awaited

    async def _go_on(self, session: OwnedSession, state: State, writes: WriteSet, *, committed: bool) -> None:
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
        names = state.plan.formulas.reads.others
        return (
            names | self._alerting.watching(state.checkpoint, state.plan).reads.others
            if self._alerting.book.others
            else names
        )

    def _to_go_on_from(self, session: OwnedSession, mutation: Mutation) -> State:
        state = session.state
        if not session.damaged:
            return state
        log.warning("discarding the damaged checkpoint of session %r", session.lease.session)
        return state._replace(checkpoint=state.checkpoint.changed(exists=isinstance(mutation, DeleteSession)))

    def _context(self, horizon: Horizon | None) -> Context:
        alerting, registered = self._alerting, self._trust.registered_for
        return Context(
            self._plan_of,
            alerting.watching,
            now_as_number(),
            horizon,
            registered,
            self.others.copies,
            alerting.book.others,
        )

    def _plan_of(self, checkpoint: Checkpoint) -> Plan:
        return self._plans.of(checkpoint, self._trust.interpreter(checkpoint.profile))

    def _is_heavy(self, state: State, mutation: Mutation | None, corrected: float | None = None) -> bool:
        """A late record has the moments after it judged again, and any record may be late."""
        checkpoint, size = state.checkpoint, mutations.size(mutation) if mutation else 0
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
        return state.plan.formulas.work + count * (work + 20) > WORK_ON_THE_LOOP


def _loads_calendar(checkpoint: Checkpoint, mutation: Mutation | None) -> bool:
    new = mutation.defaults.profile if isinstance(mutation, Feed) else getattr(mutation, "profile", None)
    return not all(calendars.is_loaded(profile.calendar) for profile in (checkpoint.profile, new) if profile)


def _looks_back(checkpoint: Checkpoint, mutation: Mutation) -> bool:
    if not isinstance(mutation, Append | Feed) or not (as_of := checkpoint.as_of):
        return True
    batches = [mutation] if isinstance(mutation, Append) else mutation.deliveries
    return any(record.time < as_of for batch in batches for record in batch.records)


def _describe(mutation: PutStanding, state: State, outcome: Outcome) -> None:
    step = state.plan.formulas.steps.get(mutation.name)
    outcome.computed = step is not None and not step.model_inputs
    outcome.uncovered = state.plan.interpreter.why_uncovered(state.checkpoint, mutation.query)


async def _computed(step: Callable[[], T], heavy: bool) -> T:
    return await asyncio.to_thread(step) if heavy else step()


async def _made_whole(writes: WriteSet, state: State) -> WriteSet:
    """Has a write set replace all that is stored of its session."""
    checkpoint = state.checkpoint
    large = len(checkpoint.stories) + len(checkpoint.fired.moments) > PARTS_ON_THE_LOOP
    whole = await asyncio.to_thread(parts.whole, checkpoint) if large else parts.whole(checkpoint)
    writes.parts = whole | state.ledger.stored()
    writes.whole = True
    return writes


@asynccontextmanager
async def _dropped_if_in_doubt(session: OwnedSession) -> AsyncIterator[None]:
    try:
        yield
    except StoreFull:
        raise
    except BaseException:
        session.end(session.lease.lost())
        raise
