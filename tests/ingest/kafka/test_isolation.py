"""No subscription, record or session harms another, against a real broker."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
import redis
from aiokafka import AIOKafkaConsumer

from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.store.redis.store import RedisStore
from tests.ingest.kafka.test_consumer import STANDING, counted, holding, subscribe
from tests.ingest.kafka.test_topics import write
from tests.support.api import FIRES, eventually, path, serving
from tests.support.data import START, record, records

FUTURE = "2099-01-01T00:00:00Z"


@pytest.fixture
async def fed(tmp_path, tiny, kafka, redis_url):
    async with serving(tmp_path, tiny, kafka=kafka, redis=redis_url, max_sessions=20) as api:
        yield api


@asynccontextmanager
async def letters_of(kafka, topic):
    """Yields a function that gives the next dead letter's reason."""
    async with AIOKafkaConsumer(f"{topic}-dead", bootstrap_servers=kafka, auto_offset_reset="earliest") as consumer:

        async def next_reason():
            return dict((await eventually(consumer.getone)).headers)["headstart-reason"].decode()

        yield next_reason


async def rebuilt(api, session_id):
    assert (await api.send("POST", path(session_id, "rebuild"))).status_code == 202

    async def finished():
        status = await api.ok("GET", path(session_id, "rebuild"))
        return status["state"] in ("done", "failed") and status

    return await eventually(finished)


async def closes(api, session_id="SPY"):
    return [each["close"] for each in (await api.ok("GET", path(session_id, "window")))["bars"]]


async def test_two_subscriptions_to_one_topic_each_get_their_records_and_count_the_rest(fed, kafka, topic):
    await write(kafka, topic, *(each | {"kind": "bar"} for each in records(10)))
    await write(kafka, topic, {"kind": "news", "time": START + 600, "text": "Fed holds rates"})
    for kind, field, held, applied in (("news", "text", 1, 1), ("bar", "close", 11, 10)):
        mapping = {"fields": {"time": "time", field: field}, "where": {"kind": kind}}
        await subscribe(fed, name := f"{topic}-{kind}", topics=[topic], mapping=mapping)
        await holding(fed, "SPY", held)
        assert +await counted(fed, name, 11) == {"applied": applied, "filtered": 11 - applied}


async def test_each_record_has_one_outcome_and_one_from_the_future_goes_to_the_dead_letters(fed, kafka, topic):
    future, other = {"time": FUTURE, "close": 999}, record(0, symbol="OTHER")
    await write(kafka, topic, records(10, 20), [future, record(19), record(0), other, record(20)], {"type": "status"})
    await subscribe(fed, topic, symbols=["SPY"], dead_letters=f"{topic}-dead")
    counts = await counted(fed, topic, 16)
    assert counts == {"applied": 12, "duplicate": 1, "late": 0, "filtered": 2, "dead_lettered": 1}
    assert ((await closes(fed))[-1], await fed.metric("headstart_records_unaccounted_total")) == (120, 0)
    async with letters_of(kafka, topic) as next_reason:
        assert (await next_reason()).startswith(f"time: {FUTURE} is more than 300 s ahead")


async def test_a_burst_of_symbols_stops_at_the_limit_and_each_of_its_records_is_counted(fed, kafka, topic):
    await write(kafka, topic, record(0))
    await subscribe(fed, topic, dead_letters=False)
    await holding(fed, "SPY", 1)
    await write(kafka, topic, [record(0, symbol=f"NEW{number}") for number in range(200)], record(1))
    assert +await counted(fed, topic, 202) == {"applied": 2 + 19, "dead_lettered": 200 - 19}
    assert (len((await fed.ok("GET", "/v1/sessions"))["sessions"]), await closes(fed)) == (20, [100, 101])


async def test_a_damaged_session_holds_up_no_other_and_is_rebuilt_with_what_it_missed(
    tmp_path, tiny, kafka, redis_url, topic
):
    def both(*minutes):
        return [record(minute, symbol=symbol) for minute in minutes for symbol in ("SPY", "QQQ")]

    await write(kafka, topic, {"symbols": ["*"], "time": START + 70, "text": "For all"}, both(0, 1))
    async with serving(tmp_path, tiny, kafka=kafka, redis=redis_url) as api:
        await subscribe(api, topic, standing=STANDING, dead_letters=f"{topic}-dead")
        version = (await holding(api, "SPY", 3))["version"]
        await holding(api, "QQQ", 3)
    with redis.Redis.from_url(redis_url) as client:
        (key,) = (key for key in client.scan_iter("*SPY*", _type="hash") if client.hexists(key, "checkpoint"))
        client.hset(key, "checkpoint", client.hget(key, "checkpoint")[:100])
    await write(kafka, topic, both(2))
    async with serving(tmp_path, tiny, kafka=kafka, redis=redis_url) as api, letters_of(kafka, topic) as next_reason:
        await holding(api, "QQQ", 4)
        assert "session 'SPY' is damaged" in await next_reason()
        assert (await rebuilt(api, "SPY"))["state"] == "done"
        await write(kafka, topic, both(3))
        info = await holding(api, "SPY", 5)
        assert (info["standing"], info["profile"]["window"], info["version"] > version) == (["high"], 4, True)
        assert await closes(api) == [100, 101, 102, 103]


