"""Both stores, held to the contract in `infra/store/base.py`."""

import asyncio

import pytest

from headstart.infra.store.base import RECEIPTS_KEPT, Publication, Receipt
from headstart.infra.store.bus import EVENTS_KEPT
from headstart.infra.store.redis.scripts import BATCH
from headstart.infra.store.snapshot import USAGE_FIELD
from headstart.schemas.errors import NotOwner
from headstart.schemas.workers import WorkerInfo
from headstart.sessions.state.checkpoint import Checkpoint
from tests.support.api import eventually
from tests.support.data import bar, session
from tests.support.stores import commit, publish

LONG = 600


def at(version, session_id="SPY", **fields):
    return Checkpoint(id=session_id, version=version, **{"exists": True} | fields)


async def owned(store, session_id="SPY", seconds=LONG):
    """A session at version 1, with its answer ready."""
    lease = await store.acquire(session_id, "a", LONG)
    await commit(store, lease, at(1, session_id))
    assert await publish(store, lease, 1, {"header": "one"}, complete=True) == Publication.READY
    await store.renew([lease], seconds)
    return lease


async def header(store, session_id="SPY"):
    return (await store.ready(session_id, ["header"]))[0]


async def test_a_commit_invalidates_the_ready_answers_and_keeps_the_latest(store):
    lease = await owned(store)
    assert await store.ready("SPY", ["header", "absent"]) == ["one", None]
    await commit(store, lease, at(2))
    snapshot = await store.snapshot("SPY")
    assert (await header(store), snapshot.version, snapshot.ready_version) == (None, 2, 1)
    assert snapshot.latest["header"] == "one"


async def test_a_commit_that_keeps_the_version_keeps_the_answers(store):
    await commit(store, await owned(store), at(1, offsets={"t:0": 9}))
    assert (await header(store), (await store.snapshot("SPY")).checkpoint.offsets) == ("one", {"t:0": 9})


async def test_versions_never_go_back(store):
    lease = await owned(store)
    with pytest.raises(NotOwner):
        await commit(store, lease, at(0))


async def test_an_overtaken_answer_becomes_the_latest_but_never_ready(store):
    lease = await owned(store)
    await commit(store, lease, at(3))
    assert await publish(store, lease, 2, {"header": "two"}, complete=True) == Publication.OVERTAKEN
    assert await publish(store, lease, 1, {"slow": "one"}, complete=False) == Publication.OVERTAKEN
    assert await store.ready("SPY", ["slow"]) == [None]
    snapshot = await store.snapshot("SPY")
    assert (await header(store), snapshot.latest["header"], snapshot.ready_version) == (None, "two", 2)


async def test_a_version_is_ready_only_with_its_last_answer(store):
    lease = await owned(store)
    await commit(store, lease, at(2))
    await publish(store, lease, 2, {"header": "two"}, complete=False)
    assert (await header(store), (await store.snapshot("SPY")).ready_version) == ("two", 1)
    await publish(store, lease, 2, {}, complete=True)
    assert (await store.snapshot("SPY")).ready_version == 2


async def test_no_answer_outlives_a_change_of_question(store):
    lease = await owned(store)
    await commit(store, lease, at(2), keep_latest=False)
    assert await publish(store, lease, 1, {"header": "late"}, complete=True) == Publication.REFUSED
    assert (await store.snapshot("SPY")).latest == {}


async def test_a_remembered_answer_ends_with_its_version(store):
    lease = await owned(store)
    await store.remember(lease, 1, "asked", "kept")
    assert await store.ready("SPY", ["asked"]) == ["kept"]
    await commit(store, lease, at(2))
    await store.remember(lease, 1, "asked", "stale")
    assert await store.ready("SPY", ["asked"]) == [None]


async def test_one_owner_at_a_time(store):
    lease = await owned(store)
    assert await store.acquire("SPY", "b", LONG) is None
    assert (await store.lease("SPY"), await header(store)) == (lease, "one")
    await store.release(lease)
    assert (await store.lease("SPY"), await header(store)) == (None, None)


async def test_answers_die_with_the_lease(store):
    lease = await owned(store, seconds=0.05)
    await store.report_usage(lease, "{}")

    async def expired():
        return await store.lease("SPY") is None

    await eventually(expired)
    assert (await header(store), (await store.snapshot("SPY")).latest) == (None, {})
    assert await store.renew([lease], LONG) == [False]


async def test_renewing_keeps_the_answers(store):
    seconds = 0.1
    while await store.renew([lease := await owned(store, seconds=seconds)], LONG) != [True]:
        seconds *= 2
    await store.report_usage(lease, "{}")
    await store.acquire("as short, and later", "a", seconds)

    async def first_term_over():
        return await store.lease("as short, and later") is None

    await eventually(first_term_over)
    assert (await header(store), (await store.snapshot("SPY")).latest[USAGE_FIELD]) == ("one", "{}")


