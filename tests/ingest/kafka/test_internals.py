"""The private parts of aiokafka that we use are where we expect them, in the release series that is pinned."""

import asyncio

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from headstart.infra.kafka.broker import Broker
from headstart.ingest.kafka.internals import (
    assignment_number,
    close_consumer,
    close_producer,
    set_fetch_wait,
    stay_in_group,
)
from headstart.ingest.kafka.topics import Topics
from tests.support.api import eventually
from tests.support.servers import create_topics


async def test_a_consumer_whose_stop_hangs_is_closed_all_the_same(kafka, monkeypatch):
    monkeypatch.setattr("headstart.ingest.kafka.internals.STOP_SECONDS", 0)
    consumer = AIOKafkaConsumer(bootstrap_servers=kafka)
    await consumer.start()
    await consumer.topics()
    connections, stop = list(consumer._client._conns.values()), consumer.stop
    assert any(each.connected() for each in connections)
    consumer.stop = asyncio.Event().wait
    await close_consumer(consumer)
    assert not any(each.connected() for each in connections)
    await stop()


async def test_a_producers_sender_has_ended_before_stop_can_wait_for_it(kafka):
    producer, ended = AIOKafkaProducer(bootstrap_servers=kafka), []
    await producer.start()
    stop = producer.stop
    producer.stop = lambda: ended.append(producer._sender.sender_task.done()) or stop()
    await close_producer(producer)
    assert ended == [True]


async def test_our_own_metadata_request_gives_each_topic_its_id(kafka, topic):
    await create_topics(kafka, dict.fromkeys(names := [topic, f"{topic}-other"], 1))
    async with Topics(Broker(kafka)) as topics:
        ids = await eventually(lambda: both(topics.ids([*names, f"{topic}-absent"])))
    assert ids.keys() == set(names)
    assert len({bytes.fromhex(each) for each in ids.values()} - {bytes(16)}) == 2


async def both(asking):
    ids = await asking
    return len(ids) >= 2 and ids


async def test_a_member_has_a_generation_a_clock_of_idleness_and_a_wait_for_its_fetches(kafka, topic):
    await create_topics(kafka, {topic: 1})
    async with AIOKafkaConsumer(topic, bootstrap_servers=kafka, group_id=topic, fetch_max_wait_ms=7) as consumer:
        await eventually(consumer.assignment)
        assert (assignment_number(consumer) > 0, consumer._fetcher._fetch_max_wait_ms) == (True, 7)
        set_fetch_wait(consumer, 9)
        before = consumer._subscription._last_fetch_ended
        stay_in_group(consumer)
        assert (consumer._subscription._last_fetch_ended > before, consumer._fetcher._fetch_max_wait_ms) == (True, 9)
