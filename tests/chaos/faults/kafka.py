"""A broker that dies, and topics that lose their messages."""

import asyncio
import signal

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import RecordsToDelete

from headstart.ingest.kafka.fetching import POLL_MS
from tests.chaos.load import KAFKA_FED, PARTITIONS, records_of
from tests.support.servers import create_topics, kafka_admin


async def restart_broker(stage):
    stage.cluster.kill_kafka()
    await stage.cluster.start_kafka()


async def truncate_topic(stage):
    """Retention overtakes the workers, and takes three rounds of records that they have not read."""
    async with (
        stage.drained(),
        kafka_admin(stage.cluster.kafka) as admin,
        AIOKafkaConsumer(bootstrap_servers=stage.cluster.kafka) as consumer,
    ):
        await stage.note_counts("s", {"read": stage.load.due["read"]})
        for worker in stage.cluster.workers:
            worker.signal(signal.SIGSTOP)
        # Until the fetches that were waiting have come back empty.
        await asyncio.sleep(2 * POLL_MS / 1000)
        for _ in range(3):
            await stage.load.produce_round()
        ends = await consumer.end_offsets([TopicPartition("bars", each) for each in range(PARTITIONS["bars"])])
        await admin.delete_records({partition: RecordsToDelete(end) for partition, end in ends.items()})
        _emptied(stage)
        stage.load.due["read"] -= 3 * len(KAFKA_FED) * len(records_of(0))
        stage.note("unread", records={key: [last - 2, last - 1, last] for key, last in stage.left_the_log.items()})
        for worker in stage.cluster.workers:
            worker.signal(signal.SIGCONT)


async def recreate_topic(stage):
    async with stage.drained(), kafka_admin(stage.cluster.kafka) as admin:
        await stage.note_counts("s", {"read": stage.load.due["read"]})
        await admin.delete_topics(["bars"])
        await asyncio.sleep(stage.draws.choice([0, 0, 4]))
        await create_topics(stage.cluster.kafka, {"bars": PARTITIONS["bars"]})
        await stage.load.connect_producer()
        _emptied(stage)


def _emptied(stage):
    stage.left_the_log = {session: stage.load.sent[session] for session in KAFKA_FED}
    stage.load.in_topic["bars"].clear()
