"""Subscriptions against a real broker."""

import json
from collections import Counter

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import RecordsToDelete

from headstart.infra.kafka.subscription_tables import SubscriptionOffsets
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.store.embedded import EmbeddedStore
from headstart.ingest.kafka import fetching
from headstart.ingest.kafka.poll import empty_feed
from headstart.ingest.kafka.reading import Reading
from headstart.schemas.errors import Unavailable
from headstart.schemas.records import Delivery
from headstart.schemas.subscriptions import ResumeOffset
from tests.support.api import FIRES, NEVER_FIRES, eventually, path, serving
from tests.support.data import apply, bar, record, records
from tests.support.servers import create_topics, kafka_admin
from tests.support.stores import commit

STANDING = {"high": {"question": "Is it high?", "choices": ["yes", "no"]}}


@pytest.fixture
async def send(kafka, topic):
    async with AIOKafkaProducer(bootstrap_servers=kafka) as producer:

        async def send(key, *values):
            for value in values:
                encoded = value if isinstance(value, bytes | None) else json.dumps(value).encode()
                await producer.send_and_wait(topic, encoded, key and key.encode())

        yield send


async def subscribe(api, topic, **fields):
    return await api.ok("PUT", f"/v1/subscriptions/{topic}", {"topics": [topic], "profile": FIRES} | fields)


async def holding(api, session_id, count):
    return await api.until(session_id, lambda info: info["records"] == count)


async def counted(api, name, read):
    """Gives a subscription's counts, once it has read this many records."""

    async def check():
        counts = await api.ok("GET", f"/v1/subscriptions/{name}/counts")
        return counts if counts["read"] >= read else None

    counts = await eventually(check)
    assert counts.pop("read") == read == sum(counts.values())
    return Counter(counts)


async def test_each_symbol_gets_a_session_with_the_subscriptions_profile_and_standing_queries(
    tmp_path, tiny, kafka, topic, send
):
    await send("IWM", record(0))
    await send("BTC/USD", records(3), record(3))
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await subscribe(api, topic, symbols=["SPY", "BTC/USD"], session_id="{symbol}@1m", standing=STANDING)
        await send(None, [record(minute, symbol="SPY") for minute in range(5)])
        for session_id, count in (("BTC/USD@1m", 4), ("SPY@1m", 5)):
            await holding(api, session_id, count)
            await api.ready(session_id)
            assert [(await api.ask(session_id, **query))["path"] for query in ({}, STANDING["high"])] == [
                "fast",
                "standing",
            ]
        await api.ok("DELETE", f"/v1/subscriptions/{topic}")
        assert await api.ok("GET", "/v1/subscriptions") == {"subscriptions": []}
        assert len((await api.ok("GET", "/v1/sessions"))["sessions"]) == 2


async def test_a_bad_message_is_counted_logged_and_skipped(tmp_path, tiny, kafka, topic, send, caplog):
    await send("SPY", record(0), b"not json", {"time": 1}, None, [record(1), {"close": "x"}], record(2))
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        before = await api.metric("headstart_bad_messages_total")
        await subscribe(api, topic)
        # A poll's bad messages are reported after its records are committed, and before they are counted.
        assert (await counted(api, topic, 7))["applied"] == 3
        assert await api.metric("headstart_bad_messages_total") - before == 3
    assert "at offset 2: close: Field required" in caplog.text


async def test_a_subscription_comes_back_after_a_restart_and_kafka_shows_no_lag(tmp_path, tiny, kafka, topic, send):
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await subscribe(api, topic)
        await send("SPY", *records(4))
        await holding(api, "SPY", 4)
    await send("SPY", *records(4, 7))
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await holding(api, "SPY", 7)
        async with kafka_admin(kafka) as admin:

            async def committed():
                offsets = await admin.list_consumer_group_offsets(f"headstart.{topic}")
                return sum(each.offset for each in offsets.values()) == 7

            await eventually(committed)


