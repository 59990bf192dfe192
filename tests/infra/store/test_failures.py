import asyncio
import sqlite3
from contextlib import closing

import pytest
import redis.asyncio

from headstart.infra.store.base import Publication
from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis.store import GENERATION, RedisStore
from headstart.infra.store.snapshot import Snapshot
from headstart.local.processes import free_port, local_redis
from headstart.schemas.errors import InvalidInput, Unavailable, UnreadableState
from tests.support.api import eventually
from tests.support.core import Driven
from tests.support.data import bar
from tests.support.servers import frozen_redis
from tests.support.stores import commit


async def test_one_server_at_a_time_uses_a_data_folder(tmp_path):
    store = EmbeddedStore(tmp_path)
    with pytest.raises(Unavailable, match="another server"):
        EmbeddedStore(tmp_path)
    await store.close()


def test_a_damaged_or_newer_store_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "store.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 4")
    with pytest.raises(UnreadableState, match="newer release"):
        EmbeddedStore(tmp_path)
    path.write_bytes(b"something else" * 20)
    with pytest.raises(UnreadableState, match="not a database"):
        EmbeddedStore(tmp_path)
    assert path.read_bytes() == b"something else" * 20


def test_a_newer_checkpoint_is_refused():
    with pytest.raises(UnreadableState, match="format"):
        _ = Snapshot("SPY", 1, {"checkpoint": '{"format":4,"id":"SPY"}'}, {}).checkpoint


async def test_a_redis_that_is_not_there_is_reported_without_its_password():
    with pytest.raises(Unavailable, match="Redis is unavailable") as failure:
        await RedisStore.open(f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert "hunter2" not in str(failure.value)
    with pytest.raises(InvalidInput, match="redis://"):
        await RedisStore.open("127.0.0.1:6379")


@pytest.fixture
async def two_sessions(redis_url):
    """A store, and a client beside it."""
    store, client = await RedisStore.open(redis_url), redis.asyncio.Redis.from_url(redis_url)
    for session in "AB":
        await client.hset(store.key(session, "ready"), "field", session)
    yield store, client
    await store.close()
    await client.aclose()


async def test_a_read_that_was_given_up_never_answers_the_next(two_sessions, redis_url):
    store, _ = two_sessions
    await store.ready("A", ["field"])
    with frozen_redis(redis_url), pytest.raises(TimeoutError):
        await asyncio.wait_for(store.ready("A", ["field"]), 0.05)
    assert await store.ready("B", ["field"]) == ["B"]


async def test_reads_outlast_lost_connections_and_outnumber_them(two_sessions):
    store, client = two_sessions
    for _ in range(2):
        assert await asyncio.gather(*(store.ready(each, ["field"]) for each in "AB" * 20)) == [["A"], ["B"]] * 20
        await client.client_kill_filter(_type="normal", skipme=True)
        # The pool replaces a connection once it has seen it end.
        idle = store.connection.client.connection_pool._available_connections
        await eventually(lambda idle=idle: all(not each.is_connected or each._reader.at_eof() for each in idle))


async def test_a_redis_that_does_not_reply_is_unavailable(redis_url, monkeypatch):
    store = await RedisStore.open(redis_url)
    monkeypatch.setattr(store.connection._reader, "_seconds", 0.1)
    with frozen_redis(redis_url), pytest.raises(Unavailable, match="did not reply"):
        await store.ready("A", ["field"])
    await store.close()


@pytest.mark.parametrize("kind", ["redis", "cluster"])
async def test_a_flush_starts_a_generation_above_every_earlier_epoch_whoever_comes_first(request, kind):
    url = request.getfixturevalue(f"{kind}_url")
    witness = await RedisStore.open(url)
    assert (witness.generation, (await witness.acquire("SPY", "a", 60)).epoch) == (0, 1)
    await witness.connection.client.flushall()
    newcomer = await RedisStore.open(url)
    assert newcomer.generation == 0
    epoch = (await witness.acquire("SPY", "a", 60)).epoch
    await newcomer.check_generation()
    assert 10**15 < witness.generation == newcomer.generation == epoch - 1 < 2**53
    await asyncio.gather(witness.close(), newcomer.close())


@pytest.mark.parametrize("durable", [True, False])
async def test_a_restart_counts_as_a_loss_unless_redis_writes_everything_to_disk(tmp_path, durable):
    generations, settings = [], [] if durable else ["--appendfsync", "everysec"]
    for _ in range(2):
        with local_redis(tmp_path, *settings) as url:
            store = await RedisStore.open(url)
            generations.append(store.generation)
            warnings = await store.connection.warnings()
            await store.close()
    assert (generations[0], generations[1] > 0) == (0, not durable)
    assert [warning.endswith(": appendfsync always") for warning in warnings] == [True] * (not durable)


async def test_a_redis_that_hides_its_settings_is_said_to(tmp_path):
    with local_redis(tmp_path, "--rename-command", "CONFIG", "") as url:
        store = await RedisStore.open(url)
        assert "does not show its settings" in (await store.connection.warnings())[0]
        await store.close()


async def test_a_cancellation_is_never_swallowed_at_whatever_step_of_a_call_it_comes(redis_url):
    store = await RedisStore.open(redis_url)

    async def call_and_wait():
        await store.lease("SPY")
        await asyncio.Event().wait()

    for steps in range(30):
        task = asyncio.create_task(call_and_wait())
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        assert (await asyncio.wait([task], timeout=10))[0], f"it was swallowed after {steps} steps"
    await store.close()


async def test_a_flush_in_the_middle_of_taking_a_lease_is_noticed_before_the_lease_is_used(redis_url, monkeypatch):
    store = await RedisStore.open(redis_url)
    step = store._step

    async def flushing_first(*arguments):
        monkeypatch.setattr(store, "_step", step)
        await store.connection.client.flushall()
        return await step(*arguments)

    monkeypatch.setattr(store, "_step", flushing_first)
    lease = await store.acquire("SPY", "a", 60)
    assert lease.epoch > store.generation > 0
    await store.close()


async def test_a_damaged_generation_counts_as_a_loss_and_is_replaced(redis_url):
    store = await RedisStore.open(redis_url)
    await store.connection.client.set(GENERATION, '{"format":2,"id":')
    newcomer = await RedisStore.open(redis_url)
    await store.check_generation()
    assert 10**15 < store.generation == newcomer.generation
    await asyncio.gather(store.close(), newcomer.close())


async def test_a_change_is_not_laid_over_a_state_that_has_lost_commits(redis_url):
    """A promoted replica can have the lease, and lack the last commits."""
    store, session = await RedisStore.open(redis_url), Driven(bars=map(bar, range(20)))
    lease, survived = await store.acquire("SPY", "a", 60), session.checkpoint
    await commit(store, lease, survived)
    session.push(*map(bar, range(20, 47)))
    session.push(bar(47), bar(48))
    assert not await store.commit(lease, session.writes)
    session.answer(refreshed=True, written=True)
    assert await store.publish(lease, session.writes) is Publication.REFUSED
    assert (await store.snapshot("SPY", whole=True)).checkpoint == survived
    await commit(store, lease, session.checkpoint)
    session.push(bar(49))
    assert await store.commit(lease, session.writes)
    assert len((await store.snapshot("SPY", whole=True)).checkpoint.bars) == 50
    await store.close()