async def test_a_new_lease_clears_the_answers_and_fences_off_the_old(store):
    old = await owned(store)
    new = await store.acquire("SPY", "a", LONG)
    assert new.epoch > old.epoch
    with pytest.raises(NotOwner):
        await commit(store, old, at(2), receipt=Receipt("key", "reply"))
    assert await publish(store, old, 1, {"header": "zombie"}, complete=True) == Publication.REFUSED
    await store.remember(old, 1, "header", "zombie")
    await store.release(old)
    assert await store.renew([old], LONG) == [False]
    assert (await header(store), await store.lease("SPY"), await store.receipt("SPY", "key")) == (None, new, None)
    assert (await store.snapshot("SPY")).version == 1


async def test_only_the_newest_receipts_are_kept(store):
    lease = await owned(store)
    for number in range(RECEIPTS_KEPT + 1):
        await commit(store, lease, at(1), receipt=Receipt(f"key {number}", str(number)))
    assert [await store.receipt("SPY", f"key {number}") for number in (0, 1, RECEIPTS_KEPT)] == [None, "1", "1000"]
    assert await store.receipt("QQQ", "key 1") is None


async def test_ids_cannot_reach_each_others_keys(store):
    ids = ["A", "A}:ready", "{A}", "%7BA%7D", "BTC/USD", "*", "日経 225"]
    leases = [await owned(store, session_id) for session_id in ids]
    await commit(store, leases[0], at(2, "A", exists=False))
    assert [await header(store, session_id) for session_id in ids] == [None] + ["one"] * 6
    assert await store.sessions() == sorted(ids[1:])


async def test_what_was_committed_is_there_after_reopening(open_store):
    state = session(bars=[bar(0, 0.1 + 0.2, volume=3), bar(1)], window=5, gate={"threshold": 0})
    store = await open_store()
    await commit(store, await store.acquire("SPY", "a", LONG), state, receipt=Receipt("key", "reply"))
    await store.put("things", {"kept": "1", "dropped": "2"})
    await store.delete("things", ["dropped", "absent"])
    await store.close()
    store = await open_store()
    assert ((await store.snapshot("SPY", whole=True)).checkpoint, await store.receipt("SPY", "key")) == (state, "reply")
    assert (await store.table("things"), await store.table("other")) == ({"kept": "1"}, {})
    await store.close()


async def test_workers_are_listed_until_they_withdraw(store):
    first, second = WorkerInfo(address="a", kafka=True), WorkerInfo(address="b", kafka=False)
    for worker, seconds in ((first, LONG), (second, LONG), (first, 0)):
        await store.announce(worker, seconds)
    assert await store.workers() == [second]


async def test_events_are_numbered_in_a_row_and_wake_a_waiting_reader(store):
    await store.bus.append_events(["a", "b"])
    (first, _), (second, event) = await store.bus.events_after(0, wait=False)
    assert (second, event) == (first + 1, "b")
    assert await store.bus.events_after(second, wait=False) == []
    waiting = asyncio.create_task(eventually(lambda: store.bus.events_after(second, wait=True)))
    await store.bus.append_events(["c"])
    assert await waiting == [(second + 1, "c")]
    assert len(await store.bus.events_after(second + 1000, wait=False)) == 3


async def test_the_event_log_is_bounded(store):
    await store.bus.append_events(["event"] * 2 * EVENTS_KEPT)
    assert EVENTS_KEPT <= len(await store.bus.events_after(0, wait=False)) < 1.1 * EVENTS_KEPT


async def test_usage_notes_reach_a_listener(store):
    notes = store.bus.usage_notes()
    hearing = asyncio.ensure_future(anext(notes))

    async def heard():
        await store.bus.send_usage("note")
        return hearing.done()

    await eventually(heard)
    assert hearing.result() == "note"
    await notes.aclose()


async def test_orphans_are_those_that_no_other_owner_holds(store):
    await owned(store, "HELD")
    await store.release(await owned(store, "FREE"))
    await commit(store, lease := await owned(store, "DELETED"), at(2, "DELETED", exists=False))
    await store.release(lease)
    assert [await store.orphans(owner) for owner in "ab"] == [["FREE", "HELD"], ["FREE"]]
    assert await store.orphans("a", {"HELD"}) == ["FREE"]
    assert [await store.holds_at_least(count) for count in (2, 3)] == [True, False]


async def test_tenants_share_nothing_but_the_workers(store):
    other = store.of_tenant("other")
    await owned(store)
    await store.put("things", {"key": "value"})
    await store.bus.append_events(["event"])
    await store.announce(worker := WorkerInfo(address="a", kafka=False), LONG)
    assert (await other.sessions(), await header(other), await other.table("things")) == ([], None, {})
    assert (await other.bus.events_after(0, wait=False), await other.workers()) == ([], [worker])
    assert await other.acquire("SPY", "b", LONG)
    await other.enrol()
    assert await store.tenants() == {"default", "other"}


async def test_more_calls_at_once_than_there_are_connections(store):
    await owned(store)
    assert await asyncio.gather(*(header(store) for _ in range(600))) == ["one"] * 600


async def test_more_sessions_than_one_batch_are_renewed_and_listed(store):
    leases = [await store.acquire(f"S{number:03}", "a", LONG) for number in range(BATCH + 2)]
    for lease in leases:
        await commit(store, lease, at(1, lease.session))
    await store.release(leases[-2])
    assert await store.renew(leases, LONG) == [True] * BATCH + [False, True]
    assert await store.orphans("b") == [leases[-2].session]
    assert await store.sessions() == [lease.session for lease in leases]
