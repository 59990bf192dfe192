"""Takes committed messages from Kafka, within limits on their number and their size."""

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from headstart.infra.kafka.broker import Broker
from headstart.ingest.kafka.topics import REQUEST_TIMEOUT_MS

POLL_MS = 500
MESSAGES_PER_FETCH = 8000
# Kafka's own limits are on compressed bytes, which can be a thousandth of these.
BYTES_PER_FETCH = 16 * 2**20
MESSAGES_A_STEP = 16

Polled = dict[TopicPartition, list[ConsumerRecord]]


def new_consumer(broker: Broker, **options: object) -> AIOKafkaConsumer:
    """A subscription and a rebuild both read with this, so that they see the same messages."""
    return AIOKafkaConsumer(
        **broker.client_options(),
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        request_timeout_ms=REQUEST_TIMEOUT_MS,
        **options,
    )


async def fetch(consumer: AIOKafkaConsumer) -> Polled:
    """Only the first step waits. The others take what has arrived, so no rebalance can come between them."""
    polled: Polled = {}
    count = size = 0
    while count < MESSAGES_PER_FETCH and size < BYTES_PER_FETCH:
        step = await consumer.getmany(timeout_ms=0 if polled else POLL_MS, max_records=MESSAGES_A_STEP)
        if not step:
            break
        for partition, messages in step.items():
            polled.setdefault(partition, []).extend(messages)
            count += len(messages)
            size += sum(len(message.value or b"") for message in messages)
    return polled
