"""The sessions that this worker owns: taking them on, keeping their leases, and letting them go."""

import asyncio
import logging
from contextlib import suppress
from weakref import WeakValueDictionary

from headstart.infra import clock
from headstart.infra.background import stop
from headstart.schemas.errors import HeadstartError, LimitReached, NotFound, NotOwner, Unavailable
from headstart.worker.ownership.peers import LEASE_SECONDS
from headstart.worker.precompute.pre_positioner import PrePositioner
from headstart.worker.services import Services
from headstart.worker.session import OwnedSession, View
from headstart.worker.trust import TrustFinder

log = logging.getLogger(__name__)

FULL_SECONDS = 1


class Leases:
    def __init__(self, services: Services, trust: TrustFinder) -> None:
        self._trust = trust
        self._services, self._store, self._peers = services, services.store, services.peers
        self._full_until = 0.0
        self.sessions: dict[str, OwnedSession] = {}
        self._pre_positioners: dict[OwnedSession, asyncio.Task[None]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def lock(self, session_id: str) -> asyncio.Lock:
        """Gives the lock that is held while a session is taken on or changed."""
        return self._locks.setdefault(session_id, asyncio.Lock())

    async def own(self, session_id: str, *, create: bool = False) -> OwnedSession:
        """Call it under the session's lock. The checkpoint may be that of a session that doesn't exist."""
        if session := self.sessions.get(session_id):
            return session
        # A mistyped id must leave nothing behind in the store.
        if not (await self._store.snapshot(session_id)).checkpoint.exists:
            if not create:
                raise NotFound.session(session_id)
            await self._check_room()
        if self._peers.standing_down:
            raise NotOwner("this worker is standing down")
        lease = await self._store.acquire(session_id, self._peers.me.address, LEASE_SECONDS)
        if lease is None:
            raise NotOwner(f"another worker owns session {session_id!r}")
        state = (await self._store.snapshot(session_id)).checkpoint
        if state.version < self._store.generation:
            # Clients may have seen later versions than the store still has.
            state = state.model_copy(update={"version": self._store.generation})
            await self._store.commit(lease, state, keep_latest=False)
        session = OwnedSession(lease, View(state, await self._trust.interpreter(state.profile)))
        self.sessions[session_id] = session
        self._pre_positioners[session] = asyncio.create_task(PrePositioner(session, self._services).run())
        return session

    def drop(self, session: OwnedSession, reason: HeadstartError | None = None) -> None:
        """Forgets what we know of the session. Its next use reads it from the store again."""
        if not session.ended:
            del self.sessions[session.lease.session]
            self._pre_positioners.pop(session).cancel()
            session.end(reason or session.lease.lost())
            self._full_until = 0.0

    async def release(self, session: OwnedSession, reason: HeadstartError | None = None) -> None:
        """A lease that cannot be released runs out by itself."""
        self.drop(session, reason)
        with suppress(Unavailable):
            await self._store.release(session.lease)

    async def renew_leases(self) -> None:
        sessions = list(self.sessions.values())
        held = await self._store.renew([session.lease for session in sessions], LEASE_SECONDS)
        for session, still in zip(sessions, held, strict=True):
            if not still:
                self.drop(session)

    async def balance(self) -> None:
        """Sessions follow their partitions. And after a worker's death, answers become ready again unasked."""
        for session_id, session in list(self.sessions.items()):
            if self._must_go(session):
                async with self.lock(session_id):
                    if self._must_go(session):
                        await self.release(session)
                        self._log("let go of", session_id)
        failure = None
        for session_id in await self._store.orphans(self._peers.me.address, self.sessions.keys()):
            try:
                await self._adopt(session_id)
            except (NotOwner, NotFound):
                continue
            except HeadstartError as error:
                failure = error  # one damaged session must not keep the others out
        if failure:
            raise failure

    async def close(self) -> None:
        tasks = list(self._pre_positioners.values())
        await asyncio.gather(*map(self.release, list(self.sessions.values())))
        await stop(*tasks)

    def _must_go(self, session: OwnedSession) -> bool:
        if session.ended:
            return False
        outdated = session.lease.epoch <= self._store.generation
        return outdated or self._peers.should_hand_over(self._store.tenant, session.view.state)

    async def _adopt(self, session_id: str) -> None:
        """A lease in our own name is an earlier run's, or was dropped in doubt. Only we can take it over."""
        if session_id in self.sessions:
            return
        state = (await self._store.snapshot(session_id)).checkpoint
        if self._peers.should_adopt(self._store.tenant, state) or await self._store.lease(session_id):
            async with self.lock(session_id):
                await self.own(session_id)
            self._log("took on", session_id)

    async def _check_room(self) -> None:
        """Counting is slow once the store is full, so that is remembered for a moment."""
        limit = self._services.settings.max_sessions
        if clock.now() > self._full_until and await self._store.holds_at_least(limit):
            self._full_until = clock.now() + FULL_SECONDS
        if clock.now() <= self._full_until:
            raise LimitReached(f"there are {limit} sessions already: delete some, or raise --max-sessions")

    def _log(self, what: str, session_id: str) -> None:
        log.info("%s session %r", what, session_id, extra={"tenant": self._store.tenant, "session": session_id})
