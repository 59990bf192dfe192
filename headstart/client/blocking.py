"""The same calls for code that is not async. They run on a loop in a thread, so they also work inside a notebook's."""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar

from headstart.client.asynchronous import AsyncClient
from headstart.schemas.events import Event

P = ParamSpec("P")
T = TypeVar("T")


@functools.cache
def _loop_of(_process: int) -> asyncio.AbstractEventLoop:
    """Gives this process's loop. A forked one has its parent's loop, but not the thread that ran it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="headstart client", daemon=True).start()
    return loop


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(work, _loop_of(os.getpid()))
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def call(client: "Client", /, *arguments: P.args, **options: P.kwargs) -> T:
        return _wait_for(method(client._calls, *arguments, **options))

    return call


class Client:
    """The blocking client, which threads can share. `on_text` runs on its own thread, and must call no client."""

    def __init__(self, url: str | None = None, api_key: str | None = None, *, retries: int = 2) -> None:
        self._calls = AsyncClient(url, api_key, retries=retries)
        self.url = self._calls.url
        self.api_key = self._calls.api_key

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    sessions = _blocking(AsyncClient.sessions)
    session = _blocking(AsyncClient.session)
    window = _blocking(AsyncClient.window)
    stories = _blocking(AsyncClient.stories)
    stories_frame = _blocking(AsyncClient.stories_frame)
    put_session = _blocking(AsyncClient.put_session)
    delete_session = _blocking(AsyncClient.delete_session)
    push = _blocking(AsyncClient.push)
    remove_records = _blocking(AsyncClient.remove_records)
    split = _blocking(AsyncClient.split)
    rebuild = _blocking(AsyncClient.rebuild)
    rebuild_status = _blocking(AsyncClient.rebuild_status)
    rollback = _blocking(AsyncClient.rollback)
    wait_until_ready = _blocking(AsyncClient.wait_until_ready)
    ask = _blocking(AsyncClient.ask)
    answers = _blocking(AsyncClient.answers)
    answers_frame = _blocking(AsyncClient.answers_frame)
    screen = _blocking(AsyncClient.screen)
    screen_frame = _blocking(AsyncClient.screen_frame)
    standing = _blocking(AsyncClient.standing)
    put_standing = _blocking(AsyncClient.put_standing)
    delete_standing = _blocking(AsyncClient.delete_standing)
    feedback = _blocking(AsyncClient.feedback)
    questions = _blocking(AsyncClient.questions)
    question = _blocking(AsyncClient.question)
    put_question = _blocking(AsyncClient.put_question)
    delete_question = _blocking(AsyncClient.delete_question)
    queue = _blocking(AsyncClient.queue)
    label = _blocking(AsyncClient.label)
    labels = _blocking(AsyncClient.labels)
    delete_label = _blocking(AsyncClient.delete_label)
    certify = _blocking(AsyncClient.certify)
    history = _blocking(AsyncClient.history)
    history_frame = _blocking(AsyncClient.history_frame)
    alerts = _blocking(AsyncClient.alerts)
    alert = _blocking(AsyncClient.alert)
    put_alert = _blocking(AsyncClient.put_alert)
    test_alert = _blocking(AsyncClient.test_alert)
    delete_alert = _blocking(AsyncClient.delete_alert)
    notes = _blocking(AsyncClient.notes)
    note = _blocking(AsyncClient.note)
    put_note = _blocking(AsyncClient.put_note)
    add_notes = _blocking(AsyncClient.add_notes)
    delete_note = _blocking(AsyncClient.delete_note)
    subscriptions = _blocking(AsyncClient.subscriptions)
    record_counts = _blocking(AsyncClient.record_counts)
    subscription_warnings = _blocking(AsyncClient.subscription_warnings)
    subscribe = _blocking(AsyncClient.subscribe)
    update_subscription = _blocking(AsyncClient.update_subscription)
    unsubscribe = _blocking(AsyncClient.unsubscribe)

    def events(
        self, *session_ids: str, changes: bool = False, alerts: bool | Literal["only"] = False
    ) -> Generator[Event]:
        """The current answers, and then each new one, for ever. Once it has connected, it reconnects by itself."""
        events = self._calls.events(*session_ids, changes=changes, alerts=alerts)

        async def following() -> Event:
            return await anext(events)

        async def end() -> None:
            # After Ctrl-C it may still be ending by itself.
            with suppress(RuntimeError):
                await events.aclose()

        try:
            while True:
                yield _wait_for(following())
        finally:
            # Not waited for: this can run as the interpreter exits, when the loop's thread no longer does.
            asyncio.run_coroutine_threadsafe(end(), _loop_of(os.getpid()))
