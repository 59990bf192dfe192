"""Writes messages that could not be taken to a topic of their own, with the reason."""

import asyncio
import logging
from collections import deque

from aiokafka import ConsumerRecord

from headstart.infra.kafka.broker import Broker
from headstart.infra.process import metrics
from headstart.ingest.kafka.poll import Poll, source_of
from headstart.ingest.kafka.producer import KafkaMessage, producer
from headstart.schemas.errors import Unavailable

log = logging.getLogger(__name__)

LOGGED_A_POLL = 10
REASON_HEADER = "headstart-reason"
QUEUED_BYTES = 32 * 2**20
OVERHEAD_BYTES = 500
FLUSH_SECONDS = 5
# A broker's default limit is 1 MiB, and a letter over it would be refused for ever.
VALUE_BYTES, KEY_BYTES = 900_000, 10_000


class DeadLetters:
    """A poll waits for its letters, so that a kill loses none. Once the topic fails, none waits until it is back."""

    def __init__(self, broker: Broker, topic: str) -> None:
        self._broker, self._topic = broker, topic
        self._queued: deque[KafkaMessage] = deque()
        self._size = 0
        self._arrived, self._flushed = asyncio.Event(), asyncio.Event()
        self._failing = False

    async def offer(self, message: ConsumerRecord, reason: str) -> bool:
        """Says whether the queue had room."""
        headers = {"topic": message.topic, "partition": message.partition, "offset": message.offset}
        headers |= {
            "reason": reason[:1000],
            **({"cut-from": len(message.value)} if message.value[VALUE_BYTES:] else {}),
        }
        named = [(f"headstart-{name}", str(value).encode(errors="replace")) for name, value in headers.items()]
        letter = KafkaMessage(message.key and message.key[:KEY_BYTES], message.value[:VALUE_BYTES], named)
        if self._size + _size_of(letter) > QUEUED_BYTES:
            await self.flush()
        if has_room := self._size + _size_of(letter) <= QUEUED_BYTES:
            self._queued.append(letter)
            self._size += _size_of(letter)
            self._arrived.set()
        return has_room

    async def flush(self) -> None:
        if self._queued and not self._failing:
            self._flushed.clear()
            try:
                await asyncio.wait_for(self._flushed.wait(), FLUSH_SECONDS)
            except TimeoutError:
                self._failing = True

    async def run(self) -> None:
        """Ends at any failure. The next run starts with the letters that were not acknowledged."""
        await self._arrived.wait()
        try:
            async with producer(self._broker, self._topic) as send:
                while True:
                    await self._arrived.wait()
                    await send(letters := list(self._queued))
                    for _ in letters:
                        self._size -= _size_of(self._queued.popleft())
                    if not self._queued:
                        self._arrived.clear()
                        self._failing = False
                        self._flushed.set()
        except Unavailable:
            self._failing = True
            self._flushed.set()
            raise


async def report(poll: Poll, dead_letters: DeadLetters | None) -> None:
    """Logs, counts and copies each message that had a bad record, once however many it had."""
    bad = [each for each in poll.messages if (source_of(each), each.offset) in poll.problems] if poll.problems else []
    metrics.BAD_MESSAGES.inc(len(bad))
    uncopied = 0
    for number, message in enumerate(bad):
        reasons = poll.problems[source_of(message), message.offset]
        if number < LOGGED_A_POLL:
            log.warning("skipped bad record(s) in %s at offset %d: %s", source_of(message), message.offset, reasons[0])
        if dead_letters and not await dead_letters.offer(message, "; ".join(reasons)):
            uncopied += 1
    if len(bad) > LOGGED_A_POLL:
        log.warning("and %d more messages with bad records", len(bad) - LOGGED_A_POLL)
    if uncopied:
        log.error("%d of those messages were not copied, because the dead-letter topic cannot be written", uncopied)
    if dead_letters:
        await dead_letters.flush()


def _size_of(letter: KafkaMessage) -> int:
    return len(letter.value) + len(letter.key or b"") + OVERHEAD_BYTES
