"""Events as a Redis stream, and notes of usage on a channel."""

from collections.abc import AsyncIterator, Sequence

from headstart.infra.store.bus import EVENTS_KEPT, WAIT_SECONDS, Bus
from headstart.infra.store.redis.connection import RedisConnection, reaching_redis


class RedisBus(Bus):
    def __init__(self, connection: RedisConnection, prefix: str) -> None:
        self._redis = connection.client
        self._events = f"{prefix}:events"
        self._usage = f"{prefix}:usage"
        self._shared = connection.script("shared.lua")

    async def append_events(self, events: Sequence[str]) -> None:
        with reaching_redis():
            await self._shared([self._events], ["append_events", EVENTS_KEPT, "\n".join(events)])

    async def events_after(self, number: int, *, wait: bool) -> list[tuple[int, str]]:
        with reaching_redis():
            entries = await self._redis.xrange(self._events, f"0-{number}")
            if entries and entries[0][0] == f"0-{number}":
                del entries[0]
            elif number and not entries:
                number = 0
                entries = await self._redis.xrange(self._events)
            after = {self._events: f"0-{number}"}
            if wait and not entries and await self._redis.xread(after, 1, WAIT_SECONDS * 1000):
                entries = await self._redis.xrange(self._events, f"0-{number + 1}")
        return [(int(entry_id.removeprefix("0-")), fields["event"]) for entry_id, fields in entries]

    async def send_usage(self, note: str) -> None:
        with reaching_redis():
            await self._redis.publish(self._usage, note)

    async def usage_notes(self) -> AsyncIterator[str]:
        with reaching_redis():
            async with self._redis.pubsub(ignore_subscribe_messages=True) as channel:
                await channel.subscribe(self._usage)
                while True:
                    if message := await channel.get_message(timeout=WAIT_SECONDS):
                        yield message["data"]
