"""Extends a merge to the partitions that other workers read: each says, through the store, how far its own have got."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from headstart.infra.kafka.subscription_tables import FrontRow, SubscriptionFronts
from headstart.infra.tasks import clock
from headstart.ingest.kafka.decoded import FIRST, LAST, SECOND, Rank
from headstart.ingest.kafka.merge import Front, Merge

# How long a worker may show no sign of life, before the others stop waiting for it.
PATIENCE_SECONDS = 30
# Partitions that alternate closely take very many turns. The pace is checked against this time to finish.
TURNS_A_CHECK = 50
FINISH_SECONDS = 3600


@dataclass
class _Seen:
    row: FrontRow
    since: float
    sessions: frozenset[str] | None = None


class OtherWorkers:
    """Lasts for one assignment of the group's partitions."""

    def __init__(self, fronts: SubscriptionFronts, assignment: int, theirs: Collection[str]) -> None:
        self._fronts = fronts
        self._assignment = assignment
        self._unread = FrontRow(assignment=assignment, rank=FIRST)
        self._seen = {source: _Seen(self._unread, clock.now()) for source in theirs}
        self._told: dict[str, FrontRow] = {}
        self._slack: Rank = 0
        """How far it may go past the others, so that a backlog always ends."""
        self._turns = 0
        self._checked = 0, 0.0

    async def tell(self, merge: Merge, *, behind: bool) -> None:
        """Call it only when all that the merge has released is committed. With no backlog it writes nothing new."""
        rows = {}
        for source, lane in merge.lanes.items() if self._seen else ():
            told = self._told.get(source)
            row = FrontRow(assignment=self._assignment)
            if behind and lane.earliest < LAST:
                row.rank = lane.earliest
                row.second = int(time.time())
                row.sessions = None if lane.sessions is None else len(lane.sessions)
                if lane.sessions is not None and row.sessions != (told and told.sessions):
                    await self._fronts.write_sessions(source, lane.sessions)
            if row != told:
                rows[source] = row
        if rows:
            await self._fronts.write(rows)
            self._told |= rows

    def note_turn(self, backlog: int) -> None:
        """Takes the messages that are left after a poll which had to mind the others, or 0 if there is no need to."""
        self._turns = self._turns + 1 if backlog else 0
        if not backlog:
            self._slack = 0
        elif self._turns % TURNS_A_CHECK == 1:
            before, since = self._checked
            if self._turns > 1 and (before - backlog) * FINISH_SECONDS <= backlog * (clock.now() - since):
                self._slack = 4 * self._slack or SECOND
            self._checked = backlog, clock.now()

    async def fronts(self, live_since: Rank) -> list[Front]:
        """Lists their partitions that are behind. One that nobody has spoken for yet may hold anything."""
        rows = await self._fronts.read() if self._seen else {}
        found = []
        for source, seen in self._seen.items():
            row = rows[source] if source in rows and rows[source].assignment == self._assignment else self._unread
            if row.sessions != seen.row.sessions:
                seen.sessions = None if row.sessions is None else await self._fronts.sessions(source)
            if row != seen.row:
                seen.row = row
                seen.since = clock.now()
            if row.rank is not None and row.rank < live_since and clock.now() - seen.since < PATIENCE_SECONDS:
                found.append(Front(row.rank + self._slack, seen.sessions))
        return found
