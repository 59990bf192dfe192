"""Every call of the client, written once."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Literal, Protocol, Self, Unpack
from urllib.parse import urlencode

import httpx2

from headstart.client.transport import Transport, path_of, quoted
from headstart.cluster.response_reader import known_event, raise_if_error, take_event
from headstart.infra.settings import DEFAULT_URL
from headstart.schemas.alerts import AlertInfo, AlertList, AlertRequest, DeletedAlert
from headstart.schemas.answers import Answer
from headstart.schemas.base import validated
from headstart.schemas.errors import MAX_PROBLEMS_NAMED, InvalidInput, Overloaded, SessionDamaged, TimedOut, Unavailable
from headstart.schemas.events import AnswerList, Event
from headstart.schemas.history import HistoryFilter, HistoryPage, Kind
from headstart.schemas.mutations import OnText, Removal
from headstart.schemas.notes import NOTES_A_REQUEST, DeletedNote, NewNote, Note, NoteContent, NoteIds, NotePage
from headstart.schemas.profile import Profile
from headstart.schemas.queries import About, Query, QueryOptions, StandingQuery
from headstart.schemas.questions import (
    DeletedLabel,
    DeletedQuestion,
    Label,
    LabelPage,
    QuestionInfo,
    QuestionList,
    Queue,
    Registration,
    Sample,
    Starter,
    Status,
)
from headstart.schemas.rebuilds import Rebuild
from headstart.schemas.records import Headline, Record
from headstart.schemas.screens import Screen
from headstart.schemas.sessions import (
    DEFAULT_PAGE,
    Committed,
    Outcome,
    SessionInfo,
    SessionList,
    SessionWindow,
    StandingInfo,
    StandingList,
    StoryFilter,
    StoryPage,
)
from headstart.schemas.subscriptions import (
    ChangedSubscription,
    RecordCounts,
    Subscription,
    SubscriptionInfo,
    SubscriptionList,
    WarningList,
)

log = logging.getLogger(__name__)

POLL_SECONDS = 0.01
# Even of the longest headlines, so many fit into a request.
RECORDS_A_REQUEST = 1000
RECONNECT_SECONDS = 1
# A server sends a sign of life every 2 seconds.
SILENCE_SECONDS = 15


class DataFrame(Protocol):
    """pandas's, Polars's, or an Arrow table."""

    @property
    def columns(self) -> Any: ...


class AsyncClient:
    """Any call can raise `HeadstartError`, whose `code` and `status` are the API's."""

    def __init__(self, url: str | None = None, api_key: str | None = None, *, retries: int = 2) -> None:
        """By default the URL and the key come from HEADSTART_URL and HEADSTART_API_KEY."""
        url = url or os.environ.get("HEADSTART_URL") or DEFAULT_URL
        self.url = url if "://" in url else f"http://{url}"
        self.api_key = os.environ.get("HEADSTART_API_KEY") if api_key is None else api_key
        self._transport = Transport(self.url, self.api_key, retries)
        self._call = self._transport.call

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.close()

    async def sessions(self) -> list[SessionInfo]:
        return (await self._call(SessionList, "GET", path_of("sessions"))).sessions

    async def session(self, session_id: str) -> SessionInfo:
        return await self._call(SessionInfo, "GET", path_of("sessions", session_id))

    async def window(self, session_id: str) -> SessionWindow:
        """The bars and headlines that the model sees."""
        return await self._call(SessionWindow, "GET", path_of("sessions", session_id, "window"))

    async def stories(
        self,
        session_id: str,
        *,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        limit: int = DEFAULT_PAGE,
        next: str | None = None,
    ) -> StoryPage:
        """A page of stories with their judgements, oldest first. Pass its `next` to get the following one."""
        given = {"from": since, "to": until, "limit": limit, "next": next}
        wanted = validated(StoryFilter, given).model_dump(mode="json", by_alias=True, exclude_defaults=True)
        return await self._call(StoryPage, "GET", f"{path_of('sessions', session_id, 'stories')}?{urlencode(wanted)}")

    async def put_session(self, session_id: str, profile: Profile | Mapping[str, Any] | None = None) -> SessionInfo:
        """Creates the session, or replaces its profile and keeps its records."""
        return await self._call(SessionInfo, "PUT", path_of("sessions", session_id), profile or {})

    async def delete_session(self, session_id: str) -> Committed:
        return await self._call(Committed, "DELETE", path_of("sessions", session_id))

    async def push(self, session_id: str, records: Iterable[Record | Mapping[str, Any]] | DataFrame) -> Outcome:
        """Returns once all are durable. They go 1,000 at a time, and an error leaves the earlier batches in."""
        path, tally, reasons = path_of("sessions", session_id, "records"), Counter[str](), list[str]()
        unsent = await _iterated(records, session_id)
        batch = list(islice(unsent, RECORDS_A_REQUEST))
        while True:
            outcome = await self._call(Outcome, "POST", path, {"records": batch})
            tally.update(outcome.tally)
            reasons += outcome.reasons
            if outcome.refused:
                log.warning("%r refused %d records: %s", session_id, outcome.refused, "; ".join(outcome.reasons))
            if not (batch := list(islice(unsent, RECORDS_A_REQUEST))):
                return Outcome.model_validate(
                    {"version": outcome.version, "reasons": reasons[:MAX_PROBLEMS_NAMED], **tally}
                )

    async def remove_records(
        self,
        session_id: str,
        *,
        of: Literal["bars", "trades", "headlines"] | None = None,
        time: datetime | str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
    ) -> Outcome:
        """Removes the records at one `time`, or from `since` to `until`. The reply's `removed` counts them."""
        removal = validated(Removal, {"of": of, "time": time, "since": since, "until": until})
        parameters = urlencode(removal.model_dump(mode="json", exclude_none=True))
        return await self._call(Outcome, "DELETE", f"{path_of('sessions', session_id, 'records')}?{parameters}")

    async def rebuild(self, session_id: str) -> Rebuild:
        """Starts to read the session again from Kafka. `rebuild_status` says how far that has got."""
        return await self._call(Rebuild, "POST", path_of("sessions", session_id, "rebuild"))

    async def rebuild_status(self, session_id: str) -> Rebuild:
        return await self._call(Rebuild, "GET", path_of("sessions", session_id, "rebuild"))

    async def rollback(self, session_id: str, records: int) -> Committed:
        return await self._call(Committed, "POST", path_of("sessions", session_id, "rollback"), {"records": records})

    async def wait_until_ready(self, session_id: str, version: int, seconds: float = 120) -> None:
        """Waits until that version's answers have been computed ahead. A query never needs this first."""
        why = ""
        try:
            async with asyncio.timeout(seconds):
                while ((session := await self.session(session_id)).ready_version or 0) < version:
                    if session.error and session.error.code == SessionDamaged.code:
                        raise SessionDamaged(session.error.message)
                    why = f": {session.error.message}" if session.error else ""
                    await asyncio.sleep(POLL_SECONDS)
        except TimeoutError:
            late = f"version {version} of session {session_id!r} was not ready within {seconds:g} s"
            raise TimedOut(late + why) from None

    async def ask(
        self,
        session_id: str,
        question: str | Query | None = None,
        *,
        on_text: OnText | None = None,
        **options: Unpack[QueryOptions],
    ) -> Answer:
        """With no question and no `expression` it asks for the trend. `on_text` gets the answer piece by piece."""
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

    async def answers(self, *session_ids: str, max_lag: int = 0) -> AnswerList:
        """The ready answers of these sessions, or of all."""
        return await self._call(AnswerList, "GET", f"/v1/answers?sessions={_listed(session_ids)}&max_lag={max_lag}")

    async def screen(self, where: str, *session_ids: str) -> Screen:
        """Finds the sessions for which an expression is true, among these or among all."""
        return await self._call(
            Screen, "GET", f"/v1/screen?{urlencode({'where': where})}&sessions={_listed(session_ids)}"
        )

    async def events(
        self, *session_ids: str, changes: bool = False, alerts: bool | Literal["only"] = False
    ) -> AsyncGenerator[Event]:
        """The current answers, and then each new one, for ever. Once it has connected, it reconnects by itself."""
        path = f"/v1/events?sessions={_listed(session_ids)}&changes={str(changes).lower()}"
        path += f"&alerts={str(alerts).lower()}" if alerts else ""
        headers, connected, timeout = dict[str, str](), None, httpx2.Timeout(SILENCE_SECONDS)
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

    async def feedback(
        self,
        session_id: str,
        name: str | None,
        version: int,
        label: str,
        *,
        headline: Headline | Mapping[str, Any] | None = None,
        random: bool = False,
    ) -> Committed:
        """Gives the right answer to a standing query, or with no name to the trend, at a version.

        `random` says that you picked the window at random, which lets it count in the audit.
        """
        body = {"name": name, "version": version, "label": label, "headline": headline, "random": random or None}
        return await self._call(Committed, "POST", path_of("sessions", session_id, "feedback"), body)

    async def questions(self) -> list[QuestionInfo]:
        return (await self._call(QuestionList, "GET", path_of("questions"))).questions

    async def question(self, name: str) -> QuestionInfo:
        """The registered question, and in `status` how often it is right and what is certified."""
        return await self._call(QuestionInfo, "GET", path_of("questions", name))

    async def put_question(
        self,
        name: str,
        question: str | None = None,
        *,
        expression: str | None = None,
        choices: Sequence[str] | None = None,
        max_tokens: int | None = None,
        about: About | None = None,
        sessions: Sequence[str] | None = None,
        subscription: str | None = None,
        risk: float | None = None,
        certify: Sequence[str] | None = None,
        starter: Starter | Literal["none"] | None = None,
        examples: Mapping[str, Sequence[str]] | None = None,
    ) -> QuestionInfo:
        """Registers a standing query for every session, also later ones. A `starter` needs no question."""
        query = {"question": question, "expression": expression, "choices": choices, "max_tokens": max_tokens}
        scope = {"about": about, "sessions": sessions, "subscription": subscription}
        teaching = {"risk": risk, "certify": certify, "starter": starter, "examples": examples}
        given = {field: value for field, value in {**query, **scope, **teaching}.items() if value is not None}
        return await self._call(QuestionInfo, "PUT", path_of("questions", name), validated(Registration, given))

    async def delete_question(self, name: str) -> DeletedQuestion:
        return await self._call(DeletedQuestion, "DELETE", path_of("questions", name))

    async def queue(self, name: str, limit: int = 10) -> Queue:
        """What to label next. An item comes again until it has a label."""
        return await self._call(Queue, "GET", f"{path_of('questions', name, 'queue')}?limit={limit}")

    async def label(self, name: str, item_id: str, label: str | None, *, session: str | None = None) -> Label:
        """Labels an item or any stored story, or changes a label. None says that you cannot judge it."""
        body = {"label": label, "session": session}
        return await self._call(Label, "PUT", path_of("questions", name, "labels", item_id), body)

    async def labels(self, name: str) -> list[Label]:
        labels, wanted = list[Label](), dict[str, str]()
        while True:
            page = await self._call(LabelPage, "GET", f"{path_of('questions', name, 'labels')}?{urlencode(wanted)}")
            labels += page.labels
            if page.next is None:
                return labels
            wanted["next"] = page.next

    async def delete_label(self, name: str, item_id: str) -> DeletedLabel:
        return await self._call(DeletedLabel, "DELETE", path_of("questions", name, "labels", item_id))

    async def certify(self, name: str, rows: Iterable[Mapping[str, Any]]) -> Status:
        """Checks the lesson on a random sample of your feed. Each row has `text`, `label` and perhaps `symbol`."""
        sample = validated(Sample, {"rows": list(rows)})
        return await self._call(Status, "POST", path_of("questions", name, "certify"), sample)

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
        wanted = validated(HistoryFilter, given).model_dump(mode="json", by_alias=True, exclude_defaults=True)
        return await self._call(HistoryPage, "GET", f"{path_of('sessions', session_id, 'history')}?{urlencode(wanted)}")

    async def alerts(self) -> list[AlertInfo]:
        found = await self._call(AlertList, "GET", path_of("alerts"))
        for cause in (found.damaged or {}).values():
            log.warning("%s: add it again, or remove it", cause)
        return found.alerts

    async def alert(self, name: str) -> AlertInfo:
        """The alert, and in `deliveries` how each of its channels is doing."""
        return await self._call(AlertInfo, "GET", path_of("alerts", name))

    async def put_alert(
        self,
        name: str,
        when: str,
        *,
        sessions: Sequence[str] | None = None,
        subscription: str | None = None,
        cooldown_s: float = 0,
        webhook: str | None = None,
        secret: str | None = None,
        topic: str | None = None,
        deliver_past: bool = False,
        paused: bool = False,
        if_match: str | None = None,
        if_none_match: Literal["*"] | None = None,
    ) -> AlertInfo:
        """Makes or replaces an alert. A `secret` that is made for its webhook is in this reply, and in no other.

        Raises `PreconditionFailed` if its `etag` is no longer `if_match`, or if it exists despite `if_none_match`.
        """
        watch = {"when": when, "sessions": sessions, "subscription": subscription, "cooldown_s": cooldown_s}
        delivery = {"webhook": webhook, "secret": secret, "topic": topic, "deliver_past": deliver_past}
        request = validated(AlertRequest, watch | delivery | {"paused": paused})
        conditions = {"If-Match": if_match, "If-None-Match": if_none_match}
        return await self._call(AlertInfo, "PUT", path_of("alerts", name), request, conditions)

    async def delete_alert(self, name: str, *, if_match: str | None = None) -> DeletedAlert:
        """Raises `PreconditionFailed` if the alert's `etag` is no longer `if_match`."""
        return await self._call(DeletedAlert, "DELETE", path_of("alerts", name), headers={"If-Match": if_match})

    async def notes(self, symbol: str | None = None) -> list[Note]:
        """All notes, or those that name a symbol, by time and id. One that is damaged is left out, with a warning."""
        notes, wanted = list[Note](), {"symbol": symbol} if symbol else {}
        while True:
            page = await self._call(NotePage, "GET", f"{path_of('notes')}?{urlencode(wanted)}")
            notes += page.notes
            for cause in (page.damaged or {}).values():
                log.warning("%s: add it again, or remove it", cause)
            if page.next is None:
                return sorted(notes, key=lambda note: (note.time is None, note.time, note.id))
            wanted["next"] = page.next

    async def note(self, note_id: str) -> Note:
        return await self._call(Note, "GET", path_of("notes", note_id))

    async def put_note(
        self, note_id: str, text: str, *, symbols: Sequence[str] = (), time: datetime | str | None = None
    ) -> Note:
        content = validated(NoteContent, {"text": text, "symbols": symbols, "time": time})
        return await self._call(Note, "PUT", path_of("notes", note_id), content)

    async def add_notes(self, notes: Iterable[NoteContent | Mapping[str, Any]]) -> list[str]:
        """Gives their ids. All are checked first. They then go in batches, and an error leaves the earlier ones in."""
        unsent, ids = iter([validated(NewNote, dict(note)) for note in notes]), list[str]()
        while batch := list(islice(unsent, NOTES_A_REQUEST)):
            ids += (await self._call(NoteIds, "POST", path_of("notes"), {"notes": batch})).ids
        return ids

    async def delete_note(self, note_id: str) -> DeletedNote:
        return await self._call(DeletedNote, "DELETE", path_of("notes", note_id))

    async def subscriptions(self) -> list[SubscriptionInfo]:
        """One that is damaged is left out, with a warning."""
        listed = await self._call(SubscriptionList, "GET", path_of("subscriptions"))
        for cause in (listed.damaged or {}).values():
            log.warning("%s", cause)
        return listed.subscriptions

    async def record_counts(self, name: str) -> RecordCounts:
        """What became of every record that a subscription has read."""
        return await self._call(RecordCounts, "GET", path_of("subscriptions", name, "counts"))

    async def subscription_warnings(self, name: str) -> list[str]:
        """What the workers have found wrong with a subscription's topics and partitions."""
        return (await self._call(WarningList, "GET", path_of("subscriptions", name, "warnings"))).warnings

    async def subscribe(self, name: str, subscription: Subscription | Mapping[str, Any]) -> ChangedSubscription:
        """Makes the subscription, or replaces all of it. The reply's `changes` says what is different now."""
        return await self._call(ChangedSubscription, "PUT", path_of("subscriptions", name), subscription)

    async def update_subscription(self, name: str, patch: Mapping[str, Any]) -> ChangedSubscription:
        """Changes only the fields that are given. None clears one."""
        return await self._call(ChangedSubscription, "PATCH", path_of("subscriptions", name), patch)

    async def unsubscribe(self, name: str) -> SubscriptionInfo:
        return await self._call(SubscriptionInfo, "DELETE", path_of("subscriptions", name))


def _listed(session_ids: Iterable[str]) -> str:
    return ",".join(map(quoted, session_ids))


async def _iterated(records: Any, session_id: str) -> Iterator[Any]:
    if hasattr(records, "columns"):
        # Only those who have a frame pay for importing pyarrow.
        from headstart.client.frames import records_of

        return await asyncio.to_thread(records_of, records, session_id)
    if isinstance(records, Mapping | str | bytes) or not isinstance(records, Iterable):
        raise InvalidInput("records: give a list of records, or a DataFrame")
    return iter(records)
