"""Copies messages that could not be taken to a topic of their own, with the reason.

A letter goes to the store first, and from there to the topic. So a topic that fails loses none, and holds up no poll.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, suppress

from aiokafka import ConsumerRecord

from headstart.infra.kafka.broker import Broker
from headstart.infra.kafka.subscription_warnings import SubscriptionWarnings
from headstart.infra.kafka.waiting_letters import Label, Letter, WaitingLetters, is_full
from headstart.infra.process import metrics
from headstart.infra.store.base import Store
from headstart.ingest.kafka.poll import Poll
from headstart.ingest.kafka.producer import KafkaMessage, Send, producer
from headstart.schemas.errors import Unavailable
from headstart.schemas.subscriptions import StoredSubscription

log = logging.getLogger(__name__)

LOGGED_A_POLL = 10
REASON_HEADER = "headstart-reason"
LOOK_SECONDS = 1
BUNDLE_BYTES = 256 * 2**10
# While the topic fails, so many small bundles are made into larger ones, which keeps their list short.
SMALL_BUNDLES = 32
# A broker's default limit is 1 MiB, and a letter over it would be refused for ever.
VALUE_BYTES, KEY_BYTES = 900_000, 10_000


class DeadLetters:
    def __init__(self, broker: Broker, store: Store, stored: StoredSubscription) -> None:
        self._broker = broker
        self._topic = stored.subscription.dead_letters
        self._waiting = WaitingLetters(store, stored)
        self._warnings = SubscriptionWarnings(store, stored)
        self._arrived = asyncio.Event()
        self._sent: dict[str, int] = {}
        """For the bundle that is being sent, or that failed, how many of its letters the topic has taken."""

    async def keep(self, poll: Poll, still_working: Callable[[], object]) -> None:
        """Logs, counts and stores each message that had a bad record, once however many it had."""
        if not poll.problems:
            return
        places = ((each, poll.problems.get((each.source, each.message.offset))) for each in poll.messages)
        bad = [(decoded, reasons) for decoded, reasons in places if reasons]
        metrics.BAD_MESSAGES.inc(len(bad))
        for each, reasons in bad[:LOGGED_A_POLL]:
            log.warning("skipped bad record(s) in %s at offset %d: %s", each.source, each.message.offset, reasons[0])
        if len(bad) > LOGGED_A_POLL:
            log.warning("and %d more messages with bad records", len(bad) - LOGGED_A_POLL)
        for bundle in _bundled(_letter(each.message, reasons) for each, reasons in bad) if self._topic else ():
            while is_full((await self._waiting.labels()).values()):
                still_working()
                await asyncio.sleep(LOOK_SECONDS)
            await self._waiting.add(bundle)
            self._arrived.set()
            still_working()

    async def forward(self, is_my_turn: Callable[[], bool]) -> None:
        """Moves letters from the store to the topic, until that fails. One worker does so for all."""
        try:
            async with AsyncExitStack() as stack:
                send: Send | None = None
                while True:
                    self._arrived.clear()
                    for name in await self._waiting.labels() if self._topic and is_my_turn() else ():
                        send = send or await stack.enter_async_context(producer(self._broker, str(self._topic)))
                        await self._send(name, send)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._arrived.wait(), LOOK_SECONDS)
        except Unavailable as error:
            await self._warnings.report_letters(str(error))
            await self._gather_small(await self._waiting.labels())
            raise

    async def _send(self, name: str, send: Send) -> None:
        """A bundle that has failed goes letter by letter, or each try would repeat those that the topic does take."""
        letters = [KafkaMessage(each.key, each.value, each.headers) for each in await self._waiting.read(name)]
        step = 1 if name in self._sent else len(letters)
        while (sent := self._sent.setdefault(name, 0)) < len(letters):
            await send(letters[sent : sent + step])
            self._sent[name] += step
        await self._warnings.report_letters(None)
        await self._waiting.remove([name])
        del self._sent[name]

    async def _gather_small(self, labels: Mapping[str, Label]) -> None:
        small = [name for name, label in labels.items() if label.size < BUNDLE_BYTES // 2 and name not in self._sent]
        if len(small) > SMALL_BUNDLES:
            letters = [letter for name in small for letter in await self._waiting.read(name)]
            since = labels[small[0]].since
            made = [await self._waiting.add(each, since + place * 1e-6) for place, each in enumerate(_bundled(letters))]
            await self._waiting.remove([name for name in small if name not in made])


def _letter(message: ConsumerRecord, reasons: list[str]) -> Letter:
    headers = {"topic": message.topic, "partition": message.partition, "offset": message.offset}
    headers["reason"] = "; ".join(reasons)[:1000]
    if len(message.value) > VALUE_BYTES:
        headers["cut-from"] = len(message.value)
    named = [(f"headstart-{name}", str(value).encode(errors="replace")) for name, value in headers.items()]
    return Letter(key=message.key and message.key[:KEY_BYTES], value=message.value[:VALUE_BYTES], headers=named)


def _bundled(letters: Iterable[Letter]) -> Iterator[list[Letter]]:
    bundle: list[Letter] = []
    size = 0
    for letter in letters:
        bundle.append(letter)
        if (size := size + letter.size) >= BUNDLE_BYTES:
            yield bundle
            bundle = []
            size = 0
    if bundle:
        yield bundle
