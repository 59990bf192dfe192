"""Takes in gateways' notes of usage, and publishes each session's hit rate."""

from headstart.infra import clock
from headstart.schemas.usage import UsageNote
from headstart.worker.ownership.leases import Leases
from headstart.worker.services import Services
from headstart.worker.session import Change, OwnedSession


class UsageTracker:
    def __init__(self, leases: Leases, services: Services) -> None:
        self._sessions, self._services = leases.sessions, services
        self._reported: dict[OwnedSession, tuple[int, str]] = {}

    async def listen(self) -> None:
        async for message in self._services.store.bus.usage_notes():
            self._take(UsageNote.model_validate_json(message))

    async def report(self) -> None:
        """Writes only what has changed. A commit may have cleared the last report, so its version counts too."""
        reports = {}
        for session in self._sessions.values():
            state = session.view.state
            if self._services.watchers.watching(state):
                session.want()
            usage = session.demand.usage(state.profile.speculation, clock.now())
            reports[session] = state.version, usage.model_dump_json()
        for session, report in reports.items():
            if self._reported.get(session) != report:
                await self._services.store.report_usage(session.lease, report[1])
        self._reported = reports

    def _take(self, note: UsageNote) -> None:
        for hits in note.hits:
            if session := self._sessions.get(hits.session):
                session.served(hits.version, hits.field, hits.count)
        if note.all_watched or note.watched:
            self._services.watchers.take(note)
        for session_id in self._sessions if note.all_watched else note.watched:
            if session := self._sessions.get(session_id):
                session.notify(Change.DEMAND)
