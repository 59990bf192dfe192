"""Backlogs, replays and rebuilds on several topics, against a real broker."""

import asyncio
import json
import random
import time
from datetime import datetime, timedelta
from itertools import groupby

import pytest
from aiokafka import TopicPartition

from headstart.infra.kafka.broker import Broker
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.tasks.background import in_background
from headstart.ingest.kafka import consumer, fetching, merge, poll_writer, reading
from headstart.ingest.kafka.consumer import Consumer
from headstart.ingest.kafka.producer import KafkaMessage, producer
from headstart.schemas.errors import Overloaded
from headstart.schemas.records import Bar
from headstart.schemas.subscriptions import SubscriptionInfo
from tests.ingest.kafka.test_any_way_in import DAY, Sessions
from tests.ingest.kafka.test_consumer import counted, holding, subscribe
from tests.ingest.kafka.test_isolation import rebuilt
from tests.support.api import eventually, path, serving
from tests.support.data import START, record, records
from tests.support.lessons import save_lesson
from tests.support.servers import create_topics

NEWS = {"question": "Is the news good or bad?", "choices": ["good", "bad"], "about": "headline"}


async def write(kafka, topic, values):
    async with producer(Broker(kafka), topic) as send:
        await send(KafkaMessage(b"SPY", json.dumps(value).encode()) for value in values)


def read_little_ahead(monkeypatch):
    monkeypatch.setattr(merge, "HELD_BYTES", 100 * merge.RECORD_BYTES)
    monkeypatch.setattr(fetching, "MESSAGES_PER_FETCH", 32)


async def texts_by_answer(api, each):
    """Finds headlines that the random model calls good, and others that it calls bad."""
    await api.create("PROBE")
    await api.ok("PUT", path("PROBE", "standing", "news"), NEWS)
    found, draws = {"good": [], "bad": []}, random.Random(0)
    for number in range(300):
        text = " ".join(draws.choices(["rising", "falling", "up", "down", "high", "low"], k=3)) + f" {number}"
        await api.push("PROBE", [{"time": START + 600 + number, "text": text}])
        found[(await api.ask("PROBE", **NEWS))["answer"]].append(text)
        if min(map(len, found.values())) >= each:
            break
    return found


