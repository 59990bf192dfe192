"""Takes in gateways' notes of usage, and publishes each session's hit rate."""

import asyncio

from headstart.infra.process.logs import warn_once
from headstart.infra.tasks import clock
from headstart.schemas.base import parsed
from headstart.schemas.usage import Usage, UsageNote
from headstart.worker.ownership.leases import Leases
from headstart.worker.services import Services
from headstart.worker.session import OwnedSession

# Time alone can pause a session or demote a question. So each report also looks at this many idle sessions, in turn.
IDLE_A_ROUND = 100
SESSIONS_A_TURN = 256


class UsageTracker:
    def __init__(self, leases: Leases, services: Services) -> None:
        self._sessions, self._services = leases.sessions, services
        self._active = leases.follow()
        self._reported: dict[str, tuple[int, int, Usage]] = {}
        self._idle: list[str] = []

    async def listen(self) -> None:
        async for message in self._services.store.bus.usage_notes():
            if note := parsed(UsageNote, message):
                await self._take(note)
            else:
                warn_once("ignoring a message on the channel of usage notes that is none")

    async def report(self) -> None:
        self._idle = self._idle or list(self._sessions)
        turn, self._idle = self._idle[:IDLE_A_ROUND], self._idle[IDLE_A_ROUND:]
        sessions = self._active.take().union(filter(None, map(self._sessions.get, turn)))
        try:
            for count, session in enumerate(sessions, 1):
                await self._report(session)
                if not count % SESSIONS_A_TURN:
                    await asyncio.sleep(0)
        except BaseException:
            self._active.sessions |= sessions
            raise

    async def _report(self, session: OwnedSession) -> None:
        """Writes only what has changed. A commit or a new lease may have cleared the last report, so they count too."""
        lease = session.lease
        if session.ended:
            if lease.session not in self._sessions:
                self._reported.pop(lease.session, None)
            return
        state, now = session.view.state, clock.now()
        if self._services.watchers.watching(state):
            if session.demand.paused(state.profile.speculation, now):
                session.owes_refresh.send()
            session.demand.wanted(now)
        report = lease.epoch, state.version, session.demand.usage(state.profile.speculation, now)
        if self._reported.get(lease.session) != report:
            await self._services.store.report_usage(lease, report[-1].model_dump_json())
            self._reported[lease.session] = report

    async def _take(self, note: UsageNote) -> None:
        for hits in note.hits:
            if session := self._sessions.get(hits.session):
                session.served(hits.version, hits.field, hits.count)
        # A listener repeats its note every few seconds, and only the first needs to wake the sessions.
        newly = self._services.watchers.take(note)
        for count, session_id in enumerate(list(self._sessions) if None in newly else newly, 1):
            if session_id and (session := self._sessions.get(session_id)):
                session.owes_refresh.send()
            if not count % SESSIONS_A_TURN:
                await asyncio.sleep(0)
