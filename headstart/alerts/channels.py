"""The ways by which an alert leaves: the event stream, a Kafka topic, a webhook, and services that reach people."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import NamedTuple

from headstart.alerts.notify import Notifier
from headstart.alerts.webhooks import check_allowed, posting
from headstart.infra.store.bus import Bus
from headstart.schemas.alerts import Alert, Channel
from headstart.schemas.errors import KafkaNotConfigured
from headstart.schemas.notify import is_url


class Message(NamedTuple):
    session: str
    id: str
    body: str
    secret: str | None


Send = Callable[[Sequence[Message]], Awaitable[object]]
"""Returns once the messages have been taken, or raises a `HeadstartError` that says why not."""

OpenTopic = Callable[[str], AbstractAsyncContextManager[Callable[[Sequence[tuple[str, str]]], Awaitable[object]]]]
"""Gives, for a topic, what writes keys and values to it."""

FOR_PROGRAMS: dict[Channel, int] = {"stream": 200, "topic": 500, "webhook": 1}
"""These channels get every firing, so many at once. The others are for people, who get one message for many."""
SUMMARIZED_AT_ONCE = 5000


async def check_addresses(alert: Alert, hosts: Collection[str], services: Collection[str]) -> None:
    """Raises unless a worker that is allowed these hosts and services can send to the alert's URLs."""
    if alert.webhook:
        check_allowed(alert.webhook, hosts)
    for url in filter(is_url, alert.notify):
        (await asyncio.to_thread(Notifier, url)).check_allowed(services, hosts)


class Channels:
    def __init__(
        self, bus: Bus, open_topic: OpenTopic | None, hosts: Collection[str], services: Collection[str] = ()
    ) -> None:
        """`hosts` and `services` are those that the operator has allowed."""
        self._bus = bus
        self._open_topic = open_topic
        self._hosts = hosts
        self._services = services

    @asynccontextmanager
    async def open(self, channel: Channel, address: str) -> AsyncIterator[Send]:
        if channel == "stream":
            yield lambda messages: self._bus.append_events([each.body for each in messages])
        elif channel == "webhook":
            async with posting(address, self._hosts) as post:
                yield lambda messages: post(messages[0].secret or "", messages[0].id, messages[0].body)
        elif channel != "topic":
            notifier = await asyncio.to_thread(Notifier, address)
            notifier.check_allowed(self._services, self._hosts)
            yield lambda messages: notifier.send([each.body for each in messages])
        elif self._open_topic:
            async with self._open_topic(address) as write:
                yield lambda messages: write([(each.session, each.body) for each in messages])
        else:
            raise KafkaNotConfigured("this worker cannot write to a topic: start it with --kafka HOST:PORT")
