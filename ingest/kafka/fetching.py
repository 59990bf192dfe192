"""Takes committed messages from Kafka, within limits on their number and their size."""

from collections.abc import Mapping

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from headstart.infra.kafka.broker import Broker
from headstart.ingest.kafka.topics import REQUEST_TIMEOUT_MS

POLL_MS = 500
# How long a fetch waits while there is other work to do.
BUSY_POLL_MS = 50
MESSAGES_PER_FETCH = 8000
# Kafka's own limits are on compressed bytes, which can be a thousandth of these.
BYTES_PER_FETCH = 16 * 2**20
MESSAGES_A_STEP = 16
# To aiokafka, an empty list of partitions means all of them.
_NO_PARTITION = TopicPartition("", -1)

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


async def fetch(consumer: AIOKafkaConsumer, rooms: Mapping[TopicPartition, int], wait_ms: int) -> Polled:
    """Takes from each partition about as many bytes as it has room for. What is left stays with the client, unread.

    Only the first step waits. The others take what has arrived, so no rebalance can come between them.
    """
    polled: Polled = {}
    left = dict(rooms)
    wanted = _with_room(left)
    count = size = 0
    while count < MESSAGES_PER_FETCH and size < BYTES_PER_FETCH:
        step = await consumer.getmany(*wanted, timeout_ms=0 if polled else wait_ms, max_records=MESSAGES_A_STEP)
        if not step:
            break
        for partition, messages in step.items():
            polled.setdefault(partition, []).extend(messages)
            taken = sum([len(message.value or b"") for message in messages])
            count += len(messages)
            size += taken
            left[partition] = left.get(partition, BYTES_PER_FETCH) - taken
            if left[partition] <= 0:
                wanted = _with_room(left)
    return polled


def _with_room(rooms: Mapping[TopicPartition, int]) -> list[TopicPartition]:
    """While all have room, none is named, so that one which is assigned during the wait is read at once."""
    wanted = [partition for partition, room in rooms.items() if room > 0]
    return [] if len(wanted) == len(rooms) else [_NO_PARTITION, *wanted]
