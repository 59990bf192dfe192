"""Sorts one poll's messages by the sessions that they are for."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

from aiokafka import ConsumerRecord, TopicPartition

from headstart.infra import metrics
from headstart.ingest.kafka.dead_letters import REASON_HEADER, DeadLetters
from headstart.ingest.kafka.messages import decode
from headstart.schemas.mutations import Feed
from headstart.schemas.records import EVERY_SYMBOL, Delivery, Headline, Record
from headstart.schemas.sessions import SessionDefaults
from headstart.schemas.subscriptions import SubscriptionInfo

log = logging.getLogger(__name__)

# Requests get a turn after so many.
MESSAGES_AT_ONCE = 100
LOGGED_A_POLL = 10

# None stands for every session of the subscription.
Routed = list[tuple[str | None, Record]]


def source_of(place: TopicPartition | ConsumerRecord) -> str:
    return f"{place.topic}:{place.partition}"


class Dispatcher:
    def __init__(
        self,
        subscription: SubscriptionInfo,
        its_sessions: Callable[[], Awaitable[set[str]]],
        dead_letters: DeadLetters | None,
    ) -> None:
        self._subscription, self._its_sessions, self._dead_letters = subscription, its_sessions, dead_letters
        self._defaults = SessionDefaults(profile=subscription.profile, standing=subscription.standing)
        self._wanted = subscription.symbols and frozenset(subscription.symbols)
        self._messages: dict[tuple[str, int, int], ConsumerRecord] = {}
        self._bad = 0

    async def feeds(self, messages: Sequence[ConsumerRecord], logs: dict[str, str], generation: int) -> dict[str, Feed]:
        self._messages = {(message.topic, message.partition, message.offset): message for message in messages}
        self._bad, routed = 0, []
        for count, message in enumerate(messages, 1):
            routed.append((message, self._route(message)))
            if count % MESSAGES_AT_ONCE == 0:
                await asyncio.sleep(0)
        if self._bad > LOGGED_A_POLL:
            log.warning("and %d more messages with bad records", self._bad - LOGGED_A_POLL)
        named = {session_id for _, records in routed for session_id, _ in records}
        everyone = {*filter(None, named), *await self._its_sessions()} if None in named else set()
        deliveries: dict[str, list[Delivery]] = defaultdict(list)
        for count, (message, records) in enumerate(routed, 1):
            for session_id, its_own in _by_session(records, everyone).items():
                place = {"topic": message.topic, "partition": message.partition, "offset": message.offset}
                deliveries[session_id].append(Delivery(**place, records=its_own))
            if count % MESSAGES_AT_ONCE == 0:
                await asyncio.sleep(0)
        feed = Feed(
            subscription=self._subscription.name,
            defaults=self._defaults,
            deliveries=[],
            logs=logs,
            generation=generation,
        )
        return {key: feed.model_copy(update={"deliveries": its_own}) for key, its_own in deliveries.items()}

    def refuse(self, feed: Feed, reason: str) -> None:
        """Sets aside the messages behind one of the last poll's feeds."""
        for delivery in feed.deliveries:
            self._set_aside(self._messages[delivery.topic, delivery.partition, delivery.offset], [reason])

    def _route(self, message: ConsumerRecord) -> Routed:
        if message.value is None:
            return []  # a tombstone
        if message.topic not in self._subscription.topics and REASON_HEADER in dict(message.headers):
            return []  # a pattern has caught dead letters, which would go round for ever
        decoded, problems = decode(message.key, message.value, self._subscription.mapping)
        routed: Routed = []
        for symbols, record in decoded:
            if isinstance(record, Headline) and EVERY_SYMBOL in symbols:
                routed.append((None, record))
                symbols = [*(self._wanted or ()), *(symbol for symbol in symbols if symbol != EVERY_SYMBOL)]
            for symbol in symbols:
                try:
                    if not self._wanted or symbol in self._wanted:
                        routed.append((self._subscription.session_for(symbol), record))
                except ValueError as error:
                    problems.append(f"session_id: {error}")
        if problems:
            self._set_aside(message, problems)
        return routed

    def _set_aside(self, message: ConsumerRecord, problems: list[str]) -> None:
        metrics.BAD_MESSAGES.inc()
        self._bad += 1
        if self._bad <= LOGGED_A_POLL:
            where = f"{source_of(message)} at offset {message.offset}"
            log.warning("skipped %d bad record(s) in %s: %s", len(problems), where, problems[0])
        if self._dead_letters:
            self._dead_letters.offer(message, "; ".join(problems[:5]))


def _by_session(records: Routed, everyone: set[str]) -> dict[str, list[Record]]:
    by_session: dict[str, list[Record]] = defaultdict(list)
    for addressee, record in records:
        for session_id in everyone if addressee is None else [addressee]:
            its_own = by_session[session_id]
            if not its_own or its_own[-1] is not record:
                its_own.append(record)
    return by_session
