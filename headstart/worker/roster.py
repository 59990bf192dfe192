"""The sessions that this worker owns: taking them on, keeping their leases, and letting them go."""

import asyncio
import logging
from functools import lru_cache
from pathlib import Path
from weakref import WeakValueDictionary

from headstart.engine.engine import Engine
from headstart.infra import calibrations
from headstart.infra.repeating import stop
from headstart.infra.store.base import Store
from headstart.schemas.errors import HeadstartError, NotFound, NotOwner
from headstart.schemas.profile import Profile
from headstart.sessions.interpreter import Interpreter, calibration_key
from headstart.sessions.prompt import Layout
from headstart.worker.pre_positioning import PrePositioner
from headstart.worker.session import OwnedSession, View

log = logging.getLogger(__name__)

LEASE_SECONDS = 10


class Roster:
    def __init__(self, address: str, engine: Engine, store: Store, data_dir: Path) -> None:
        self._address, self._engine, self._store, self._data_dir = address, engine, store, data_dir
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
        self._pre_positioners[session] = asyncio.create_task(
            PrePositioner(session, self._engine, self._store).run()
        )
        return session

    async def interpreter(self, profile: Profile) -> Interpreter:
        model = self._engine.model
        layout = Layout(model.tokenizer, profile)
        key = calibration_key(model.fingerprint, layout)
        calibration = (await calibrations.find([key], self._data_dir, self._store)).get(key)
        if calibration is None:
            _warn_uncalibrated(key, profile.window, profile.hop)
        return Interpreter(model.fingerprint, layout, calibration)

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
        await asyncio.gather(
            *(self._store.release(session.lease) for session in sessions), return_exceptions=True
        )


@lru_cache(256)  # once for each prompt, however many sessions share it
def _warn_uncalibrated(key: str, window: int, hop: int) -> None:
    log.warning(
        "no calibration fits this model and profile (window %d, hop %d, key %s), so the gate reads raw logits "
        "and on a small model will hardly ever fire: run `headstart calibrate`",
        window,
        hop,
        key,
    )
