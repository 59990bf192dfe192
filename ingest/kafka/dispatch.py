"""Sorts one poll's messages by the sessions that they are for."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from aiokafka import ConsumerRecord

from headstart.ingest.kafka.dead_letters import REASON_HEADER
from headstart.ingest.kafka.messages import Addressed, entries
from headstart.ingest.kafka.poll import Entry, Poll, source_of
from headstart.ingest.kafka.registry import framing
from headstart.recognition.vendors import CONTROL, Passed
from headstart.schemas.records import EVERY_SYMBOL, Headline
from headstart.schemas.subscriptions import SubscriptionInfo
from headstart.sessions.state.horizon import Horizon

# Requests get a turn after so many, however they fall into messages.
RECORDS_AT_ONCE = 200


class Dispatcher:
    def __init__(self, subscription: SubscriptionInfo, max_future_seconds: float) -> None:
        self._subscription, self._max_future_seconds = subscription, max_future_seconds
        self._interval_s = subscription.profile.interval_s if subscription.profile else None
        self._wanted = dict.fromkeys(subscription.symbols or ())

    async def sort(
        self, messages: Sequence[ConsumerRecord], onto: Poll | None = None, decoders: framing.Decoders | None = None
    ) -> Poll:
        poll, horizon, work = onto or Poll(), Horizon.from_now(self._max_future_seconds), 0
        for number, message in enumerate(messages, len(poll.messages)):
            poll.messages.append(message)
            poll.bytes += len(message.value or b"")
            counts, place = poll.counts[source_of(message)], -1
            for place, entry in enumerate(self._entries(message, decoders or {})):
                if isinstance(entry, Passed):
                    counts.update(read=1, filtered=1)
                elif isinstance(entry, str):
                    counts["read"] += 1
                    poll.set_aside(message, entry)
                else:
                    self._route(poll, counts, entry[0], (number, place, entry[1]), horizon)
                    work += len(entry[0]) - 1
                if (work := work + 1) >= RECORDS_AT_ONCE:
                    work = 0
                    await asyncio.sleep(0)
            if place < 0:
                counts.update(read=1, filtered=1)  # an empty list
        if poll.for_all:
            self._name_wanted(poll)
        return poll

    def _entries(self, message: ConsumerRecord, decoders: framing.Decoders) -> Iterable[Addressed | Passed | str]:
        if message.value is None:
            return [CONTROL]  # a tombstone
        if message.topic not in self._subscription.topics and REASON_HEADER in dict(message.headers):
            return [CONTROL]  # a pattern has caught dead letters, which would go round for ever
        if value := framing.framed_value(message):
            return framing.entries(message, value, decoders, self._subscription.mapping)
        return entries(message.key, message.value, self._subscription.mapping)

    def _route(self, poll: Poll, counts: Counter[str], symbols: Sequence[str], entry: Entry, horizon: Horizon) -> None:
        message, record = poll.messages[entry[0]], entry[2]
        refusal = horizon.refusal(record, self._interval_s)
        for_all = isinstance(record, Headline) and EVERY_SYMBOL in symbols
        if for_all and refusal:
            counts["read"] += 1
            poll.set_aside(message, refusal)
            return
        if for_all:
            poll.for_all.append(entry)
        for symbol in dict.fromkeys(symbols):
            if for_all and symbol == EVERY_SYMBOL:
                continue
            if self._wanted and symbol not in self._wanted:
                counts.update(read=1, filtered=1)
                continue
            try:
                problem, session_id = refusal, self._subscription.session_for(symbol)
            except ValueError as error:
                problem = f"session_id: {error}"
            if problem:
                counts["read"] += 1
                poll.set_aside(message, problem)
            elif for_all:
                poll.addressed.setdefault(session_id, [])
            else:
                counts["read"] += 1
                poll.addressed[session_id].append(entry)

    def _name_wanted(self, poll: Poll) -> None:
        """A headline for `*` makes the sessions of the symbols that the subscription lists."""
        for symbol in self._wanted:
            with suppress(ValueError):  # too long an id, which that symbol's own records report
                poll.addressed.setdefault(self._subscription.session_for(symbol), [])
