"""Routes that show many sessions' answers: as they stand, and as they change."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.sse import format_sse_event

from headstart.cluster.responses import event_stream, server_sent
from headstart.infra.ready_answers import named_answers
from headstart.infra.store.base import Snapshot, Store
from headstart.query_gateway.event_hub import EventHub
from headstart.query_gateway.routes.parameters import listed_sessions
from headstart.query_gateway.usage_log import UsageLog
from headstart.schemas.errors import Unavailable
from headstart.schemas.events import AnswerEvent, AnswerList, Event, Gap
from headstart.sessions.answers.event_filter import EventFilter
from headstart.sessions.state.mutations import existing

HEARTBEAT_SECONDS = 2

Sessions = Annotated[str | None, Query(description="Percent-encoded ids, with commas between. All by default.")]


def event_routes(store: Store, hub: EventHub, usage: UsageLog) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["answers"])

    async def snapshots(session_ids: list[str] | None) -> list[Snapshot]:
        return await asyncio.gather(*map(store.snapshot, session_ids or await store.sessions()))

    @routes.get("/answers")
    async def list_answers(
        request: Request, sessions: Sessions = None, max_lag: Annotated[int, Query(ge=0)] = 0
    ) -> AnswerList:
        """Never waits for the engine. It counts as watching, so a trend that is pending will be computed."""
        session_ids = await listed_sessions(request, store)
        reply = AnswerList(answers=[], pending=[])
        for snapshot in await snapshots(session_ids):
            if session_ids is None and not snapshot.checkpoint.exists:
                continue
            expected = 1 + len(existing(snapshot.checkpoint).standing)
            answers = list(named_answers(snapshot, max_lag))
            reply.answers += answers
            reply.pending += [snapshot.session] if len(answers) < expected else []
            if answers:
                usage.hit(snapshot.session, answers[0].version, "")
        await usage.watch(session_ids, listening=False)
        return reply

    @routes.get("/events", response_class=Response, responses={200: {"model": Event}})
    async def stream_events(
        request: Request,
        sessions: Sessions = None,
        changes: Annotated[bool, Query(description="Only answers that differ from the one before.")] = False,
        last_event_id: Annotated[int | None, Header(alias="Last-Event-ID", ge=0)] = None,
    ) -> Response:
        """Server-sent events. A new listener first gets the current answers."""
        session_ids, event_filter = await listed_sessions(request, store), EventFilter(changes_only=changes)
        await hub.catch_up()
        await usage.watch(session_ids, listening=True)

        async def current_answers(number: int) -> AsyncIterator[bytes]:
            for snapshot in await snapshots(session_ids):
                for answer in named_answers(snapshot, any_judgement=True):
                    if event := event_filter.see(AnswerEvent(**dict(answer))):
                        yield server_sent(event.kind, event)
            # Only now may a listener that reconnects take up from here.
            yield format_sse_event(id=str(number))

        async def follow(cursor: int | None) -> AsyncIterator[bytes]:
            heartbeat = time.monotonic() + HEARTBEAT_SECONDS
            while not hub.closed:
                entries, missed = ([], False) if cursor is None else hub.after(cursor)
                if missed:
                    yield server_sent("gap", Gap())
                if missed or cursor is None:
                    async for chunk in current_answers(cursor := hub.newest):
                        yield chunk
                for cursor, logged in entries:
                    if isinstance(logged, Gap) or (session_ids and logged.session not in session_ids):
                        continue
                    if event := event_filter.see(logged):
                        yield server_sent(event.kind, event, cursor)
                if time.monotonic() >= heartbeat:
                    heartbeat = time.monotonic() + HEARTBEAT_SECONDS
                    await usage.watch(session_ids, listening=True)
                    yield format_sse_event(id=str(cursor))
                await hub.wait(cursor, heartbeat - time.monotonic())

        async def until_unavailable() -> AsyncIterator[bytes]:
            try:
                async for chunk in follow(last_event_id):
                    yield chunk
            except Unavailable as error:
                yield server_sent("error", error.reply())

        return event_stream(until_unavailable())

    return routes
