"""The calls that ask sessions, and that read what they have answered."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

import httpx2

from headstart.client import frames
from headstart.client.transport import Calls, paged, path_of, query_of
from headstart.cluster.response_reader import known_event, raise_if_error, take_event
from headstart.schemas.answers import Answer
from headstart.schemas.base import validated
from headstart.schemas.errors import Overloaded, SessionDamaged, TimedOut, Unavailable
from headstart.schemas.events import AnswerList, Event
from headstart.schemas.history import HistoryFilter, HistoryPage, Kind
from headstart.schemas.mutations import OnText
from headstart.schemas.queries import About, Query, QueryOptions, StandingQuery
from headstart.schemas.screens import Screen, ScreenRequest
from headstart.schemas.sessions import MAX_PAGE, Committed, SessionInfo, StandingInfo, StandingList

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

POLL_SECONDS = 0.01
PENDING_SECONDS = 10
RECONNECT_SECONDS = 1
# A server sends a sign of life every 2 seconds.
SILENCE_SECONDS = 15


class AskingCalls(Calls):
    async def ask(
        self,
        session_id: str,
        question: str | Query | None = None,
        *,
        on_text: OnText | None = None,
        **options: Unpack[QueryOptions],
    ) -> Answer:
        """Asks a question or an `expression`, or with neither for the trend. `on_text` gets the answer in pieces."""
        fields = dict(question) if isinstance(question, Query) else {"question": question}
        query = validated(Query, {**fields, **options, "stream": on_text is not None})
        path = path_of("sessions", session_id, "query")
        if on_text is None:
            return await self._call(Answer, "POST", path, query)
        async with self._transport.stream("POST", path, query) as events:
            async for event in events:
                if answer := take_event(event, on_text):
                    return answer
        raise Unavailable("the server stopped in the middle of the answer")

    async def wait_until_ready(self, session_id: str, version: int, seconds: float = 120) -> None:
        """Waits until that version's answers have been computed ahead. A query never needs this first."""
        why = ""
        path = path_of("sessions", session_id)
        try:
            async with asyncio.timeout(seconds):
                while ((session := await self._call(SessionInfo, "GET", path)).ready_version or 0) < version:
                    if session.error and session.error.code == SessionDamaged.code:
                        raise SessionDamaged(session.error.message)
                    why = f": {session.error.message}" if session.error else ""
                    await asyncio.sleep(POLL_SECONDS)
        except TimeoutError:
            late = f"version {version} of session {session_id!r} was not ready within {seconds:g} s"
            raise TimedOut(late + why) from None

    async def answers(self, *session_ids: str, max_lag: int = 0) -> AnswerList:
        """The ready answers of these sessions, or of all."""
        return await self._call(AnswerList, "GET", path_of("answers", sessions=session_ids, max_lag=max_lag))

    async def answers_frame(self, *session_ids: str, max_lag: int = 0) -> "pd.DataFrame":
        """A row for each answer. It waits for those that are still being computed."""
        with suppress(TimeoutError):
            found = await self.answers(*session_ids, max_lag=max_lag)
            async with asyncio.timeout(PENDING_SECONDS):
                while found.pending:
                    await asyncio.sleep(PENDING_SECONDS / 100)
                    found = await self.answers(*session_ids, max_lag=max_lag)
        return frames.of_answers(found)

    async def screen(
        self,
        where: str = "true",
        *session_ids: str,
        sort: str | None = None,
        show: str | Sequence[str] = (),
        limit: int | None = None,
        subscription: str | None = None,
    ) -> Screen:
        """Finds the sessions for which an expression is true, among these or among all. The highest `sort` is first."""
        wanted = {"where": where, "sort": sort, "show": _listed(show), "limit": limit, "subscription": subscription}
        return await self._call(Screen, "GET", path_of("screen", sessions=session_ids, **wanted))

    async def screen_frame(
        self,
        /,
        where: str = "true",
        *session_ids: str,
        sort: str | None = None,
        show: str | Sequence[str] = (),
        **more: Any,
    ) -> "pd.DataFrame":
        """The matches of `screen`, whose options it takes. Each value that is shown has a column."""
        found = await self.screen(where, *session_ids, sort=sort, show=show, **more)
        return frames.of_screen(found, ScreenRequest(sort=sort, show=_listed(show)).valued)

    async def events(
        self, *session_ids: str, changes: bool = False, alerts: bool | Literal["only"] = False
    ) -> AsyncGenerator[Event]:
        """The current answers, and then each new one, for ever. Once it has connected, it reconnects by itself."""
        path = path_of("events", sessions=session_ids, changes=changes, alerts=alerts or None)
        headers = dict[str, str]()
        connected = None
        timeout = httpx2.Timeout(SILENCE_SECONDS)
        while True:
            try:
                async with self._transport.stream("GET", path, headers=headers, timeout=timeout) as stream:
                    connected = True
                    async for event in stream:
                        raise_if_error(event)
                        headers |= {"Last-Event-ID": event.id} if event.id else {}
                        if known := known_event(event):
                            yield known
            except (Unavailable, Overloaded):
                if connected is None:
                    raise
            if connected:
                log.warning("the stream of events broke off; reconnecting")
            connected = False
            await asyncio.sleep(RECONNECT_SECONDS)

    async def standing(self, session_id: str) -> list[StandingInfo]:
        """The standing queries, each with its current answer if that is ready."""
        return (await self._call(StandingList, "GET", path_of("sessions", session_id, "standing"))).standing

    async def put_standing(
        self,
        session_id: str,
        name: str,
        question: str | None = None,
        *,
        expression: str | None = None,
        choices: Sequence[str] | None = None,
        max_tokens: int | None = None,
        about: About = "window",
    ) -> StandingInfo:
        """Takes a question or an expression. The reply's `basis` and `reason` say what its answers can rest on."""
        fields = {"question": question, "choices": choices, "max_tokens": max_tokens, "about": about}
        query = validated(StandingQuery, fields | {"expression": expression})
        return await self._call(StandingInfo, "PUT", path_of("sessions", session_id, "standing", name), query)

    async def delete_standing(self, session_id: str, name: str) -> Committed:
        return await self._call(Committed, "DELETE", path_of("sessions", session_id, "standing", name))

    async def history(
        self,
        session_id: str,
        name: str | None = None,
        *,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        by: Literal["time", "published"] = "time",
        kind: Kind | None = None,
        limit: int | None = None,
        next: str | None = None,
    ) -> HistoryPage:
        """A page of past answers and alerts, oldest first. Pass its `next` to get the following one."""
        given = {"name": name, "from": since, "to": until, "by": by, "kind": kind, "limit": limit, "next": next}
        wanted = query_of(HistoryFilter, given)
        return await self._call(HistoryPage, "GET", path_of("sessions", session_id, "history", **wanted))

    async def history_frame(self, /, session_id: str, name: str | None = None, **wanted: Any) -> "pd.DataFrame":
        """All the pages of `history`, whose `since`, `until`, `by` and `kind` it takes."""
        pages = paged(partial(self.history, session_id, name, limit=MAX_PAGE, **wanted))
        return frames.of_history([entry async for page in pages for entry in page.answers])


def _listed(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
