"""The command line's HTTP client."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import quote

import httpx2
from pydantic_core import to_json

from headstart.query_gateway.reading_replies import checked, raise_if_error, take_event
from headstart.schemas.answers import Answer
from headstart.schemas.base import M, check_name, validated
from headstart.schemas.errors import InvalidInput, TimedOut, Unavailable
from headstart.schemas.events import EVENT, Event
from headstart.schemas.mutations import OnText
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Query, StandingQuery
from headstart.schemas.records import Record
from headstart.schemas.sessions import (
    Committed,
    Outcome,
    SessionInfo,
    SessionList,
    SessionWindow,
    StandingInfo,
    StandingList,
)
from headstart.schemas.subscriptions import Subscription, SubscriptionInfo, SubscriptionList

POLL_SECONDS = 0.01


def path_of(collection: str, *names: str) -> str:
    try:
        return "/".join(["/v1", collection, *(quote(check_name(name), safe="") for name in names)])
    except ValueError as error:
        raise InvalidInput(f"an id or a name {error}") from None


class Client:
    def __init__(self, url: str, api_key: str | None = None) -> None:
        self.url = url if "://" in url else f"http://{url}"
        self.api_key = api_key
        with self._reaching_server():
            # The server bounds every wait.
            headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
            self._http = httpx2.Client(base_url=self.url, headers=headers, timeout=httpx2.Timeout(None, connect=5))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def sessions(self) -> list[SessionInfo]:
        return self._call(SessionList, "GET", path_of("sessions")).sessions

    def session(self, session_id: str) -> SessionInfo:
        return self._call(SessionInfo, "GET", path_of("sessions", session_id))

    def window(self, session_id: str) -> SessionWindow:
        return self._call(SessionWindow, "GET", path_of("sessions", session_id, "window"))

    def put_session(self, session_id: str, profile: Profile) -> SessionInfo:
        return self._call(SessionInfo, "PUT", path_of("sessions", session_id), profile)

    def delete_session(self, session_id: str) -> Committed:
        return self._call(Committed, "DELETE", path_of("sessions", session_id))

    def push(self, session_id: str, records: Sequence[Record | Mapping[str, Any]]) -> Outcome:
        return self._call(Outcome, "POST", path_of("sessions", session_id, "records"), {"records": records})

    def wait_until_ready(self, session_id: str, version: int, seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while (self.session(session_id).ready_version or 0) < version:
            if time.monotonic() > deadline:
                raise TimedOut(f"version {version} of session {session_id!r} was not ready within {seconds:g} s")
            time.sleep(POLL_SECONDS)

    def ask(self, session_id: str, query: Query, on_text: OnText | None = None) -> Answer:
        path = path_of("sessions", session_id, "query")
        if on_text is None:
            return self._call(Answer, "POST", path, query)
        body = query.model_copy(update={"stream": True}).model_dump_json()
        with self._stream("POST", path, content=body) as events:
            for event in events:
                if answer := take_event(event, on_text):
                    return answer
        raise Unavailable("the server stopped in the middle of the answer")

    def events(
        self, session_ids: Sequence[str], *, changes: bool, after: str = ""
    ) -> Iterator[tuple[str, Event | None]]:
        """Until the server ends the stream: the id from which to resume, and any event that came with it."""
        sessions = ",".join(quote(session_id, safe="") for session_id in session_ids)
        url = f"/v1/events?sessions={sessions}&changes={str(changes).lower()}"
        with self._stream("GET", url, headers={"Last-Event-ID": after} if after else {}) as events:
            for event in events:
                raise_if_error(event)
                yield event.id, EVENT.validate_json(event.data) if event.data else None

    def standing(self, session_id: str) -> list[StandingInfo]:
        return self._call(StandingList, "GET", path_of("sessions", session_id, "standing")).standing

    def put_standing(self, session_id: str, name: str, query: StandingQuery) -> StandingInfo:
        return self._call(StandingInfo, "PUT", path_of("sessions", session_id, "standing", name), query)

    def delete_standing(self, session_id: str, name: str) -> Committed:
        return self._call(Committed, "DELETE", path_of("sessions", session_id, "standing", name))

    def subscriptions(self) -> list[SubscriptionInfo]:
        return self._call(SubscriptionList, "GET", path_of("subscriptions")).subscriptions

    def subscribe(self, name: str, subscription: Subscription) -> SubscriptionInfo:
        return self._call(SubscriptionInfo, "PUT", path_of("subscriptions", name), subscription)

    def unsubscribe(self, name: str) -> SubscriptionInfo:
        return self._call(SubscriptionInfo, "DELETE", path_of("subscriptions", name))

    def _call(self, reply: type[M], method: str, path: str, body: object = None) -> M:
        content = None if body is None else to_json(body, exclude_none=True)
        with self._reaching_server():
            response = self._http.request(method, path, content=content)
        return validated(reply, checked(response), f"the reply of {self.url}")

    @contextmanager
    def _stream(self, method: str, url: str, **options: Any) -> Iterator[httpx2.EventSource]:
        with self._reaching_server(), self._http.stream(method, url, **options) as response:
            if not response.is_success:
                response.read()
                checked(response)
            yield httpx2.EventSource(response)

    @contextmanager
    def _reaching_server(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.TransportError, httpx2.InvalidURL) as error:
            raise Unavailable(
                f"cannot reach a server at {self.url} ({error}): start `headstart serve`, or give --url"
            ) from None
