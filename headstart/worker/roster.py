"""The sessions that this worker owns: taking them on, keeping their leases, and letting them go."""

import asyncio
from weakref import WeakValueDictionary

from headstart.infra import calibrations
from headstart.infra.repeating import stop
from headstart.schemas.errors import HeadstartError, NotFound, NotOwner
from headstart.schemas.profile import Profile
from headstart.sessions.interpreter import Interpreter
from headstart.sessions.prompt import Layout
from headstart.worker.pre_positioning import PrePositioner
from headstart.worker.services import Services
from headstart.worker.session import OwnedSession, View

LEASE_SECONDS = 10


class Roster:
    def __init__(self, address: str, services: Services) -> None:
        self._address, self._services, self._store = address, services, services.store
        self.sessions: dict[str, OwnedSession] = {}
        self._pre_positioners: dict[OwnedSession, asyncio.Task[None]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def lock(self, session_id: str) -> asyncio.Lock:
        """Held while a session is taken on or changed."""
        return self._locks.setdefault(session_id, asyncio.Lock())

    async def own(self, session_id: str, *, create: bool = False) -> OwnedSession:
        """Call it under the session's lock. The checkpoint may be that of a session that doesn't exist."""
        if session := self.sessions.get(session_id):
            return session
        # A mistyped id must leave nothing behind in the store.
        if not create and not (await self._store.snapshot(session_id)).checkpoint.exists:
            raise NotFound.session(session_id)
        lease = await self._store.acquire(session_id, self._address, LEASE_SECONDS)
        if lease is None:
            raise NotOwner(f"another worker owns session {session_id!r}")
        state = (await self._store.snapshot(session_id)).checkpoint
        session = OwnedSession(lease, View(state, await self.interpreter(state.profile)))
        self.sessions[session_id] = session
        self._pre_positioners[session] = asyncio.create_task(PrePositioner(session, self._services).run())
        return session

    async def interpreter(self, profile: Profile) -> Interpreter:
        model = self._services.engine.model
        layout = Layout(model.tokenizer, profile)
        key = layout.calibration_key(model.fingerprint)
        return Interpreter(key, layout, (await calibrations.find([key], self._services.data_dir, self._store))[key])

    def drop(self, session: OwnedSession, reason: HeadstartError | None = None) -> None:
        """Forgets what we know of the session. Its next use reads it from the store again."""
        if not session.ended:
            del self.sessions[session.lease.session]
            self._pre_positioners.pop(session).cancel()
            session.end(reason or session.lease.lost())

    async def renew_leases(self) -> None:
        async def renew(session: OwnedSession) -> None:
            if not await self._store.renew(session.lease, LEASE_SECONDS):
                self.drop(session)

        await asyncio.gather(*map(renew, list(self.sessions.values())))

    async def adopt_orphans(self) -> None:
        """After a restart, or another worker's death, answers become ready again without being asked for."""
        failure = None
        for session_id in await self._store.sessions():
            if session_id in self.sessions:
                continue
            try:
                async with self.lock(session_id):
                    if (lease := await self._store.lease(session_id)) is None or lease.owner == self._address:
                        await self.own(session_id)
            except (NotOwner, NotFound):
                continue
            except HeadstartError as error:
                failure = error  # one damaged session must not keep the others out
        if failure:
            raise failure

    async def close(self) -> None:
        sessions, tasks = list(self.sessions.values()), list(self._pre_positioners.values())
        for session in sessions:
            self.drop(session)
        await stop(*tasks)
        # A lease that cannot be released runs out by itself.
        await asyncio.gather(*(self._store.release(session.lease) for session in sessions), return_exceptions=True)
