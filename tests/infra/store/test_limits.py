"""Limits hold under races, deleted sessions leave little behind, and leases never wait for requests."""

import asyncio

import pytest

from headstart.infra.store import base
from headstart.infra.store.base import Receipt
from headstart.infra.store.redis import connection
from headstart.infra.store.redis.store import RedisStore
from headstart.schemas.errors import LimitReached
from headstart.schemas.workers import WorkerInfo
from tests.infra.store.test_contract import LONG, at, owned
from tests.support.api import eventually
from tests.support.stores import commit


async def deleted(store, session_id, version=2, receipt=None):
    lease = await store.acquire(session_id, "a", LONG)
    await commit(store, lease, at(version, session_id, exists=False), receipt=receipt)
    await store.release(lease)


async def test_racing_workers_make_exactly_as_many_sessions_as_the_limit(store):
    tried = (store.acquire(f"S{number}", f"worker {number % 3}", LONG, 10) for number in range(60))
    results = await asyncio.gather(*tried, return_exceptions=True)
    made = [each for each in results if not isinstance(each, LimitReached)]
    assert len(made) == 10
    for lease in made:
        await commit(store, lease, at(1, lease.session))
    assert await store.acquire(made[0].session, made[0].owner, LONG, 10)
    await store.release(await store.lease(made[0].session))
    await deleted(store, made[0].session)
    assert await store.acquire("one more", "a", LONG, 10)


async def test_of_racing_swaps_one_wins_and_a_table_keeps_to_its_limit(store):
    assert sum(await asyncio.gather(*(store.swap("t", "key", None, str(n)) for n in range(20)))) == 1
    assert sum(await asyncio.gather(*(store.swap("t", str(n), None, "", 5) for n in range(20)))) == 4
    assert await store.swap("t", "key", await store.row("t", "key"), "changed", 5)
    assert (await store.count("t"), await store.row("t", "key")) == (5, "changed")
    for expected, left in (("other", "changed"), ("changed", None)):
        await store.delete_unchanged("t", "key", expected)
        assert await store.row("t", "key") == left


async def test_a_delete_frees_every_idempotency_key_but_its_own(store):
    lease = await owned(store)
    for key in "ab":
        await commit(store, lease, at(1), receipt=Receipt(key, "reply"))
    await deleted(store, "SPY", receipt=Receipt("delete", "reply"))
    assert [await store.receipt("SPY", key) for key in ("a", "b", "delete")] == [None, None, "reply"]


async def test_only_the_last_deletes_leave_a_trace_and_the_floor_covers_the_others(store, monkeypatch):
    monkeypatch.setattr(base, "DELETED_KEPT", 2)
    await deleted(store, "BACK", 50)
    await commit(store, back := await store.acquire("BACK", "a", LONG), at(51, "BACK"))
    await store.release(back)
    for name, version in {"A": 9, "B": 7, "C": 30, "D": 40}.items():
        await deleted(store, name, version, Receipt("key", "reply"))
    assert [(await store.snapshot(name)).version for name in ("BACK", *"ABCD")] == [51, 0, 0, 30, 40]
    assert [await store.receipt(name, "key") for name in "BC"] == [None, "reply"]
    assert (await store.version_floor(), await store.sessions()) == (9, ["BACK"])


async def test_the_keys_in_redis_level_off_while_sessions_come_and_go(redis_url, monkeypatch):
    monkeypatch.setattr(base, "DELETED_KEPT", 3)
    store, sizes = await RedisStore.open(redis_url), []
    for number in range(20):
        await owned(store, f"S{number}")
        await deleted(store, f"S{number}", receipt=Receipt("key", "reply"))
        sizes.append(await store.connection.client.dbsize())
    assert len(set(sizes[5:])) == 1
    # Its two leases had the epochs 1 and 2, and their holders must stay fenced off.
    assert (await store.acquire("S0", "a", LONG)).epoch > 2
    await store.close()


@pytest.mark.parametrize("kind", ["redis", "cluster"])
async def test_with_every_connection_busy_requests_wait_and_leases_and_heartbeats_do_not(request, kind, monkeypatch):
    monkeypatch.setattr(connection, "CONNECTIONS", 2)
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", LONG)
    store = await RedisStore.open(request.getfixturevalue(f"{kind}_url"))
    lease, worker = await owned(store), WorkerInfo(address="a", kafka=False)
    client, upkeep = store.connection.client, store.connection.upkeep
    busy = asyncio.gather(client.blpop("list"), client.blpop("list"))
    node = {"target_nodes": upkeep.get_node_from_key("list")} if kind == "cluster" else {}

    async def both_blocked():
        return (await upkeep.info("clients", **node))["blocked_clients"] == 2

    await eventually(both_blocked)
    waiting = asyncio.create_task(store.snapshot("SPY"))
    await store.check_generation()
    await store.announce(worker, LONG)
    assert (await store.renew([lease], LONG), await store.workers(heartbeat=True)) == ([True], [worker])
    assert not waiting.done()
    await upkeep.rpush("list", 1, 2)
    await busy
    assert (await waiting).version == 1
    await store.close()


async def test_no_session_is_looked_at_while_the_workers_account_for_all(redis_url):
    store = await RedisStore.open(redis_url)
    for name in "AB":
        await owned(store, name)
    await store.connection.client.config_resetstat()
    assert await store.orphans("b", set(), 2) == []
    assert "cmdstat_smembers" not in await store.connection.client.info("commandstats")
    await store.release(await store.lease("A"))
    assert await store.orphans("b", set(), 1) == ["A"]
    await store.close()
