"""The sessions that this worker owns: taking them on, keeping their leases, and letting them go."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar
from weakref import WeakValueDictionary

from headstart.alerts.service import Alerting
from headstart.infra.store.base import Lease, no_room
from headstart.infra.store.snapshot import Snapshot
from headstart.infra.tasks import clock
from headstart.infra.tasks.background import stop
from headstart.schemas.errors import HeadstartError, NotFound, NotOwner, SessionDamaged, Unavailable
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.worker.driver import PARTS_ON_THE_LOOP, Driver
from headstart.worker.peers import LEASE_SECONDS
from headstart.worker.precompute.pre_positioner import PrePositioner
from headstart.worker.services import Services
from headstart.worker.session import OwnedSession

log = logging.getLogger(__name__)

T = TypeVar("T")

# Sessions that are taken on or let go together. The rest of a burst waits, and the event loop stays free.
AT_ONCE = 8
# A request reads a damaged checkpoint again at once. Unasked, the worker does so only this often.
DAMAGED_SECONDS = 60


class Activity:
    """The sessions to which something has happened. Upkeep looks only at these, so an idle session costs nothing."""

    def __init__(self) -> None:
        self.sessions: set[OwnedSession] = set()

    def take(self) -> set[OwnedSession]:
        taken = self.sessions
        self.sessions = set()
        return taken


class Leases:
    def __init__(self, services: Services, driver: Driver, alerting: Alerting) -> None:
        self._driver = driver
        self._alerting = alerting
        self._services = services
        self._store = services.store
        self._peers = services.peers
        self.sessions: dict[str, OwnedSession] = {}
        self._pre_positioners: dict[OwnedSession, asyncio.Task[None]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._taking_on = asyncio.Semaphore(AT_ONCE)
        self._activities: list[Activity] = []
        self._unbalanced = self.follow()
        self._balanced_for: object = None
        self._damaged_until: dict[str, float] = {}

    def follow(self) -> Activity:
        """Gives a record of activity from now on. It includes sessions that are taken on, and those that end."""
        self._activities.append(activity := Activity())
        return activity

    def lock(self, session_id: str) -> asyncio.Lock:
        """Gives the lock that is held while a session is taken on or changed."""
        return self._locks.setdefault(session_id, asyncio.Lock())

    async def own(
        self, session_id: str, *, create: bool = False, replace: Callable[[Snapshot], bool] = lambda _: False
    ) -> OwnedSession:
        """Gives a session, and takes it on if need be. It may not exist yet. Call this under the session's lock.

        `replace` says whether a damaged checkpoint may give way to a blank one.
        """
        if session := self.sessions.get(session_id):
            return session
        async with self._taking_on:
            lease = await self._acquire(await self._store.snapshot(session_id), create, replace)
            try:
                stored = await self._store.snapshot(session_id, whole=True)
                session = await self._driver.take_on(lease, await self._resume(lease, stored, replace), stored)
            except SessionDamaged:
                await self._store.release(lease)
                raise
        self.sessions[session_id] = session
        session.on_activity = self._note_activity
        self._pre_positioners[session] = asyncio.create_task(PrePositioner(session, self._services, self._driver).run())
        self._note_activity(session)
        return session

    def drop(self, session: OwnedSession, reason: HeadstartError | None = None) -> None:
        session.end(reason or session.lease.lost())

    async def release(self, session: OwnedSession, reason: HeadstartError | None = None) -> None:
        """Drops a session and gives its lease back. If that fails, the lease runs out by itself."""
        self.drop(session, reason)
        with suppress(Unavailable):
            await self._store.release(session.lease)

    async def renew_leases(self) -> None:
        sessions = list(self.sessions.values())
        held = await self._store.renew([session.lease for session in sessions], LEASE_SECONDS)
        lost = [session for session, still in zip(sessions, held, strict=True) if not still and not session.ended]
        if lost:
            log.warning("the leases of %d session(s) ran out, such as %r", len(lost), lost[0].lease.session)
        for start in range(0, len(lost), 32 * AT_ONCE):
            for session in lost[start : start + 32 * AT_ONCE]:
                self.drop(session)
            await asyncio.sleep(0)

    async def balance(self) -> None:
        """Lets go of the sessions whose partitions have moved, and takes on those that have no owner."""
        situation = (self._store.generation, self._peers.situation)
        in_question = self._unbalanced.take()
        if situation != self._balanced_for:
            in_question = set(self.sessions.values())
        self._balanced_for = None
        await _in_groups(self._let_go, list(filter(self._must_go, in_question)))
        self._balanced_for = situation
        elsewhere = self._peers.held_by_others(self._store.tenant)
        orphans = await self._store.orphans(self._peers.me.address, self.sessions.keys(), elsewhere)
        until = self._damaged_until = {each: self._damaged_until[each] for each in self._damaged_until.keys() & orphans}
        await _in_groups(self._adopt, [each for each in orphans if each not in until or clock.now() >= until[each]])

    async def close(self) -> None:
        tasks = list(self._pre_positioners.values())
        sessions = list(self.sessions.values())
        for session in sessions:
            self.drop(session)
        with suppress(Unavailable):
            await _in_groups(self._store.release, [session.lease for session in sessions], 8 * AT_ONCE)
        await stop(*tasks)

    def _note_activity(self, session: OwnedSession) -> None:
        for activity in self._activities:
            activity.sessions.add(session)
        if session.ended and (pre_positioner := self._pre_positioners.pop(session, None)):
            pre_positioner.cancel()
            del self.sessions[session.lease.session]
            self._alerting.let_go(session.lease, exists=session.newest.exists)

    async def _acquire(self, snapshot: Snapshot, create: bool, replace: Callable[[Snapshot], bool]) -> Lease:
        """Takes a lease, after all the checks, so that a refusal leaves nothing in the store."""
        limit = None
        if not (snapshot.damaged and replace(snapshot)) and not snapshot.checkpoint.exists:
            if not create:
                raise NotFound.session(snapshot.session)
            limit = self._services.settings.max_sessions
            if await self._store.holds_at_least(limit) and not await self._store.lease(snapshot.session):
                raise no_room(limit)
        if self._peers.standing_down:
            raise NotOwner("this worker is standing down")
        if lease := await self._store.acquire(snapshot.session, self._peers.me.address, LEASE_SECONDS, limit):
            return lease
        raise NotOwner(f"another worker owns session {snapshot.session!r}")

    async def _resume(self, lease: Lease, snapshot: Snapshot, replace: Callable[[Snapshot], bool]) -> Checkpoint:
        """Gives the state to go on from. Clients may have seen later versions than the store still has."""
        least = self._store.generation
        if len(snapshot.parts) > PARTS_ON_THE_LOOP:
            await asyncio.to_thread(lambda: snapshot.damaged)
        if snapshot.damaged and replace(snapshot):
            # If the version is lost too, the time in microseconds is above it, as after a loss of writes.
            return Checkpoint(id=lease.session, version=max(least, snapshot.version or time.time_ns() // 1000))
        state = snapshot.checkpoint
        return state.changed(version=max(least, state.version if snapshot.parts else await self._store.version_floor()))

    def _must_go(self, session: OwnedSession) -> bool:
        if session.ended:
            return False
        outdated = session.lease.epoch <= self._store.generation
        return outdated or self._peers.should_hand_over(self._store.tenant, session.view.state)

    async def _let_go(self, session: OwnedSession) -> None:
        async with self.lock(session.lease.session):
            if self._must_go(session):
                await self.release(session)
                self._log("let go of", session.lease.session)

    async def _adopt(self, session_id: str) -> None:
        """Takes on an orphan that is ours by placement, or by a lease that an earlier run left in our name."""
        if session_id in self.sessions:
            return
        try:
            state = (await self._store.snapshot(session_id)).checkpoint
            if self._peers.should_adopt(self._store.tenant, state) or await self._store.lease(session_id):
                async with self.lock(session_id):
                    await self.own(session_id)
                self._log("took on", session_id)
        except (NotOwner, NotFound):
            return
        except SessionDamaged as error:
            if session_id not in self._damaged_until:
                log.error("%s", error, extra={"tenant": self._store.tenant, "session": session_id})
            async with self.lock(session_id):
                # An earlier run's answers must not outlast it.
                lease = await self._store.lease(session_id)
                if lease and lease.owner == self._peers.me.address and session_id not in self.sessions:
                    await self._store.release(lease)
            self._damaged_until[session_id] = clock.now() + DAMAGED_SECONDS

    def _log(self, what: str, session_id: str) -> None:
        log.info("%s session %r", what, session_id, extra={"tenant": self._store.tenant, "session": session_id})


async def _in_groups(work: Callable[[T], Awaitable[None]], items: Sequence[T], size: int = AT_ONCE) -> None:
    """Works on some items at a time. A failure holds up no other, unless a whole group finds the store away."""
    failure = None
    for start in range(0, len(items), size):
        results = await asyncio.gather(*map(work, items[start : start + size]), return_exceptions=True)
        failure = next(filter(None, results), failure)
        if all(isinstance(result, Unavailable) for result in results):
            break
    if failure:
        raise failure
