"""A poll's size, against a real broker."""

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from headstart.ingest.kafka import fetching
from tests.support.servers import create_topics


async def test_messages_that_compress_well_come_in_several_polls_and_all_in_order(kafka, topic, monkeypatch):
    monkeypatch.setattr(fetching, "BYTES_PER_FETCH", 32 * 10_000)
    await create_topics(kafka, {topic: 1})
    async with AIOKafkaProducer(bootstrap_servers=kafka, compression_type="gzip") as producer:
        for _ in range(100):
            await producer.send(topic, b" " * 10_000)
    polls = []
    async with AIOKafkaConsumer(topic, bootstrap_servers=kafka, auto_offset_reset="earliest") as consumer:
        while sum(map(len, polls)) < 100:
            polls.append((await fetching.fetch(consumer, {}, 500)).get(TopicPartition(topic, 0), []))
    assert max(map(len, polls)) == 32
    assert [message.offset for poll in polls for message in poll] == list(range(100))
