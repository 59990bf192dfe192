"""Several workers on one Kafka and one Redis."""

import asyncio
import json
from contextlib import AsyncExitStack, closing

import pytest
import redis
from aiokafka import AIOKafkaProducer

from headstart.engine.engine import Engine
from headstart.infra.store.redis.store import RedisStore
from headstart.schemas.errors import Unavailable
from tests.support.api import FIRES, eventually, path, serving, until_closed
from tests.support.data import START, record, records
from tests.support.servers import create_topics

SYMBOLS = "S0", "S1", "S2", "S3"


@pytest.fixture
async def store(cluster_url):
    store = await RedisStore.open(cluster_url)
    yield store
    await store.close()


async def test_sessions_follow_their_prices_meet_their_headlines_and_keep_their_cells_if_they_stay(
    tmp_path, tiny, kafka, topic, cluster_url, store
):
    news = f"{topic}-news"
    await create_topics(kafka, {topic: 4, news: 3})

    async def feed(minutes):
        async with AIOKafkaProducer(bootstrap_servers=kafka) as producer:
            for index, symbol in enumerate(SYMBOLS):
                headline = {"time": START + 60 * minutes[-1], "text": f"{symbol} at {minutes[-1]}"}
                await producer.send(news, json.dumps(headline).encode(), symbol.encode(), (index + 1) % 3)
                await producer.send(topic, json.dumps(list(map(record, minutes))).encode(), symbol.encode(), index)

    async def leases(workers):
        async def placed():
            readers = {each: worker.address for worker in await store.workers() for each in worker.partitions}
            held = [await store.lease(symbol) for symbol in SYMBOLS]
            owners = [lease and lease.owner for lease in held]
            wanted = [readers.get(f"default/s/{topic}:{index}", "") for index in range(4)]
            return owners == wanted and len(set(owners)) == workers and held

        return await eventually(placed)

    async def all_hold(count):
        for symbol in SYMBOLS:
            await gateway.until(
                symbol, lambda info: (info["records"], info["ready_version"]) == (count, info["version"])
            )

    working = {"gateway": False, "redis": cluster_url, "kafka": kafka}
    async with serving(tmp_path, tiny, **working), serving(tmp_path, None, redis=cluster_url) as gateway:
        await gateway.ok("PUT", "/v1/subscriptions/s", {"topics": [topic, news], "profile": FIRES})
        await feed(range(3))
        await all_hold(4)
        alone = await leases(1)
        async with serving(tmp_path, tiny, **working):
            shared = await leases(2)
            # A session's cells are kept for as long as its lease.
            assert sum(before == after for before, after in zip(alone, shared, strict=True)) == 2
            await feed(range(3, 5))
            await all_hold(7)
            for symbol in SYMBOLS:
                trend = await gateway.ask(symbol, explain=True)
                assert (trend["path"], f"{symbol} at 4" in trend["prompt"]) == ("resume", False)
                answer = await gateway.ask(symbol, question="Why?", max_tokens=1, explain=True)
                assert (answer["path"], f"{symbol} at 4" in answer["prompt"]) == ("resume", True)
        await leases(1)
        await feed(range(5, 6))
        await all_hold(9)


async def test_sessions_fed_over_http_are_spread_and_leave_a_worker_whose_engine_is_dead(
    tmp_path, tiny, cluster_url, store, monkeypatch
):
    engines, enter = [], Engine.__enter__
    monkeypatch.setattr(Engine, "__enter__", lambda engine: engines.append(engine) or enter(engine))
    ids = [f"S{number}" for number in range(24)]

    async def owners():
        return {lease.owner for lease in [await store.lease(each) for each in ids] if lease}

    async with serving(tmp_path, tiny, redis=cluster_url) as sick, serving(tmp_path, tiny, redis=cluster_url) as well:
        for session_id in ids:
            await sick.ok("PUT", path(session_id), FIRES)
            await well.push(session_id, records(3), wait=False)
        assert len(await owners()) == 2
        engines[0].__exit__()
        assert [(await sick.send("GET", route)).status_code for route in ("/healthz", "/readyz")] == [503, 503]

        async def moved():
            return await owners() == {well.url.rstrip("/")}

        await eventually(moved)
        assert {(await sick.ask(each, mode="exact"))["version"] for each in ids} == {2}


async def test_after_a_flush_sessions_are_rebuilt_from_kafka_under_higher_versions(
    tmp_path, tiny, kafka, topic, redis_url
):
    trade = {"time": START + 600, "price": 1, "size": 5}
    async with (
        serving(tmp_path, tiny, kafka=kafka, redis=redis_url) as api,
        AIOKafkaProducer(bootstrap_servers=kafka) as producer,
    ):
        await api.ok("PUT", "/v1/subscriptions/s", {"topics": [topic], "profile": FIRES | {"interval_s": 86400}})
        for each in [*records(6), trade]:
            await producer.send_and_wait(topic, json.dumps(each).encode(), b"SPY")
        before = await api.until("SPY", lambda info: info["open_bar"])
        with closing(redis.Redis.from_url(redis_url)) as client:
            client.flushall()
        await producer.send_and_wait(topic, json.dumps([record(6), trade]).encode(), b"SPY")
        after = await api.until("SPY", lambda info: info["records"] == 7)
        assert (after["open_bar"]["volume"], after["profile"]) == (10, before["profile"])
        assert (await api.ask())["version"] > before["version"] + 10**15


def test_a_stuck_pass_is_reported(tiny_model, monkeypatch):
    engine = Engine(tiny_model)
    engine.check_alive()
    monkeypatch.setattr(engine, "_pass_began", -1000)
    with pytest.raises(Unavailable, match="restart"):
        engine.check_alive()


async def test_a_draining_worker_holds_no_session_back_for_a_slow_request(tmp_path, tiny, redis_url, monkeypatch):
    monkeypatch.setattr("headstart.query_gateway.http.server.DRAIN_SECONDS", 600)
    monkeypatch.setattr("headstart.query_gateway.http.bodies.READ_SECONDS", 600)
    stack = AsyncExitStack()
    leaving = await stack.enter_async_context(serving(tmp_path, tiny, redis=redis_url))
    await leaving.create()
    async with serving(tmp_path, tiny, redis=redis_url) as staying:
        waiting = asyncio.create_task(staying.ask(min_version=3))
        _, slow = await asyncio.open_connection("127.0.0.1", leaving.http.base_url.port)
        slow.write(b"POST /v1/sessions/SPY/query HTTP/1.1\r\nContent-Length: 2\r\n\r\n{")
        await leaving.ask()
        draining = asyncio.create_task(stack.aclose())
        await until_closed(leaving.http.base_url.port)
        await staying.push("SPY", [record(6)])
        assert ((await waiting)["version"], draining.done()) == (3, False)
        slow.close()
        await draining
