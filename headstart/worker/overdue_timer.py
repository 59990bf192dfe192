"""Fires the alerts on overdue data, which no commit can: they are about the bar that has not come."""

from datetime import datetime

from headstart.alerts.service import Alerting
from headstart.infra.tasks import clock
from headstart.schemas.answers import is_overdue
from headstart.sessions.core import Readings
from headstart.worker.driver import Driver
from headstart.worker.ownership.leases import Leases
from headstart.worker.session import OwnedSession

# A session that is catching up, after a restart or in a replay, is behind the clock and yet not quiet.
QUIET_SECONDS = 30


class OverdueTimer:
    def __init__(self, leases: Leases, alerting: Alerting, driver: Driver) -> None:
        self._leases = leases
        self._alerting = alerting
        self._driver = driver
        self._since: dict[tuple[OwnedSession, datetime | None], float] = {}

    async def tick(self) -> None:
        wanted = any(entry.rule.on_overdue for entry in self._alerting.book.entries.values())
        sessions = (each for each in self._leases.sessions.values() if wanted and is_overdue(each.newest.due))
        self._since = {(key := (each, each.newest.due)): self._since.get(key, clock.now()) for each in sessions}
        for (session, due), since in self._since.items():
            if clock.now() >= since + QUIET_SECONDS and not session.ended:
                state = session.state
                if self._alerting.watching(state.checkpoint, state.plan).at_overdue(state.checkpoint).firings:
                    await self._driver.answer(session, Readings(state.checkpoint, state.answers, overdue=due))
