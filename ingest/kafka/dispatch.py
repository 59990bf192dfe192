"""Decodes messages, and finds the sessions that their records are for."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

from aiokafka import ConsumerRecord

from headstart.ingest.json_text import parse_json
from headstart.ingest.kafka.dead_letters import REASON_HEADER
from headstart.ingest.kafka.decoded import FIRST, LAST, SECOND, SESSIONS_REMEMBERED, BarLengths, Decoded, source_of
from headstart.ingest.kafka.merge import Lane
from headstart.ingest.kafka.messages import Addressed, entries
from headstart.ingest.kafka.registry import framing
from headstart.ingest.recognition.vendors import CONTROL, Passed
from headstart.schemas.base import validated
from headstart.schemas.errors import MAX_PROBLEMS_NAMED, InvalidInput
from headstart.schemas.profile import Profile
from headstart.schemas.records import EVERY_SYMBOL, Bar, Headline, Notice, Record
from headstart.schemas.subscriptions import SubscriptionInfo
from headstart.sessions.state import calendars
from headstart.sessions.state.horizon import Horizon

# Requests get a turn after so many, however they fall into messages.
RECORDS_AT_ONCE = 200
NOTICE_BYTES = 1000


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
        self._changes_ranked = 0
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
            if message.headers and (notice := dict(message.headers).get(Notice.HEADER)):
                await _take_notice(decoded, notice)
            entry = None
            for entry in () if decoded.refused else self._entries(message, decoders):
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
            if entry is None and not decoded.refused:
                decoded.filtered += 1  # an empty list
        if changes != self._lengths.changes:
            await self._rank(found)
        return found

    async def rank_again(self, lanes: Iterable[Lane]) -> None:
        """Ranks the waiting messages anew if a bar's length has changed, as it does at a symbol's second bar."""
        if self._changes_ranked != self._lengths.changes:
            self._changes_ranked = self._lengths.changes
            for lane in lanes:
                await self._rank(lane.held)
                lane.forget_ranks()

    async def _rank(self, messages: list[Decoded]) -> None:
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


async def _take_notice(decoded: Decoded, header: bytes) -> None:
    """A calendar takes a second to load, which a commit must not spend on the event loop."""
    try:
        notice = decoded.notice = _notice_in(header[:NOTICE_BYTES])
        if notice.calendar and not calendars.is_loaded(notice.calendar):
            await asyncio.to_thread(calendars.calendar, notice.calendar)
    except (InvalidInput, ValueError) as error:
        _refuse(decoded, f"the header {Notice.HEADER}: {error!s:.300}")


@lru_cache(64)
def _notice_in(header: bytes) -> Notice:
    return validated(Notice, parse_json(header))


def _refuse(decoded: Decoded, reason: str) -> None:
    decoded.refused += 1
    if len(decoded.problems) < MAX_PROBLEMS_NAMED and reason not in decoded.problems:
        decoded.problems += (reason,)
