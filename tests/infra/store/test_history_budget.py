"""The budget's rules, on real stores and with no server."""

from collections import Counter
from dataclasses import dataclass, field

import pytest

from headstart.infra.store.base import WEIGHED_AT_ONCE, Lease
from headstart.infra.store.journal import KINDS, ROW_OVERHEAD, Retention, Room, now_as_number, size_of
from headstart.infra.tasks import clock
from headstart.schemas.workers import WorkerInfo
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.write_set import Outgoing
from headstart.worker import history_budget
from headstart.worker.history_budget import HistoryBudget
from headstart.worker.leases import Activity
from headstart.worker.peers import Peers
from tests.support.stores import commit

ROW_BYTES = 1000
ROW = "é" * ((ROW_BYTES - ROW_OVERHEAD) // 2)


@dataclass(eq=False)
class Owned:
    """What the budget reads of a session."""

    lease: Lease
    came_with_history: bool = False
    ended: bool = False
    history_added: Counter = field(default_factory=Counter)


class Desk:
    def __init__(self, store):
        self.store, self.number, self.sessions, self.activities = store, now_as_number(), {}, {}
        self.peers = Peers(WorkerInfo(address="a", kafka=False), store)

    def start(self, rows):
        """Starts a worker whose budget holds that many rows."""
        self.budget = HistoryBudget(rows * ROW_BYTES, self.store, self.peers)
        for tenant in ("default", "acme"):
            self.activities[tenant] = Activity()
            self.budget.follow(self.store.of_tenant(tenant), self.activities[tenant])
        for (tenant, name), session in self.sessions.items():
            self.sessions[tenant, name] = Owned(session.lease, came_with_history=True)
            self.activities[tenant].sessions.add(self.sessions[tenant, name])

    async def write(self, name, tenant="default", outbox=(), **counts):
        store = self.store.of_tenant(tenant)
        if (tenant, name) not in self.sessions:
            self.sessions[tenant, name] = Owned(await store.acquire(name, "a", 600))
        session, rows = self.sessions[tenant, name], {}
        for kind, count in counts.items():
            rows[kind] = [(self.number + each, ROW) for each in range(1, count + 1)]
            self.number += count
            session.history_added[kind] += size_of(rows[kind])
        await commit(store, session.lease, Checkpoint(name, version=1, exists=True), rows=rows, outbox=list(outbox))
        self.activities[tenant].sessions.add(session)

    async def kept(self):
        """Gives each session's counts of answers and of firings, after a round of upkeep."""
        await self.budget.keep()
        found = [await self.store.of_tenant(tenant).history(name, KINDS, 0, 10**5) for tenant, name in self.sessions]
        return [tuple(len(rows[kind]) for kind in KINDS) for rows in found]


@pytest.fixture
def desk(store):
    return Desk(store)


async def test_the_largest_histories_lose_their_oldest_rows_whatever_their_tenant(desk):
    desk.start(rows=2000)
    await desk.write("QUIET", answer=100)
    await desk.write("BUSY", answer=2 * WEIGHED_AT_ONCE + 1)
    await desk.write("BUSY", "acme", answer=899)
    assert await desk.kept() == [(100, 0), (1001, 0), (899, 0)]
    await desk.write("BUSY", answer=1000)
    assert await desk.kept() == [(100, 0), (750, 0), (750, 0)]
    kept = (await desk.store.history("BUSY", KINDS, 0, 1000))["answer"]
    assert [number for number, _ in kept] == list(range(desk.number - 749, desk.number + 1))


@pytest.mark.parametrize(("answers", "firings", "left"), [(200, 50, (30, 50)), (200, 200, (20, 60)), (5, 200, (5, 75))])
async def test_firings_outlast_answers_and_those_that_wait_are_never_dropped(desk, answers, firings, left):
    desk.start(rows=100)
    await desk.write("SPY", outbox=[Outgoing(1, "webhook", None, "waiting")], answer=answers, alert=firings)
    assert await desk.kept() == [left]
    assert (await desk.store.journaled("SPY")).outbox == {"1:webhook": "waiting"}


async def test_rows_that_the_cap_has_dropped_cost_no_others_theirs(desk):
    desk.store.retention = Retention(86_400, 30)
    desk.start(rows=100)
    await desk.write("QUIET", answer=30)
    await desk.write("BUSY", answer=500)
    assert await desk.kept() == [(30, 0), (30, 0)]


async def test_each_lowered_limit_reaches_an_idle_session(desk):
    desk.start(rows=1000)
    desk.number -= 2 * 86_400 * 10**6
    await desk.write("SPY", answer=100, alert=7)
    desk.number = now_as_number()
    await desk.write("SPY", answer=200, alert=3)
    assert await desk.kept() == [(300, 10)]
    for retention, rows, left in [
        (Retention(86_400, 1000), 1000, (200, 3)),
        (Retention(86_400, 150), 1000, (150, 3)),
        (Retention(86_400, 150), 100, (77, 3)),
        (Retention(0, 150), 100, (0, 0)),
    ]:
        desk.store.retention = retention
        desk.start(rows)
        assert await desk.kept() == [left]


async def test_a_worker_has_the_part_of_the_budget_that_it_has_of_the_sessions(desk):
    await desk.store.announce(WorkerInfo(address="b", kafka=False, sessions={"default": 1, "acme": 2}), 600)
    await desk.peers.report(frozenset(), {}, alive=True)
    desk.start(rows=400)
    await desk.write("SPY", answer=101)
    assert await desk.kept() == [(80, 0)]


async def test_a_session_that_has_left_is_neither_counted_nor_cut(desk):
    desk.start(rows=100)
    await desk.write("LEFT", answer=90)
    await desk.kept()
    (left := desk.sessions["default", "LEFT"]).ended = True
    desk.activities["default"].sessions.add(left)
    await desk.write("SPY", answer=100)
    assert await desk.kept() == [(90, 0), (100, 0)]


async def test_a_crowded_store_lowers_the_budget_for_a_while(desk, monkeypatch):
    async def room():
        return Room(crowded=crowded)

    monkeypatch.setattr(desk.store, "room", room)
    monkeypatch.setattr(history_budget, "LEAST_BYTES", 50 * ROW_BYTES)
    desk.start(rows=1000)
    await desk.write("SPY", answer=500)
    # A large reply crowds it for a moment.
    for look in (True, True, False, True, True):
        crowded = look
        assert await desk.kept() == [(500, 0)]
    assert [await desk.kept() for _ in range(4)] == [[(200, 0)], [(80, 0)], [(40, 0)], [(40, 0)]]
    crowded = False
    await desk.write("SPY", answer=500)
    assert await desk.kept() == [(40, 0)]
    later = clock.now() + history_budget.CROWDED_SECONDS
    monkeypatch.setattr(clock, "now", lambda: later)
    await desk.write("SPY", answer=500)
    assert await desk.kept() == [(540, 0)]


@pytest.mark.parametrize(("rest", "kept"), [(9000, 500), (9400, 240), (9990, 500), (50_000, 500)])
async def test_history_gives_a_crowded_store_only_what_helps(desk, monkeypatch, rest, kept):
    async def room():
        used = rest * ROW_BYTES + await desk.store.measure_history("SPY", "answer")
        return Room(limit, used > 0.9 * limit, limit - used)

    limit = 10_000 * ROW_BYTES
    monkeypatch.setattr(desk.store, "room", room)
    monkeypatch.setattr(history_budget, "LEAST_BYTES", 50 * ROW_BYTES)
    desk.start(rows=1000)
    await desk.write("SPY", answer=500)
    assert [await desk.kept() for _ in range(8)][-1] == [(kept, 0)]