async def test_a_rebuild_beside_a_running_feed_loses_and_doubles_nothing_and_keeps_the_sessions_settings(
    fed, kafka, topic
):
    trade = {"time": START, "price": 1, "size": 1}
    await write(kafka, topic, trade)
    await subscribe(fed, topic, profile=FIRES | {"interval_s": 86400})
    await fed.until("SPY", lambda info: info["open_bar"])
    await fed.ok("PUT", path("SPY", "standing", "high"), STANDING["high"])
    await fed.push("SPY", [trade | {"price": 999}], wait=False)
    rebuilding, sent = asyncio.create_task(rebuilt(fed, "SPY")), 1
    while not rebuilding.done():
        await write(kafka, topic, *[trade] * 5)
        sent += 5
    await counted(fed, topic, sent)
    info = await fed.session()
    assert rebuilding.result()["state"] == "done"
    assert (info["open_bar"]["volume"], info["open_bar"]["high"], info["standing"]) == (sent, 1, ["high"])


async def test_a_session_of_which_kafka_has_nothing_is_left_as_it_is(fed, kafka, topic):
    await fed.create("PUSHED")
    await write(kafka, topic, record(0))
    await subscribe(fed, topic)
    status = await rebuilt(fed, "PUSHED")
    assert (status["state"], (await fed.session("PUSHED"))["records"]) == ("failed", 6)
    assert "Kafka has no record" in status["error"]


async def test_all_sessions_follow_a_patch_with_no_new_record_and_a_delete_leaves_no_offsets(
    fed, kafka, redis_url, topic
):
    await write(kafka, topic, [record(0, symbol=symbol) for symbol in "ABC"])
    await subscribe(fed, topic)
    await counted(fed, topic, 3)
    await fed.ok("PATCH", f"/v1/subscriptions/{topic}", {"standing": STANDING})
    for symbol in "ABC":
        info = await fed.until(symbol, lambda info: info["standing"] == ["high"])
        assert (info["profile"]["window"], info["records"]) == (4, 1)
    store = await RedisStore.open(redis_url)
    subscriptions = Subscriptions(store)
    offsets = await subscriptions.offsets.read(stored := await subscriptions.get(topic))
    # The row goes, and the tables stay, as if the consumer had written them just after the delete.
    await store.put("subscriptions", {topic: json.dumps({"format": 2})})

    async def gone():
        return not await subscriptions.offsets.read(stored)

    assert offsets
    await eventually(gone)
    await store.close()


async def test_a_patch_leaves_a_sessions_own_settings_and_its_limit_and_warns_of_what_had_no_room(fed, kafka, topic):
    def expressions(prefix, count):
        return {f"{prefix}{number}": {"expression": f"close > {number}"} for number in range(count)}

    await write(kafka, topic, [record(0, symbol=symbol) for symbol in "AB"])
    await subscribe(fed, topic)
    await counted(fed, topic, 2)
    await fed.ok("PUT", path("A"), FIRES | {"lateness_s": 5})
    for name, query in (expressions("own", 30) | {"given0": {"expression": "close * 2"}}).items():
        await fed.ok("PUT", path("A", "standing", name), query)
    url = f"/v1/subscriptions/{topic}"

    async def warnings():
        return (await fed.ok("GET", f"{url}/warnings"))["warnings"]

    await fed.ok("PATCH", url, {"standing": expressions("given", 60), "profile": {"flat_band": 1}})
    assert await eventually(warnings) == [
        "1 session(s) lack some of its standing queries, since a session can have 64: A"
    ]
    held = [await fed.session(symbol) for symbol in "AB"]
    found = [(len(each["standing"]), each["profile"]["lateness_s"], each["profile"]["flat_band"]) for each in held]
    assert found == [(64, 5, 1), (60, 0, 1)]
    await fed.ok("PATCH", url, {"standing": None})
    await fed.until("A", lambda info: len(info["standing"]) == 31)
    assert ((await fed.ok("GET", path("A", "standing", "given0")))["expression"], await warnings()) == ("close * 2", [])


async def test_a_profile_that_the_model_could_not_compute_is_refused_when_it_is_declared(fed, topic):
    await subscribe(fed, topic)
    for method in ("PUT", "PATCH"):
        body = {"topics": [topic], "profile": {"window": 4000}}
        assert (await fed.error(method, f"/v1/subscriptions/{topic}", body))[:2] == (422, "too_long")
    assert (await fed.ok("GET", f"/v1/subscriptions/{topic}"))["profile"]["window"] == 4
