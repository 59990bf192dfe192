"""The harness: a scratch server on a scratch Redis, and the means to feed it and to see what it publishes."""

import asyncio
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import httpx2
import redis
from prometheus_client.parser import text_string_to_metric_families

from headstart.bench.workload import STANDING
from headstart.cli.display import note
from headstart.client import Client
from headstart.client.transport import path_of
from headstart.infra.kafka.broker import Broker
from headstart.infra.settings import ModelSettings
from headstart.infra.store.redis.store import PREFIX
from headstart.ingest.kafka.producer import KafkaMessage, producer
from headstart.local.capacity import random_walk
from headstart.local.processes import free_port, local_redis, local_server, model_flags
from headstart.local.stopwatch import Stopwatch
from headstart.schemas.answers import PrePosition
from headstart.schemas.errors import HeadstartError, TimedOut
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Query
from headstart.schemas.records import Bar, RecordBatch
from headstart.schemas.sessions import Outcome

PATIENCE_SECONDS = 900
POLL_SECONDS = 0.25
QUIET_SECONDS = 0.1
BUSY_SHARE = 0.3


@dataclass(frozen=True)
class Published:
    version: int
    at: float


class Publications:
    """Listens on Redis. A header's pre-position is published in one step with the standing answers beside it."""

    def __init__(self, url: str) -> None:
        self._newest: dict[str, Published] = {}
        self._arrived = threading.Condition()
        self._channel = redis.Redis.from_url(url).pubsub()
        self._channel.psubscribe(**{f"{PREFIX}:*:pre-positions": self._take})
        self._thread = self._channel.run_in_thread(sleep_time=0.5, daemon=True)

    def wait_for(self, session: str, version: int) -> Published:
        with self._arrived:
            if not self._arrived.wait_for(lambda: self.version_of(session) >= version, PATIENCE_SECONDS):
                raise TimedOut(f"version {version} of session {session!r} was never published: raise --pool-mb")
            return self._newest[session]

    def version_of(self, session: str) -> int:
        return self._newest[session].version if session in self._newest else 0

    def close(self) -> None:
        self._thread.stop()
        self._thread.join()

    def _take(self, message: Mapping[str, Any]) -> None:
        now, ready = time.perf_counter(), PrePosition.model_validate_json(message["data"])
        with self._arrived:
            self._newest[ready.session] = Published(ready.version, now)
            self._arrived.notify_all()


class Rig:
    """A running server, with clients of it. It needs `kafka` only to `produce`."""

    def __init__(self, url: str, redis_url: str, kafka: str | None, webhook_port: int, stack: ExitStack) -> None:
        self.url = url
        self.redis_url = redis_url
        self.webhook_port = webhook_port
        self.client = stack.enter_context(Client(url, api_key=""))
        self.http = stack.enter_context(httpx2.Client(base_url=url, trust_env=False, timeout=PATIENCE_SECONDS))
        self.stopwatch = stack.enter_context(closing(Stopwatch(url)))
        self.publications = stack.enter_context(closing(Publications(redis_url)))
        self._kafka = kafka
        self._walks: dict[str, Iterator[Bar]] = {}

    def create(self, session: str, profile: Profile, standing: int = 0) -> None:
        """Makes a session with a full window, and waits for its answers."""
        self.client.put_session(session, profile)
        for number, query in enumerate(STANDING[:standing]):
            self.client.put_standing(session, f"q{number}", **dict(query))
        self._walks[session] = random_walk(session)
        self.publications.wait_for(session, self.push(session, profile.window))

    def push(self, session: str, bars: int = 1, stopwatch: Stopwatch | None = None) -> int:
        """Gives the new version. Another thread needs a stopwatch of its own."""
        walk = self._walks.get(session) or self._walks.setdefault(session, random_walk(session))
        batch = RecordBatch(records=list(islice(walk, bars))).model_dump_json(exclude_none=True)
        status, reply, _ = (stopwatch or self.stopwatch).post(path_of("sessions", session, "records"), batch.encode())
        if status != httpx2.codes.OK:
            raise HeadstartError(f"a push was refused: {reply.decode()}")
        return Outcome.model_validate_json(reply).version

    def refresh(self, sessions: Sequence[str]) -> float:
        """The milliseconds from sending a bar to each until all their answers are published."""
        started = time.perf_counter()
        versions = {session: self.push(session) for session in sessions}
        return (max(self.publications.wait_for(*each).at for each in versions.items()) - started) * 1000

    def prompt(self, session: str, query: Query) -> list[int]:
        return self.client.ask(session, query.model_copy(update={"explain": True})).prompt_token_ids or []

    def call(self, method: str, path: str, body: object = None) -> Any:
        if (reply := self.http.request(method, path, json=body)).is_error:
            raise HeadstartError(f"{method} {path} was refused: {reply.text}")
        return reply.json()

    def produce(self, topic: str, messages: Iterable[KafkaMessage]) -> float:
        """Writes to Kafka. Gives the time at which the producer had connected, and began to send."""

        async def send_all() -> float:
            assert self._kafka
            async with producer(Broker(self._kafka), topic) as send:
                started = time.perf_counter()
                await send(messages)
                return started

        return asyncio.run(send_all())

    def metric(self, name: str, **labels: str) -> float:
        """Adds up the server's samples that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return float(sum(sample.value for sample in samples if labels.items() <= sample.labels.items()))

    def settle(self, seconds: float = QUIET_SECONDS) -> None:
        """Waits until the server has done its idle work, and has been quiet for so long."""
        before = None
        while True:
            now = self.metric("process_cpu_seconds_total"), self.metric("headstart_tokens_total")
            if before and now[0] - before[0] < BUSY_SHARE * seconds and now[1] == before[1]:
                return
            before = now
            time.sleep(seconds)


def scratch_topic() -> str:
    return f"headstart-bench-{uuid.uuid4().hex[:8]}"


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimedOut(f"waited {PATIENCE_SECONDS} s until {what}")
        time.sleep(POLL_SECONDS)


@contextmanager
def scratch_rig(
    model: ModelSettings, kafka: str | None = None, data_dir: Path | None = None, more: Sequence[str] = ()
) -> Iterator[Rig]:
    """Starts `serve`, with `more` flags, and a Redis of its own. Both end with the block."""
    note("Starting a server")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        redis_url = stack.enter_context(local_redis(Path(folder)))
        flags = ["--data-dir", data_dir or folder, "--redis", redis_url, *(["--kafka", kafka] if kafka else [])]
        flags += ["--allow-webhook", f"127.0.0.1:{(webhook_port := free_port())}"]
        server = stack.enter_context(local_server(["serve", *flags, *more, *model_flags(model)]))
        yield Rig(server.url, redis_url, kafka, webhook_port, stack)
