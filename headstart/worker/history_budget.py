"""Holds the history of a worker's sessions, of all tenants, to that worker's part of the deployment's budget.

A commit only counts what it adds. Here those counts are summed, and once they pass the budget the rows are measured
in the store, and the oldest of the largest histories are dropped.
"""

import logging
import math
from collections.abc import Collection
from dataclasses import dataclass, field

from headstart.infra.store.base import Store
from headstart.infra.store.journal import KINDS
from headstart.infra.tasks import clock
from headstart.schemas.history import Kind
from headstart.worker.leases import Activity
from headstart.worker.peers import Peers
from headstart.worker.session import OwnedSession

log = logging.getLogger(__name__)

SHARE_OF_MEMORY = 0.5
# A cut leaves this much of the budget in use, so that the next one is some time away.
AFTER_A_CUT = 0.8
FIRINGS_SHARE = 0.75
# Less would free no room worth having, so only the user's own setting goes below it.
LEAST_BYTES = 2**20
CROWDED_SECONDS = 600
# Redis counts a large reply as used memory until it is sent, and that must cost no history.
CROWDED_LOOKS = 3
# Rows of idle sessions age too.
MEASURE_ALL_SECONDS = 3600


@dataclass
class _History:
    store: Store
    sizes: dict[Kind, int] = field(default_factory=lambda: dict.fromkeys(KINDS, 0))
    """In bytes. They are too high by what commits have dropped since they were measured."""


class HistoryBudget:
    def __init__(self, budget: float, store: Store, peers: Peers) -> None:
        self._budget = budget
        self._store = store
        self._peers = peers
        self._followed: list[tuple[Store, Activity]] = []
        self._histories: dict[OwnedSession, _History] = {}
        self._total = 0
        self._unmeasured: set[OwnedSession] = set()
        self._grown: set[OwnedSession] = set()
        self._measure_all_at = clock.now() + MEASURE_ALL_SECONDS
        self._crowded_looks = 0
        self._lowered = math.inf
        self._lowered_until = -math.inf

    def follow(self, store: Store, activity: Activity) -> None:
        self._followed.append((store, activity))

    async def keep(self) -> None:
        self._take_activity()
        if clock.now() >= self._measure_all_at:
            self._measure_all_at = clock.now() + MEASURE_ALL_SECONDS
            self._unmeasured = set(self._histories)
        await self._measure(self._unmeasured)
        if self._total and self._total > (allowed := await self._allowed()):
            await self._measure(self._grown)
            await self._cut_to(allowed * AFTER_A_CUT)

    def _take_activity(self) -> None:
        for store, activity in self._followed:
            for session in activity.take():
                if session.ended:
                    self._forget(session)
                    continue
                if session not in self._histories:
                    self._histories[session] = _History(store)
                    if session.came_with_history:
                        self._unmeasured.add(session)
                while session.history_added:
                    self._change(session, *session.history_added.popitem())
                    self._grown.add(session)

    async def _allowed(self) -> float:
        """Gives this worker's part, which goes by its number of sessions."""
        part = len(self._histories) / (len(self._histories) + self._peers.sessions_elsewhere)
        room = await self._store.room()
        if clock.now() >= self._lowered_until:
            self._lowered = math.inf
        self._crowded_looks = self._crowded_looks + 1 if room.crowded else 0
        held = self._total / part
        left_by_the_rest = held + (room.free or 0)
        if room.free is not None and left_by_the_rest < LEAST_BYTES:
            # Redis would be full with no history at all, so a cut would lose it for nothing.
            return part * self._budget
        if self._crowded_looks >= CROWDED_LOOKS and held > max(LEAST_BYTES, left_by_the_rest * SHARE_OF_MEMORY):
            self._lowered = left_by_the_rest * SHARE_OF_MEMORY
            self._lowered_until = clock.now() + CROWDED_SECONDS
            log.warning("Redis is short of memory, so the oldest history is dropped: raise its maxmemory")
        return part * min(self._budget, max(LEAST_BYTES, min(self._lowered, room.limit * SHARE_OF_MEMORY)))

    async def _measure(self, sessions: set[OwnedSession]) -> None:
        for session in list(sessions):
            history = self._histories[session]
            session.history_added.clear()
            for kind in KINDS:
                size = await history.store.measure_history(session.lease.session, kind)
                self._change(session, kind, size - history.sizes[kind])
            sessions.remove(session)

    async def _cut_to(self, target: float) -> None:
        sizes = {kind: [history.sizes[kind] for history in self._histories.values()] for kind in KINDS}
        for_firings = min(sum(sizes["alert"]), max(target * FIRINGS_SHARE, target - sum(sizes["answer"])))
        for kind, room in zip(KINDS, (target - for_firings, for_firings), strict=True):
            most = _level(sizes[kind], room)
            for session, history in self._histories.items():
                if history.sizes[kind] > most:
                    excess = math.ceil(history.sizes[kind] - most)
                    await history.store.drop_history(session.lease.session, kind, excess)
                    self._change(session, kind, -excess)

    def _change(self, session: OwnedSession, kind: Kind, more: int) -> None:
        self._histories[session].sizes[kind] += more
        self._total += more

    def _forget(self, session: OwnedSession) -> None:
        if history := self._histories.pop(session, None):
            self._total -= sum(history.sizes.values())
        self._unmeasured.discard(session)
        self._grown.discard(session)


def _level(sizes: Collection[int], room: float) -> float:
    """Finds the size to which the largest must shrink for all to fit."""
    for place, size in enumerate(sorted(sizes)):
        if size > (share := room / (len(sizes) - place)):
            return share
        room -= size
    return math.inf
