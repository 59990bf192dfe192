"""Topics that a broker will not create, and symbols on several partitions."""

import asyncio
import json

import pytest
from aiokafka import AIOKafkaConsumer
from confluent_kafka import Producer

from headstart.infra.kafka.subscription_warnings import PartitionReport, SubscriptionWarnings
from headstart.infra.store.embedded import EmbeddedStore
from tests.headstart.cli.test_commands import run
from tests.ingest.kafka.test_any_way_in import STORED
from tests.ingest.kafka.test_consumer import holding, subscribe
from tests.ingest.kafka.test_registry import until_no_warning, warnings, write
from tests.support.api import eventually, serving
from tests.support.data import START, bar, record, write_bars
from tests.support.servers import create_topics, kafka_broker


def encoded(minute, symbol):
    return json.dumps(record(minute, symbol=symbol)).encode()


async def test_a_broker_that_creates_no_topics_is_reported_at_subscription(tmp_path, tiny, monkeypatch):
    monkeypatch.setattr("headstart.ingest.kafka.consumer.SILENCE_CHECK_SECONDS", 0.5)
    monkeypatch.setattr("headstart.infra.kafka.subscription_warnings.FIRST_LOOK_SECONDS", 240)
    (config := tmp_path / "more.properties").write_text("auto.create.topics.enable=false\n")
    with kafka_broker(tmp_path, config=config) as kafka:
        await create_topics(kafka, {"bars": 1})
        await write(kafka, "bars", 0, b"?", encoded(0, "SPY"))
        async with serving(tmp_path, tiny, kafka=kafka) as api:
            arguments = "subscribe", "bars", "later", "--name", "s", "--output", "answers", "--url", api.url
            assert (await asyncio.to_thread(run, *arguments)).stderr.splitlines() == [
                f"Warning: topic {name!r} does not exist, and the broker does not create topics: {cure}."
                for name, cure in [
                    ("later", "it is read once you create it"),
                    ("answers", "create it, or no answer is written"),
                    ("headstart.dead-letters", "create it, or give --dead-letters another topic or `off`"),
                ]
            ]
            await holding(api, "SPY", 1)
            listed = await asyncio.to_thread(run, "subscriptions", "--url", api.url)
            assert "Warning for s: topic 'later'" in listed.stderr
            await create_topics(kafka, dict.fromkeys(["later", "answers", "headstart.dead-letters"], 1))
            await write(kafka, "later", 0, encoded(1, "SPY"))
            await holding(api, "SPY", 2)
            await until_no_warning(api, "s")
            letters = AIOKafkaConsumer("headstart.dead-letters", bootstrap_servers=kafka, auto_offset_reset="earliest")
            async with letters:
                assert (await eventually(letters.getone)).value == b"?"


async def test_a_symbol_on_two_partitions_is_reported_but_not_for_a_headline(tmp_path, tiny, kafka, topic, caplog):
    await create_topics(kafka, {topic: 3})
    await write(kafka, topic, 0, encoded(0, "SPY"), encoded(0, "QQQ"))
    await write(kafka, topic, 1, json.dumps({"symbols": ["QQQ"], "time": START, "text": "News"}).encode())
    await write(kafka, topic, 2, encoded(1, "SPY"))
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await subscribe(api, topic)
        await holding(api, "QQQ", 2)
        (warning,) = await eventually(lambda: warnings(api, topic))
        assert "1 session(s) on several partitions, between which Kafka keeps no order: SPY (0, 2)." in warning
        await eventually(lambda: warning in caplog.text)


async def test_two_workers_partitions_are_seen_together_but_two_topics_are_not(tmp_path):
    store = EmbeddedStore(tmp_path)
    for source, count in [("t:0", 0), ("other:1", 0), ("t:1", 1)]:
        reporter = SubscriptionWarnings(store, STORED)
        await reporter.report_partitions({source: PartitionReport(paused=None, sessions=["SPY"])})
        assert len(await reporter.all()) == count
    await store.close()


@pytest.mark.parametrize(("ours", "theirs"), [("crc32", {}), ("murmur2", {"partitioner": "murmur2_random"})])
async def test_replay_places_symbols_as_librdkafka_does(tmp_path, kafka, topic, ours, theirs):
    symbols, places = [f"S{number}" for number in range(40)] + ["BTC/€"], {}
    await create_topics(kafka, {topic: 7, f"{topic}-theirs": 7})
    librdkafka = Producer({"bootstrap.servers": kafka, **theirs})
    for symbol in symbols:
        librdkafka.produce(
            f"{topic}-theirs", b"", symbol, on_delivery=lambda _, sent: places.update({sent.key(): sent.partition()})
        )
    assert await asyncio.to_thread(librdkafka.flush) == 0
    prices = write_bars(tmp_path / "prices.jsonl", [bar(0, symbol=symbol) for symbol in symbols])
    await asyncio.to_thread(run, "replay", prices, "--kafka", kafka, "--topic", topic, "--kafka-partitioner", ours)
    async with AIOKafkaConsumer(topic, bootstrap_servers=kafka, auto_offset_reset="earliest") as consumer:
        replayed = [await eventually(consumer.getone) for _ in symbols]
    assert {each.key: each.partition for each in replayed} == places
    assert len(set(places.values())) == 7
