"""Takes in gateways' notes of usage, and publishes each session's hit rate."""

import asyncio

from headstart.infra.process.logs import warn_once
from headstart.infra.tasks import clock
from headstart.schemas.base import parsed
from headstart.schemas.workers import Usage, UsageNote
from headstart.worker.leases import Leases
from headstart.worker.services import Services
from headstart.worker.session import OwnedSession

# Time alone can pause a session or demote a question. So each report also looks at this many idle sessions, in turn.
IDLE_A_ROUND = 100
SESSIONS_A_TURN = 256

_Report = tuple[int, int, Usage]
"""With the epoch and the version for which it was stored."""


class UsageTracker:
    def __init__(self, leases: Leases, services: Services) -> None:
        self._sessions = leases.sessions
        self._services = services
        self._active = leases.follow()
        self._reported: dict[str, _Report] = {}
        self._idle: list[str] = []

    async def listen(self) -> None:
        async for message in self._services.store.bus.usage_notes():
            if note := parsed(UsageNote, message):
                await self._take(note)
            else:
                warn_once("ignoring a message on the channel of usage notes that is none")

    async def report(self) -> None:
        self._idle = self._idle or list(self._sessions)
        turn = self._idle[:IDLE_A_ROUND]
        self._idle = self._idle[IDLE_A_ROUND:]
        sessions = self._active.take().union(filter(None, map(self._sessions.get, turn)))
        listed = list(sessions)
        try:
            for start in range(0, len(listed), SESSIONS_A_TURN):
                await self._report(listed[start : start + SESSIONS_A_TURN])
        except BaseException:
            self._active.sessions |= sessions
            raise

    async def _report(self, sessions: list[OwnedSession]) -> None:
        due = {session.lease: report for session in sessions if (report := self._due(session))}
        store = self._services.store
        await asyncio.gather(*(store.report_usage(lease, each[-1].model_dump_json()) for lease, each in due.items()))
        self._reported |= {lease.session: report for lease, report in due.items()}
        await asyncio.sleep(0)

    def _due(self, session: OwnedSession) -> _Report | None:
        """Gives a report that has changed. A commit or a new lease may have cleared the last, so they count too."""
        lease = session.lease
        if session.ended:
            if lease.session not in self._sessions:
                self._reported.pop(lease.session, None)
            return None
        state = session.view.state
        now = clock.now()
        if self._services.watchers.watching(state):
            if session.demand.paused(state.profile.speculation, now):
                session.owes_refresh.send()
            session.demand.wanted(now)
        report = lease.epoch, state.version, session.demand.usage(state.profile.speculation, now)
        return report if self._reported.get(lease.session) != report else None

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
