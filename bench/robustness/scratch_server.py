"""One `serve` on a Redis of its own, with two tenants, and what it costs the machine."""

import asyncio
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
import orjson
import redis

from headstart.bench.rig import PATIENCE_SECONDS, read_metric, scratch_topic, wait_until
from headstart.infra.kafka.broker import Broker
from headstart.infra.store.redis.store import PREFIX
from headstart.ingest.kafka.producer import KafkaMessage, producer
from headstart.local.processes import LocalServer, local_redis, local_server
from headstart.schemas.answers import PrePosition
from headstart.schemas.errors import HeadstartError

KEY, GREEDY_KEY = "the-default-tenant", "the-greedy-tenant"
CONFIG = f"""keys = [
    {{key = "{KEY}", scopes = ["admin"]}},
    {{key = "{GREEDY_KEY}", tenant = "greedy", scopes = ["admin"]}},
]"""
# At a threshold of 0 the gate fires uncalibrated.
PROFILE = {"window": 4, "gate": {"threshold": 0}}
START = 1_600_000_000
POOL_MB = 256
RECORDS_IN_A_MESSAGE = 1000


def bar(minute: int, **fields: object) -> dict[str, object]:
    return {"time": START + 60 * minute, "close": 100 + minute * 37 % 11, **fields}


def bar_messages(symbols: Iterable[str], minutes: range) -> Iterator[KafkaMessage]:
    """Gives each symbol's bars, under its own key."""
    for symbol in symbols:
        for start in range(0, len(minutes), RECORDS_IN_A_MESSAGE):
            bars = [bar(minute) for minute in minutes[start : start + RECORDS_IN_A_MESSAGE]]
            yield KafkaMessage(symbol.encode(), orjson.dumps(bars))


class ScratchServer:
    def __init__(self, server: LocalServer, redis_url: str, kafka: str, stack: ExitStack) -> None:
        self.url, self._kafka, self._proc = server.url, kafka, Path("/proc", str(server.process.pid))
        self.redis: Any = stack.enter_context(redis.Redis.from_url(redis_url))
        headers = {"Authorization": f"Bearer {KEY}"}
        self.http = stack.enter_context(
            httpx2.Client(base_url=self.url, headers=headers, trust_env=False, timeout=PATIENCE_SECONDS)
        )

    def call(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        response = self.http.request(method, path, json=body, **options)
        if not response.is_success:
            raise HeadstartError(f"{method} {path} was refused: {response.text}")
        return response.json()

    def create(self, session: str) -> None:
        """Makes a session with a full window, and waits for its answers."""
        self.call("PUT", f"/v1/sessions/{session}", PROFILE)
        self.call("POST", f"/v1/sessions/{session}/records", {"records": [bar(minute) for minute in range(4)]})
        self._wait_for_answers([session], 3)

    def produce(self, topic: str, messages: Iterable[KafkaMessage]) -> None:
        async def send_all() -> None:
            async with producer(Broker(self._kafka), topic) as send:
                await send(messages)

        asyncio.run(send_all())

    def subscribe(self, topic: str) -> None:
        subscription = {"topics": [topic], "profile": PROFILE, "dead_letters": False}
        self.call("PUT", f"/v1/subscriptions/{topic}", subscription)

    def new_feed(self) -> str:
        """Gives a topic that the server is already reading, so that no timing includes joining a group."""
        self.subscribe(topic := scratch_topic())
        self.feed(topic, [topic], range(4))
        return topic

    def feed(self, topic: str, symbols: list[str], minutes: range) -> None:
        """Returns once the bars are committed, and their answers published."""
        self.produce(topic, bar_messages(symbols, minutes))
        self._wait_for_answers(symbols, minutes[-1])

    def _wait_for_answers(self, sessions: list[str], minute: int) -> None:
        """Asks Redis, so that looking costs the server nothing."""

        def ready(session: str) -> bool:
            header = self.redis.hget(f"{PREFIX}:{{{session}}}:ready", "header")
            as_of = header and PrePosition.model_validate_json(header).as_of
            return bool(as_of and as_of.timestamp() == bar(minute)["time"])

        for session in sessions:
            wait_until(partial(ready, session), f"session {session!r} had its answer", between_looks=0.02)

    def metric(self, name: str, **labels: str) -> float:
        return read_metric(self.http, name, labels)

    def cpu_seconds(self) -> float:
        """Asks Linux, since a server that is busy cannot say."""
        user, system = (self._proc / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def redis_cpu_seconds(self) -> float:
        used = self.redis.info("cpu")
        return float(used["used_cpu_user"] + used["used_cpu_sys"])

    def resident_mb(self) -> float:
        return int((self._proc / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


@contextmanager
def scratch_server(model: Path, kafka: str) -> Iterator[ScratchServer]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (config := folder / "headstart.toml").write_text(CONFIG)
        redis_url = stack.enter_context(local_redis(folder))
        stores = "--data-dir", folder, "--redis", redis_url, "--kafka", kafka
        command = "serve", *stores, "--config", config, "--model", model, "--pool-mb", POOL_MB
        yield ScratchServer(stack.enter_context(local_server(command)), redis_url, kafka, stack)
