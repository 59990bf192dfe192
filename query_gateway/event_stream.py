"""One listener's server-sent events: the current answers, and then each new one."""

import time
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Literal

from fastapi.sse import format_sse_event

from headstart.cluster.responses import server_sent
from headstart.infra.tasks.pacing import Pacer
from headstart.query_gateway.event_hub import EventHub
from headstart.query_gateway.listings import Current, Listings, SessionIds
from headstart.query_gateway.usage_log import UsageLog
from headstart.schemas.errors import Unavailable
from headstart.schemas.events import AlertBlocked, AlertEvent, Event, Gap, SessionFailed
from headstart.sessions.answers.event_filter import EventFilter

HEARTBEAT_SECONDS = 2
EVENTS_A_WRITE = 32

WithAlerts = Literal["false", "true", "only"]


class EventStreams:
    def __init__(self, hub: EventHub, usage: UsageLog, listings: Listings, pacer: Pacer) -> None:
        self._hub = hub
        self._usage = usage
        self._listings = listings
        self._pacer = pacer

    async def open(
        self, session_ids: SessionIds, cursor: int | None, *, changes_only: bool, alerts: WithAlerts = "false"
    ) -> AsyncIterator[bytes]:
        """Starts a stream after the event `cursor`. A store that is away is an error here, which gets a status."""
        await self._hub.catch_up()
        if alerts != "only":
            await self._usage.watch(session_ids, listening=True)

        async def until_unavailable() -> AsyncIterator[bytes]:
            try:
                async for chunk in self._follow(session_ids, cursor, EventFilter(changes_only=changes_only), alerts):
                    yield chunk
            except Unavailable as error:
                yield server_sent("error", error.reply())

        return until_unavailable()

    async def _follow(
        self, session_ids: SessionIds, cursor: int | None, seen: EventFilter, alerts: WithAlerts
    ) -> AsyncIterator[bytes]:
        hub = self._hub
        wanted = frozenset(session_ids or ())
        heartbeat = time.monotonic() + HEARTBEAT_SECONDS
        while not hub.closed:
            entries, missed = ([], False) if cursor is None else hub.after(cursor)
            if missed:
                yield server_sent("gap", Gap())
            if missed or cursor is None:
                cursor = hub.newest
                current = Current([], {}) if alerts == "only" else await self._listings.current(session_ids)
                events = _current(current, cursor, seen)
            else:
                cursor = entries[-1][0] if entries else cursor
                events = _logged(entries, wanted, seen, alerts)
            async for chunk in self._in_chunks(events):
                yield chunk
            if time.monotonic() >= heartbeat:
                heartbeat = time.monotonic() + HEARTBEAT_SECONDS
                if alerts != "only":
                    self._usage.keep_listening(session_ids)
                yield format_sse_event(id=str(cursor))
            await hub.wait(cursor, heartbeat - time.monotonic(), session_ids)
            # One event can wake thousands of listeners.
            await self._pacer.wait()

    async def _in_chunks(self, events: Iterable[bytes]) -> AsyncIterator[bytes]:
        """Joins events into writes. One that is filtered out comes as no bytes, so a run of those is sliced too."""
        unsent: list[bytes] = []
        async for event in self._pacer.sliced(events):
            if event:
                unsent.append(event)
            if len(unsent) == EVENTS_A_WRITE:
                yield b"".join(unsent)
                unsent.clear()
        if unsent:
            yield b"".join(unsent)


def _current(current: Current, number: int, seen: EventFilter) -> Iterator[bytes]:
    for session_id, error in current.errors.items():
        failed = SessionFailed(session=session_id, code=error.code, message=error.message)
        yield server_sent(failed.kind, failed)
    for answer in current.answers:
        yield server_sent(event.kind, event) if (event := seen.see(answer)) else b""
    # Only now may a listener that reconnects take up from here.
    yield format_sse_event(id=str(number))


def _logged(
    entries: list[tuple[int, Event]], wanted: frozenset[str], seen: EventFilter, alerts: WithAlerts
) -> Iterator[bytes]:
    for number, logged in entries:
        if isinstance(logged, AlertBlocked):
            yield b"" if alerts == "false" else server_sent(logged.kind, logged, number)
            continue
        if isinstance(logged, Gap | SessionFailed) or (wanted and logged.session not in wanted):
            continue
        if isinstance(logged, AlertEvent):
            event: Event | None = None if alerts == "false" else logged
        else:
            event = None if alerts == "only" else seen.see(logged)
        yield server_sent(event.kind, event, number) if event else b""
