"""Writes messages that could not be taken to a topic of their own, with the reason."""

import asyncio
import logging
from collections import deque

from aiokafka import ConsumerRecord

from headstart.infra import metrics
from headstart.infra.broker import Broker
from headstart.ingest.kafka.poll import Poll, source_of
from headstart.ingest.kafka.producer import KafkaMessage, producer

log = logging.getLogger(__name__)

LOGGED_A_POLL = 10
REASON_HEADER = "headstart-reason"
QUEUED_BYTES = 32 * 2**20
OVERHEAD_BYTES = 500
# A broker's default limit is 1 MiB, and a letter over it would be refused for ever.
VALUE_BYTES, KEY_BYTES = 900_000, 10_000


class DeadLetters:
    """No partition waits for this topic. What does not fit the queue is only logged, and stays where it was."""

    def __init__(self, broker: Broker, topic: str) -> None:
        self._broker, self._topic = broker, topic
        self._queued: deque[KafkaMessage] = deque()
        self._size = 0
        self._arrived = asyncio.Event()

    def offer(self, message: ConsumerRecord, reason: str) -> None:
        headers = {"topic": message.topic, "partition": message.partition, "offset": message.offset}
        headers |= {
            "reason": reason[:1000],
            **({"cut-from": len(message.value)} if message.value[VALUE_BYTES:] else {}),
        }
        named = [(f"headstart-{name}", str(value).encode(errors="replace")) for name, value in headers.items()]
        letter = KafkaMessage(message.key and message.key[:KEY_BYTES], message.value[:VALUE_BYTES], named)
        if self._size + _size_of(letter) <= QUEUED_BYTES:
            self._queued.append(letter)
            self._size += _size_of(letter)
            self._arrived.set()

    async def run(self) -> None:
        """Ends at any failure. The next run starts with the letters that were not acknowledged."""
        await self._arrived.wait()
        async with producer(self._broker, self._topic) as send:
            while True:
                await self._arrived.wait()
                await send(letters := list(self._queued))
                for _ in letters:
                    self._size -= _size_of(self._queued.popleft())
                if not self._queued:
                    self._arrived.clear()


def report(poll: Poll, dead_letters: DeadLetters | None) -> None:
    """Logs, counts and copies each message that had a bad record, once however many it had."""
    bad = [each for each in poll.messages if (source_of(each), each.offset) in poll.problems] if poll.problems else []
    metrics.BAD_MESSAGES.inc(len(bad))
    for number, message in enumerate(bad):
        reasons = poll.problems[source_of(message), message.offset]
        if number < LOGGED_A_POLL:
            log.warning("skipped bad record(s) in %s at offset %d: %s", source_of(message), message.offset, reasons[0])
        if dead_letters:
            dead_letters.offer(message, "; ".join(reasons))
    if len(bad) > LOGGED_A_POLL:
        log.warning("and %d more messages with bad records", len(bad) - LOGGED_A_POLL)


def _size_of(letter: KafkaMessage) -> int:
    return len(letter.value) + len(letter.key or b"") + OVERHEAD_BYTES