@pytest.mark.parametrize(
    "failing", [(EmbeddedStore, "commit"), (SubscriptionOffsets, "write"), (SubscriptionOffsets, "read")]
)
async def test_a_failure_at_any_step_of_a_commit_loses_and_doubles_nothing(
    tmp_path, tiny, kafka, topic, send, monkeypatch, failing
):
    step, failures = getattr(*failing), []

    async def failing_once(*arguments, **options):
        if not failures:
            failures.append(arguments)
            raise Unavailable("the store went away")
        return await step(*arguments, **options)

    monkeypatch.setattr(*failing, failing_once)
    # If these were taken twice, the first would undo the correction for a moment, and bump the version.
    await send("SPY", [record(0, 1), record(1), record(0, 2)])
    async with serving(tmp_path, tiny, kafka=kafka) as api:

        async def applied():
            return sum(
                [await api.metric("headstart_records_total", outcome=each) for each in ("accepted", "corrected")]
            )

        before = await applied()
        await subscribe(api, topic)
        await holding(api, "SPY", 2)
        await send("SPY", record(2))
        assert (await holding(api, "SPY", 3))["version"] == 2
        assert (len(failures), await applied() - before) == (1, 4)
        counts = await counted(api, topic, 4)
        assert counts["applied"] + counts["duplicate"] == 4


async def test_reading_a_topic_again_does_not_undo_a_rollback_or_a_delete(tmp_path, tiny, kafka, topic, send):
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await send("SPY", *records(5), record(0, symbol="GONE"))
        await subscribe(api, topic)
        await holding(api, "SPY", 5)
        await holding(api, "GONE", 1)
        await api.ok("POST", path("SPY", "rollback"), {"records": 2})
        await api.ok("DELETE", path("GONE"))
        await api.ok("DELETE", f"/v1/subscriptions/{topic}")
        await subscribe(api, topic, standing=STANDING)
        assert (await api.until("SPY", lambda info: info["standing"]))["records"] == 3
        assert (await api.send("GET", path("GONE"))).status_code == 404


async def test_records_reach_a_session_that_another_worker_owns(tmp_path, tiny, kafka, redis_url, topic, send):
    async with serving(tmp_path, tiny, redis=redis_url) as owner, serving(tmp_path, tiny, redis=redis_url, kafka=kafka):
        await owner.create(bars=3)
        await subscribe(owner, topic)
        await send("SPY", *records(3, 6))
        assert (await holding(owner, "SPY", 6))["as_of"] == "2023-11-14T22:18:20Z"


@pytest.mark.parametrize(("profile", "changes"), [(FIRES, False), (NEVER_FIRES, False), (FIRES, True)])
async def test_the_output_topic_carries_what_a_listener_hears(tmp_path, tiny, kafka, topic, send, profile, changes):
    output = f"{topic}-answers"
    async with serving(tmp_path, tiny, kafka=kafka) as api, api.listen() as next_event:
        await subscribe(api, topic, profile=profile, output={"topic": output, "changes": changes})
        heard = []
        for minute in range(1, 20):
            await send("SPY", [record(each, 100 + each * 37 % 11) for each in (minute - 1, minute)])
            heard.append({name: value for name, value in (await next_event()).items() if name != "id"})
        expected = [event for event in heard if event["changed"] or not changes]
        async with AIOKafkaConsumer(output, bootstrap_servers=kafka, auto_offset_reset="earliest") as consumer:
            messages = [await eventually(consumer.getone) for _ in expected]
            place = TopicPartition(output, messages[-1].partition)
            assert (await consumer.end_offsets([place]))[place] == len(expected) > 1
    assert [(message.key, json.loads(message.value)) for message in messages] == [(b"SPY", each) for each in expected]


async def test_after_a_restart_the_current_answers_are_written_again(tmp_path, tiny, kafka, topic, send):
    output = f"{topic}-answers"
    await send("SPY", records(5))
    async with AIOKafkaConsumer(output, bootstrap_servers=kafka, auto_offset_reset="earliest") as consumer:
        for _ in range(2):
            async with serving(tmp_path, tiny, kafka=kafka) as api:
                await subscribe(api, topic, output={"topic": output})
                assert json.loads((await eventually(consumer.getone)).value)["version"] == 1


