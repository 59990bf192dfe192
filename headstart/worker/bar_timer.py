"""Closes a quiet symbol's last bar, which no later trade will.

While no trade comes, event time is taken to run on from the last one at the speed of the clock. That suits a
live feed and a replay alike. But a symbol also looks quiet when its trades are waiting in Kafka, so the bar
closes only once the consumer has read all that the partition held when the bar fell due.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.tasks import clock
from headstart.schemas.mutations import CloseBars, Owner
from headstart.schemas.sessions import Trading
from headstart.worker.leases import Activity
from headstart.worker.session import OwnedSession

# For trades that are still on their way.
GRACE_SECONDS = 2


@dataclass
class _Quiet:
    trading: Trading
    since: float
    marks: set[str | None]
    due: float = 0


class BarTimer:
    def __init__(self, active: Activity, subscriptions: Subscriptions, owner: Owner) -> None:
        self._active = active
        self._subscriptions = subscriptions
        self._owner = owner
        self._quiet: dict[OwnedSession, _Quiet] = {}

    async def tick(self) -> None:
        for session in self._active.take():
            self._note(session)
        now = clock.now()
        due = [(session, quiet) for session, quiet in self._quiet.items() if quiet.due <= now]
        marks = await self._subscriptions.zero_lag_marks() if due else {}
        for session, quiet in due:
            if _caught_up(quiet, marks) and not session.ended and session.view.state.trading == quiet.trading:
                await self._owner.mutate(session.lease.session, CloseBars(until=quiet.trading.open_bars[-1].end))

    def _note(self, session: OwnedSession) -> None:
        quiet = self._quiet.pop(session, None)
        if not session.ended and (trading := session.view.state.trading) and trading.open_bars:
            if not quiet or quiet.trading != trading:
                quiet = _Quiet(trading, clock.now(), set())
            last = trading.open_bars[-1]
            lateness = session.view.state.profile.lateness_s
            quiet.due = quiet.since + (last.end - last.last_at).total_seconds() + lateness + GRACE_SECONDS
            self._quiet[session] = quiet


def _caught_up(quiet: _Quiet, marks: Mapping[str, Mapping[str, str]]) -> bool:
    """Says whether two new zero-lag marks have come. The first may rest on a look from before the bar was due."""
    subscription, _, partition = (quiet.trading.source or "").rpartition("/")
    if subscription not in marks:
        return True  # fed over HTTP, or by a subscription that has ended
    quiet.marks.add(marks[subscription].get(partition))
    return len(quiet.marks) > 2
