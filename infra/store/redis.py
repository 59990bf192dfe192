"""The store on Redis. docs/redis.md describes the keys that users may read."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import RedisError

from headstart.infra.store.base import RECEIPTS_KEPT, Lease, Publication, Receipt, Snapshot, Store, WorkerInfo
from headstart.infra.store.bus import EVENTS_KEPT, WAIT_SECONDS, Bus
from headstart.infra.store.redis_reads import HashReader
from headstart.schemas.errors import InvalidInput, Unavailable
from headstart.schemas.sessions import Checkpoint
from headstart.sessions.serving import HEADER_FIELD

PREFIX = "headstart:v1"
SESSION_INDEX = f"{PREFIX}:sessions"
WORKERS = f"{PREFIX}:workers"
EVENTS, USAGE = f"{PREFIX}:events", f"{PREFIX}:usage"
SCRIPT_KEYS = ("state", "lease", "ready", "latest", "receipts", "receipt-order")
TIMEOUT_SECONDS = 5


def session_key(session: str, part: str) -> str:
    """Percent-encoding keeps an id's braces and colons from changing the hash tag or naming another key."""
    return f"{PREFIX}:{{{quote(session, safe='')}}}:{part}"


@contextmanager
def _reaching_redis() -> Iterator[None]:
    try:
        yield
    except (RedisError, OSError) as error:
        raise Unavailable(f"Redis is unavailable: {str(error) or 'it did not reply in time'}") from error


class RedisBus(Bus):
    def __init__(self, client: Redis) -> None:
        self._redis: Any = client

    async def append_events(self, events: Sequence[str]) -> None:
        pipeline = self._redis.pipeline(transaction=False)
        for event in events:
            # With the time part of the id fixed at 0, Redis counts 1, 2, 3 in the other.
            pipeline.xadd(EVENTS, {"event": event}, id="0-*", maxlen=EVENTS_KEPT)
        with _reaching_redis():
            await pipeline.execute()

    async def events_after(self, number: int, *, wait: bool) -> list[tuple[int, str]]:
        with _reaching_redis():
            entries = await self._redis.xrange(EVENTS, f"0-{number}")
            if entries and entries[0][0] == f"0-{number}":
                del entries[0]
            elif number and not entries:
                number, entries = 0, await self._redis.xrange(EVENTS)
            if wait and not entries and await self._redis.xread({EVENTS: f"0-{number}"}, 1, WAIT_SECONDS * 1000):
                entries = await self._redis.xrange(EVENTS, f"0-{number + 1}")
        return [(int(entry_id.removeprefix("0-")), fields["event"]) for entry_id, fields in entries]

    async def send_usage(self, note: str) -> None:
        with _reaching_redis():
            await self._redis.publish(USAGE, note)

    async def usage_notes(self) -> AsyncIterator[str]:
        with _reaching_redis():
            async with self._redis.pubsub(ignore_subscribe_messages=True) as channel:
                await channel.subscribe(USAGE)
                while True:
                    if message := await channel.get_message(timeout=WAIT_SECONDS):
                        yield message["data"]