async def test_a_log_that_was_cut_short_is_read_again_and_new_records_are_not_taken_for_old(
    tmp_path, tiny, kafka, topic, send, caplog
):
    await send("SPY", *records(3))
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await subscribe(api, topic)
        (source,) = (await holding(api, "SPY", 3))["offsets"]
    # As if 500 messages had been read, and a replica with only the first three had then become the leader.
    store = EmbeddedStore(tmp_path)
    stored, state = await Subscriptions(store).get(topic), (await store.snapshot("SPY", whole=True)).checkpoint
    resume = ResumeOffset(offset=500, log=state.logs[source], era=0)
    await Subscriptions(store).offsets.write(stored, {source: resume})
    far = Delivery(topic=topic, partition=int(source.rpartition(":")[2]), offset=499, records=[bar(2)])
    state, _ = apply(state, empty_feed(stored, 0).model_copy(update={"deliveries": [far]}))
    await commit(store, await store.acquire("SPY", "a", 60), state)
    await store.close()
    await send("SPY", record(3))
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await holding(api, "SPY", 4)
    assert "below the 500 already read" in caplog.text


async def test_a_topic_that_was_made_anew_is_read_from_its_start_however_long_it_is(tmp_path, tiny, kafka, topic, send):
    await send("SPY", *records(3))
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await subscribe(api, topic)
        await holding(api, "SPY", 3)
    async with kafka_admin(kafka) as admin:
        await admin.delete_topics([topic])
    await create_topics(kafka, {topic: 4})
    async with AIOKafkaProducer(bootstrap_servers=kafka) as producer:
        for each in records(3, 9):
            await producer.send_and_wait(topic, json.dumps(each).encode(), b"SPY")
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await holding(api, "SPY", 9)


async def test_messages_that_kafka_deleted_unread_are_counted_and_a_short_retention_is_reported(
    tmp_path, tiny, kafka, topic, send, caplog
):
    await create_topics(kafka, {topic: 1}, {"retention.ms": "3600000"})
    await send("SPY", record(0))
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await subscribe(api, topic)
        await holding(api, "SPY", 1)
        await eventually(lambda: "set retention.ms to at least 86400000" in caplog.text)
        before = await api.metric("headstart_lost_messages_total")
    await send("SPY", *records(1, 6))
    async with kafka_admin(kafka) as admin:
        await admin.delete_records({TopicPartition(topic, 0): RecordsToDelete(4)})
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await holding(api, "SPY", 3)
        assert await api.metric("headstart_lost_messages_total") - before == 3


async def test_a_symbol_past_the_limit_on_sessions_goes_to_the_dead_letters_and_stalls_nothing(
    tmp_path, tiny, kafka, topic, send
):
    await send("SPY", record(0))
    async with serving(tmp_path, tiny, kafka=kafka, max_sessions=1) as api:
        await subscribe(api, topic, dead_letters=f"{topic}-dead")
        await holding(api, "SPY", 1)
        await send("SPY", record(0, symbol="QQQ"), record(1))
        await holding(api, "SPY", 2)
        async with AIOKafkaConsumer(f"{topic}-dead", bootstrap_servers=kafka, auto_offset_reset="earliest") as dead:
            assert b"--max-sessions" in dict((await eventually(dead.getone)).headers)["headstart-reason"]


@pytest.mark.parametrize("rebalance", [False, True])
async def test_a_backlog_of_many_fetches_is_one_commit_and_counts_once(
    tmp_path, tiny, kafka, topic, send, monkeypatch, rebalance
):
    fetch, rebalanced = Reading._fetch, []

    async def fetch_and_perhaps_rebalance(self):
        await fetch(self)
        lanes, listener = self.assignment.merge.lanes if self.assignment else {}, self.check.__self__
        if rebalance and not rebalanced and sum(len(lane.held) for lane in lanes.values()) >= 15:
            rebalanced.extend(self.offsets.placed)
            await listener.on_partitions_revoked(rebalanced)
            await listener.on_partitions_assigned(rebalanced)

    monkeypatch.setattr(Reading, "_fetch", fetch_and_perhaps_rebalance)
    monkeypatch.setattr(fetching, "MESSAGES_PER_FETCH", 5)
    monkeypatch.setattr(fetching, "MESSAGES_A_STEP", 5)
    await send("SPY", *records(30))
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await subscribe(api, topic, standing={"mean": {"expression": "sma(close, 30)"}})
        assert +await counted(api, topic, 30) == {"applied": 30}
        answer = await api.ask(expression="sma(close, 30)", mode="ready")
        assert (answer["value"], answer["version"]) == (114.5, 1)
    assert bool(rebalanced) == rebalance
