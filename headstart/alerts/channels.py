"""The three ways by which an alert leaves: the event stream, a Kafka topic and a webhook."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import NamedTuple

from headstart.alerts.webhooks import posting
from headstart.infra.store.bus import Bus
from headstart.schemas.alerts import Channel
from headstart.schemas.errors import KafkaNotConfigured


class Message(NamedTuple):
    session: str
    id: str
    body: str
    secret: str | None


Send = Callable[[Sequence[Message]], Awaitable[object]]
"""Returns once the messages have been taken, or raises a `HeadstartError` that says why not."""

OpenTopic = Callable[[str], AbstractAsyncContextManager[Callable[[Sequence[tuple[str, str]]], Awaitable[object]]]]
"""Gives, for a topic, what writes keys and values to it."""

AT_ONCE: dict[Channel, int] = {"stream": 200, "topic": 500, "webhook": 1}


class Channels:
    def __init__(self, bus: Bus, open_topic: OpenTopic | None, allowed_hosts: Collection[str]) -> None:
        self._bus, self._open_topic, self._allowed_hosts = bus, open_topic, allowed_hosts

    @asynccontextmanager
    async def open(self, channel: Channel, address: str) -> AsyncIterator[Send]:
        if channel == "stream":
            yield lambda messages: self._bus.append_events([each.body for each in messages])
        elif channel == "webhook":
            async with posting(address, self._allowed_hosts) as post:
                yield lambda messages: post(messages[0].secret or "", messages[0].id, messages[0].body)
        elif self._open_topic:
            async with self._open_topic(address) as write:
                yield lambda messages: write([(each.session, each.body) for each in messages])
        else:
            raise KafkaNotConfigured("this worker cannot write to a topic: start it with --kafka HOST:PORT")