async def test_a_replay_of_two_topics_fires_as_the_live_feed_does(
    tmp_path, tiny, tiny_model, kafka, topic, monkeypatch
):
    save_lesson(tiny_model, tmp_path, NEWS, seed=1, with_symbols=False)
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        texts = await texts_by_answer(api, 15)
        news = [{"time": START + 1200 * n + 90, "text": texts["good" if n % 2 else "bad"][n // 2]} for n in range(30)]
        bars = [record(minute, 96 if minute % 20 == 10 else 100) for minute in range(600)]
        await create_topics(kafka, topics := {topic: 1, f"{topic}-news": 1})
        await api.ok("PUT", "/v1/alerts/dip", {"when": 'close < 97 and answer("news") == "bad"'})
        for turn, way in enumerate(("live", "replayed", "replayed in small parts")):
            name, session_id = f"{topic}-{turn}", f"SPY@{turn}"
            if way == "replayed in small parts":
                read_little_ahead(monkeypatch)
            await subscribe(api, name, topics=list(topics), standing={"news": NEWS}, session_id=f"{{symbol}}@{turn}")
            for number, headline in enumerate(news if way == "live" else ()):
                await write(kafka, topic, bars[20 * number : 20 * number + 1])
                await write(kafka, f"{topic}-news", [headline])
                await write(kafka, topic, bars[20 * number + 1 : 20 * number + 20])
                await counted(api, name, 21 * (number + 1))
            assert +await counted(api, name, 630) == {"applied": 630}
            await api.ready(session_id)

            async def fired(session_id=session_id):
                rows = (await api.ok("GET", path(session_id, "history?kind=alert")))["answers"]
                return len(rows) >= 15 and rows

            times = [datetime.fromisoformat(row["as_of"]).timestamp() for row in await eventually(fired)]
            assert sorted(times) == [START + 60 * minute for minute in range(10, 600, 40)]


@pytest.mark.parametrize("subscriptions", [1, 2])
async def test_a_rebuild_merges_its_topics_whatever_their_names(
    tmp_path, tiny, kafka, topic, subscriptions, monkeypatch
):
    read_little_ahead(monkeypatch)
    live, past = f"{topic}-live", f"{topic}-past"
    await write(kafka, past, records(300))
    await write(kafka, live, records(300, 400))
    standing = {"mean": {"expression": "sma(close, 400)"}}
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        for topics, held in [([live, past], 400)] if subscriptions == 1 else [([past], 300), ([live], 400)]:
            await subscribe(api, topics[0], topics=topics, standing=standing)
            await holding(api, "SPY", held)
        await api.ok("POST", path("SPY", "rollback"), {"records": 5})
        status = await rebuilt(api, "SPY")
        assert (status["state"], status["records"], (await api.session())["records"]) == ("done", 400, 400)
        assert (await api.ask(expression="sma(close, 400)"))["value"] == 299.5


async def until_read(subscriptions, name, read):
    async def check():
        return (await subscriptions.counts(name)).read >= read

    await eventually(check)
    return await subscriptions.counts(name)


async def test_two_workers_commit_prices_and_headlines_in_the_order_of_time(tmp_path, kafka, topic, monkeypatch):
    read_little_ahead(monkeypatch)
    store, taken, readers = EmbeddedStore(tmp_path), [], []

    class Noting(Sessions):
        async def mutate(self, session_id, mutation, key=None):
            outcome = await super().mutate(session_id, mutation)
            for each in (one for delivery in mutation.deliveries for one in delivery.records):
                taken.append((each.time.timestamp() + 60 * isinstance(each, Bar), not isinstance(each, Bar)))
            return outcome

    async def poll_once_both_have_a_partition(self, source, poll=Consumer._poll):
        await (poll(self, source) if [len(each.partitions) for each in readers] == [1, 1] else asyncio.sleep(0.02))

    monkeypatch.setattr(Consumer, "_poll", poll_once_both_have_a_partition)
    await create_topics(kafka, {topic: 1, f"{topic}-news": 1})
    await write(kafka, topic, records(600))
    await write(kafka, f"{topic}-news", [{"time": START + 1200 * n + 60, "text": f"News {n}"} for n in range(30)])
    subscriptions, owner = Subscriptions(store), Noting(store)
    await subscriptions.put(SubscriptionInfo(name=topic, topics=[topic, f"{topic}-news"]))
    readers += [Consumer(Broker(kafka), await subscriptions.get(topic), subscriptions, owner, n, DAY) for n in "ab"]
    async with in_background(*(each.run() for each in readers)):
        counts = await until_read(subscriptions, topic, 630)
    await store.close()
    assert (counts.applied, len(list(groupby(kind for _, kind in taken)))) == (630, 61)
    assert taken == sorted(taken)


async def test_a_feed_is_sent_again_while_its_session_is_overloaded_and_the_worker_stays_in_its_group(
    tmp_path, kafka, topic, monkeypatch
):
    monkeypatch.setattr(consumer, "POLL_INTERVAL_MS", 4000)
    monkeypatch.setattr(poll_writer, "OVERLOADED_SECONDS", 0.1)
    store, tries, stayed = EmbeddedStore(tmp_path), [], []

    class Busy(Sessions):
        async def mutate(self, session_id, mutation, key=None):
            tries.append(mutation)
            if len(tries) < 70:
                raise Overloaded("too many records wait for the model")
            stayed.append(reader._consumer._coordinator.generation > 0)
            return await super().mutate(session_id, mutation)

    await write(kafka, topic, [records(10)])
    await (subscriptions := Subscriptions(store)).put(SubscriptionInfo(name=topic, topics=[topic]))
    reader = Consumer(Broker(kafka), await subscriptions.get(topic), subscriptions, Busy(store), "w", DAY)
    async with in_background(reader.run()):
        counts = await until_read(subscriptions, topic, 10)
    await store.close()
    assert (counts.applied, stayed, tries == tries[:1] * 70) == (10, [True], True)


async def test_live_data_passes_a_partition_that_is_behind_and_old_data_waits_for_it(
    tmp_path, kafka, topic, monkeypatch
):
    monkeypatch.setattr(merge, "PATIENCE_SECONDS", float("inf"))
    monkeypatch.setattr(reading, "LIVE_AGE", timedelta(days=1))
    stuck, fetch = {TopicPartition(f"{topic}-past", 0): 0}, reading.fetch
    monkeypatch.setattr(reading, "fetch", lambda client, rooms, wait_ms: fetch(client, rooms | stuck, wait_ms))
    await create_topics(kafka, topics := {f"{topic}-{name}": 1 for name in ("past", "live", "old")})
    await (subscriptions := Subscriptions(store := EmbeddedStore(tmp_path))).put(
        SubscriptionInfo(name=topic, topics=list(topics))
    )
    reader = Consumer(Broker(kafka), await subscriptions.get(topic), subscriptions, owner := Sessions(store), "w", DAY)
    async with in_background(reader.run()):
        await eventually(
            lambda: reader._reading and reader._reading.assignment and reader._reading.assignment.merge.caught_up
        )
        await write(kafka, f"{topic}-past", [record(0, symbol="OLD")])
        await write(kafka, f"{topic}-old", [record(1, symbol="OLD")])
        await write(kafka, f"{topic}-live", [{"symbol": "LIVE", "time": int(time.time()), "close": 1}])
        assert ((await until_read(subscriptions, topic, 1)).read, list(owner.states)) == (1, ["LIVE"])
        stuck.clear()
        assert (await until_read(subscriptions, topic, 3)).applied == 3
    await store.close()
