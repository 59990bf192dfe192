"""Closes a quiet symbol's last bar, which no later trade will.

While no trade comes, event time is taken to run on from the last one at the speed of the clock. That suits a
live feed and a replay alike. But a symbol also looks quiet when its trades are waiting in Kafka, so the bar
closes only once the consumer has read all that the partition held when the bar fell due.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from headstart.infra import clock
from headstart.infra.subscriptions import Subscriptions
from headstart.schemas.mutations import CloseBars, Owner
from headstart.schemas.sessions import Trading
from headstart.worker.session import OwnedSession

# For trades that are still on their way.
GRACE_SECONDS = 2


@dataclass
class _Quiet:
    trading: Trading
    since: float
    marks: set[str | None]


class BarTimer:
    def __init__(self, sessions: Mapping[str, OwnedSession], subscriptions: Subscriptions, owner: Owner) -> None:
        self._sessions, self._subscriptions, self._owner = sessions, subscriptions, owner
        self._quiet: dict[OwnedSession, _Quiet] = {}

    async def tick(self) -> None:
        self._note_quiet()
        due = [(session, quiet) for session, quiet in self._quiet.items() if _is_due(session, quiet)]
        marks = await self._subscriptions.zero_lag_marks() if due else {}
        for session, quiet in due:
            if _caught_up(quiet, marks) and not session.ended and session.view.state.trading == quiet.trading:
                await self._owner.mutate(session.lease.session, CloseBars(until=quiet.trading.open_bars[-1].end))

    def _note_quiet(self) -> None:
        before, self._quiet = self._quiet, {}
        for session in self._sessions.values():
            if (trading := session.view.state.trading) and trading.open_bars:
                unchanged = session in before and before[session].trading == trading
                self._quiet[session] = before[session] if unchanged else _Quiet(trading, clock.now(), set())


def _is_due(session: OwnedSession, quiet: _Quiet) -> bool:
    last = quiet.trading.open_bars[-1]
    wait = (last.end - last.last_at).total_seconds() + session.view.state.profile.lateness_s + GRACE_SECONDS
    return clock.now() - quiet.since >= wait


def _caught_up(quiet: _Quiet, marks: Mapping[str, Mapping[str, str]]) -> bool:
    """The first new mark may rest on a look at the log from before the bar fell due. The second cannot."""
    subscription, _, partition = (quiet.trading.source or "").rpartition("/")
    if subscription not in marks:
        return True  # fed over HTTP, or by a subscription that has ended
    quiet.marks.add(marks[subscription].get(partition))
    return len(quiet.marks) > 2
