"""Decodes messages, and finds the sessions that their records are for."""

import asyncio
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from weakref import ref

from aiokafka import ConsumerRecord

from headstart.ingest.kafka.dead_letters import REASON_HEADER
from headstart.ingest.kafka.decoded import FIRST, LAST, SECOND, SESSIONS_REMEMBERED, BarLengths, Decoded, source_of
from headstart.ingest.kafka.messages import Addressed, entries
from headstart.ingest.kafka.registry import framing
from headstart.ingest.recognition.vendors import CONTROL, Passed
from headstart.schemas.errors import MAX_PROBLEMS_NAMED
from headstart.schemas.profile import Profile
from headstart.schemas.records import EVERY_SYMBOL, Bar, Headline, Record
from headstart.schemas.subscriptions import SubscriptionInfo
from headstart.sessions.state.horizon import Horizon

# Requests get a turn after so many, however they fall into messages.
# When a bar's length turns out shorter, so many earlier messages that still wait are ranked by it too.
RANKED_AGAIN = 2000
RECORDS_AT_ONCE = 200


class Dispatcher:
    def __init__(
        self, subscription: SubscriptionInfo, max_future_seconds: float, profile: Profile | None = None
    ) -> None:
        """`profile` stands in for the subscription's, where the session's own is known."""
        self._subscription = subscription
        self._max_future_seconds = max_future_seconds
        self._wanted = frozenset(subscription.symbols or ())
        self._session_for = lru_cache(SESSIONS_REMEMBERED)(subscription.session_for)
        self._lengths = BarLengths((profile or subscription.profile or Profile()).interval_s)
        self._recent = deque[ref[Decoded]](maxlen=RANKED_AGAIN)
        self._listed = set[str]()
        for symbol in subscription.symbols or ():
            with suppress(ValueError):  # too long an id, which that symbol's own records report
                self._listed.add(subscription.session_for(symbol))

    async def decode(
        self, messages: Sequence[ConsumerRecord], decoders: framing.Decoders | None = None, only: str | None = None
    ) -> list[Decoded]:
        """`only` drops the records of all other sessions."""
        horizon = Horizon.from_now(self._max_future_seconds)
        decoders = decoders or {}
        found = []
        changes = self._lengths.changes
        work = 0
        for message in messages:
            decoded = Decoded(message, self._subscription.name, source_of(message), [])
            found.append(decoded)
            entry = None
            for entry in self._entries(message, decoders):
                if isinstance(entry, tuple):
                    self._route(decoded, entry[0], entry[1], horizon, only)
                    work += len(entry[0]) - 1
                elif isinstance(entry, Passed):
                    decoded.filtered += 1
                else:
                    _refuse(decoded, entry)
                if (work := work + 1) >= RECORDS_AT_ONCE:
                    work = 0
                    await asyncio.sleep(0)
            if entry is None:
                decoded.filtered += 1  # an empty list
        if changes != self._lengths.changes:
            await self._rank_again([*filter(None, (each() for each in self._recent)), *found])
        self._recent.extend(map(ref, found[-RANKED_AGAIN:]))
        return found

    async def _rank_again(self, messages: list[Decoded]) -> None:
        """A symbol's first bar does not say how long it is."""
        work = 0
        for decoded in messages:
            decoded.first = LAST
            decoded.last = FIRST
            for session_id, record in decoded.routes:
                decoded.cover(record, self._lengths.of(session_id))
                if (work := work + 1) % (10 * RECORDS_AT_ONCE) == 0:
                    await asyncio.sleep(0)

    def _entries(self, message: ConsumerRecord, decoders: framing.Decoders) -> Iterable[Addressed | Passed | str]:
        if message.value is None:
            return [CONTROL]  # a tombstone
        if (
            message.headers
            and message.topic not in self._subscription.topics
            and REASON_HEADER in dict(message.headers)
        ):
            return [CONTROL]  # a pattern has caught dead letters, which would go round for ever
        if value := framing.framed_value(message):
            return framing.entries(message, value, decoders, self._subscription.mapping)
        return entries(message.key, message.value, self._subscription.mapping)

    def _route(
        self, decoded: Decoded, symbols: Sequence[str], record: Record, horizon: Horizon, only: str | None
    ) -> None:
        for_all = EVERY_SYMBOL in symbols and isinstance(record, Headline)
        named = []
        if for_all:
            if refusal := horizon.refusal(record):
                _refuse(decoded, refusal)
                return
            decoded.routes.append((None, record))
            decoded.cover(record, 0)
        for symbol in dict.fromkeys(symbols) if len(symbols) > 1 else symbols:
            if for_all and symbol == EVERY_SYMBOL:
                continue
            if self._wanted and symbol not in self._wanted:
                decoded.filtered += 1
                continue
            try:
                session_id = self._session_for(symbol)
            except ValueError as error:
                _refuse(decoded, f"session_id: {error}")
                continue
            if for_all:
                named.append(session_id)
            elif refusal := horizon.refusal(record, self._lengths.of(session_id) / SECOND or None):
                _refuse(decoded, refusal)
            elif not only or session_id == only:
                decoded.routes.append((session_id, record))
                decoded.cover(
                    record, self._lengths.note(session_id, record.time, decoded.source) if type(record) is Bar else 0
                )
        if for_all and self._listed:
            decoded.named = self._listed
        elif named:
            decoded.named = decoded.named or set()
            decoded.named.update(named)


def _refuse(decoded: Decoded, reason: str) -> None:
    decoded.refused += 1
    if len(decoded.problems) < MAX_PROBLEMS_NAMED and reason not in decoded.problems:
        decoded.problems += (reason,)