class RedisStore(Store):
    def __init__(self, client: Redis) -> None:
        self.bus = RedisBus(client)
        self._redis: Any = client
        self._reader = HashReader(client, TIMEOUT_SECONDS)
        self._script = client.register_script(Path(__file__).with_name("session.lua").read_text())

    @classmethod
    async def open(cls, url: str) -> Self:
        try:
            # The ordinary pool fails a request once all its connections are busy. This one queues it.
            pool = BlockingConnectionPool.from_url(
                url,
                decode_responses=True,
                timeout=TIMEOUT_SECONDS,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
            )
        except ValueError:
            raise InvalidInput("--redis must be a URL such as redis://127.0.0.1:6379") from None
        store = cls(Redis.from_pool(pool))
        with _reaching_redis():
            await store._redis.ping()
        return store

    async def acquire(self, session: str, owner: str, seconds: float) -> Lease | None:
        # The index is in another hash slot, so it is written first and may name more than exists.
        with _reaching_redis():
            await self._redis.sadd(SESSION_INDEX, session)
        epoch = await self._step("acquire", session, owner, round(seconds * 1000))
        return Lease(session, owner, epoch) if epoch else None

    async def renew(self, lease: Lease, seconds: float) -> bool:
        return bool(await self._step("renew", lease.session, lease.epoch, round(seconds * 1000)))

    async def release(self, lease: Lease) -> None:
        await self._step("release", lease.session, lease.epoch)

    async def lease(self, session: str) -> Lease | None:
        with _reaching_redis():
            owner, epoch = await self._redis.hmget(session_key(session, "lease"), "owner", "epoch")
        return Lease(session, owner, int(epoch)) if owner else None

    async def commit(
        self,
        lease: Lease,
        checkpoint: Checkpoint,
        *,
        keep_latest: bool = True,
        receipt: Receipt | None = None,
    ) -> None:
        state = checkpoint.version, int(checkpoint.exists), checkpoint.model_dump_json(exclude_none=True)
        kept = (receipt.key, receipt.reply, RECEIPTS_KEPT) if receipt else ("",)
        if not await self._step("commit", lease.session, lease.epoch, *state, int(keep_latest), *kept):
            raise lease.lost()

    async def receipt(self, session: str, key: str) -> str | None:
        with _reaching_redis():
            reply: str | None = await self._redis.hget(session_key(session, "receipts"), key)
        return reply

    async def publish(self, lease: Lease, version: int, answers: Mapping[str, str], *, complete: bool) -> Publication:
        channel = session_key(lease.session, "pre-positions")
        arguments = lease.epoch, version, channel, HEADER_FIELD, int(complete), *chain(*answers.items())
        return Publication(await self._step("publish", lease.session, *arguments))

    async def remember(self, lease: Lease, version: int, field: str, answer: str) -> None:
        await self._step("remember", lease.session, lease.epoch, version, field, answer)

    async def report_usage(self, lease: Lease, usage: str) -> None:
        await self._step("report_usage", lease.session, lease.epoch, usage)

    async def ready(self, session: str, fields: Sequence[str]) -> list[str | None]:
        with _reaching_redis():
            return await self._reader.read(session_key(session, "ready"), tuple(fields))

    async def snapshot(self, session: str) -> Snapshot:
        version, stored, latest = await self._step("snapshot", session)
        return Snapshot(session, version, stored, dict(zip(latest[::2], latest[1::2], strict=True)))

    async def sessions(self) -> list[str]:
        with _reaching_redis():
            known = sorted(await self._redis.smembers(SESSION_INDEX))
            pipeline = self._redis.pipeline(transaction=False)
            for session in known:
                pipeline.hget(session_key(session, "state"), "exists")
            flags = await pipeline.execute()
        return [session for session, exists in zip(known, flags, strict=True) if exists == "1"]

    async def announce(self, worker: WorkerInfo, seconds: float) -> None:
        with _reaching_redis():
            now = await self._now()
            await self._redis.zadd(WORKERS, {worker.model_dump_json(): now + seconds})
            await self._redis.zremrangebyscore(WORKERS, 0, now)

    async def workers(self) -> list[WorkerInfo]:
        with _reaching_redis():
            alive = await self._redis.zrangebyscore(WORKERS, await self._now(), "+inf")
        return [WorkerInfo.model_validate_json(worker) for worker in alive]

    async def table(self, name: str) -> dict[str, str]:
        with _reaching_redis():
            return dict(await self._redis.hgetall(f"{PREFIX}:{name}"))

    async def put(self, table: str, rows: Mapping[str, str]) -> None:
        with _reaching_redis():
            await self._redis.hset(f"{PREFIX}:{table}", mapping=rows)

    async def delete(self, table: str, keys: Sequence[str]) -> None:
        if keys:
            with _reaching_redis():
                await self._redis.hdel(f"{PREFIX}:{table}", *keys)

    async def close(self) -> None:
        await self._reader.close()
        await self._redis.aclose()

    async def _now(self) -> float:
        """Redis's clock, because those of workers and gateways may differ."""
        seconds, microseconds = await self._redis.time()
        return float(seconds + microseconds / 1e6)

    async def _step(self, name: str, session: str, *arguments: Any) -> Any:
        with _reaching_redis():
            return await self._script([session_key(session, part) for part in SCRIPT_KEYS], [name, *arguments])
