"""A real server in the test's own event loop, and a thin caller for it."""

import asyncio
import hashlib
import inspect
import ssl
import threading
from concurrent.futures import Future
from contextlib import asynccontextmanager
from urllib.parse import quote

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from headstart import server
from headstart.infra.kafka.broker import Broker
from headstart.infra.settings import ModelSettings, ServerSettings
from headstart.schemas.config import Config
from tests.support.data import records
from tests.support.models import pool_mb

FIRES = {"window": 4, "gate": {"threshold": 0}}
NEVER_FIRES = {"window": 4, "gate": {"threshold": 1000}}
NO_REUSE = {"speculation": {"cache": False, "promoted": 0}}
CONFIG = Config(
    keys=[
        {"key": "reader", "scopes": ["read"]},
        {"sha256": hashlib.sha256(b"writer").hexdigest(), "scopes": ["write"]},
        {"key": "acme", "tenant": "acme", "scopes": ["admin"]},
        {"key": "zenith", "tenant": "zenith", "scopes": ["admin"]},
    ],
    tenants={"acme": {"topics": ["bars-*"]}},
)


# It only keeps a failure from hanging, and is long enough for a machine that is busy with other work.
PATIENCE_SECONDS = 240
# The tests' servers speak plain HTTP. Each client would otherwise read all the system's certificates.
TRUST_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


async def eventually(check, seconds=PATIENCE_SECONDS):
    """Returns the check's first true result."""
    async with asyncio.timeout(seconds):
        while True:
            result = check()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await asyncio.sleep(0.02)


async def engines_idle():
    """Waits until no engine in this process has a job, counting all that were submitted before the call."""

    async def idle(engine):
        # The engine's thread reads its inbox in order.
        found = Future()
        engine._inbox.put(lambda: found.set_result(not engine.scheduler.jobs))
        return await asyncio.wrap_future(found)

    for thread in threading.enumerate():
        if thread.name == "engine":
            await eventually(lambda thread=thread: idle(thread._target.__self__))


async def until_closed(port):
    """Waits until a server that is stopping takes no more connections."""

    async def refused():
        try:
            (await asyncio.open_connection("127.0.0.1", port))[1].close()
        except ConnectionError:
            return True
        return False

    await eventually(refused)


class Api:
    def __init__(self, http):
        self.http = http
        self.url = str(http.base_url)

    async def send(self, method, path, body=None, **options):
        return await self.http.request(method, path, json=body, **options)

    async def ok(self, method, path, body=None, **options):
        response = await self.send(method, path, body, **options)
        assert response.status_code == 200, response.text
        return response.json()

    async def error(self, method, path, body=None, **options):
        response = await self.send(method, path, body, **options)
        return response.status_code, response.json()["error"]["code"], response.json()["error"]["message"]

    async def create(self, session_id="SPY", profile=FIRES, bars=6):
        await self.ok("PUT", path(session_id), profile)
        return await self.push(session_id, records(bars))

    async def push(self, session_id, sent, *, wait=True):
        outcome = await self.ok("POST", path(session_id, "records"), {"records": sent})
        if wait:
            await self.ready(session_id)
        return outcome

    async def ask(self, session_id="SPY", **query):
        return await self.ok("POST", path(session_id, "query"), query)

    async def session(self, session_id="SPY"):
        return await self.ok("GET", path(session_id))

    async def until(self, session_id, condition):
        async def check():
            response = await self.send("GET", path(session_id))
            return response.json() if response.is_success and condition(response.json()) else None

        return await eventually(check)

    async def ready(self, session_id="SPY"):
        return await self.until(session_id, lambda info: info["ready_version"] == info["version"])

    async def metric(self, name, **labels):
        families = text_string_to_metric_families((await self.send("GET", "/metrics")).text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )

    async def until_metric(self, name, value):
        async def reached():
            return await self.metric(name) == value

        await eventually(reached)

    @asynccontextmanager
    async def listen(self, query="", **options):
        """Yields a function that gives the next event, with its id under `id`."""
        async with self.http.stream("GET", f"/v1/events?{query}", **options) as response:
            assert response.status_code == 200
            events, current = aiter(httpx2.EventSource(response)), []
            # A bare id ends the current answers. A commit before that would race with the server's reading of them.
            if "Last-Event-ID" not in options.get("headers", {}):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    while (event := await anext(events)).data:
                        current.append(event)

            async def next_event():
                async with asyncio.timeout(PATIENCE_SECONDS):
                    while not (event := current.pop(0) if current else await anext(events)).data:
                        pass
                return event.json() | {"id": event.id}

            yield next_event


async def begin(api, route, body="", length=None, *, method="POST"):
    """Sends a request on a connection of its own. A `length` above the body's leaves it unfinished."""
    reader, writer = await asyncio.open_connection("127.0.0.1", api.http.base_url.port)
    key = f"Authorization: {given}\r\n" if (given := api.http.headers.get("Authorization")) else ""
    head = f"{method} {route} HTTP/1.1\r\nHost: localhost\r\n{key}Content-Length: {length or len(body)}\r\n\r\n"
    writer.write(f"{head}{body}".encode())
    return reader, writer


async def status_of(connection):
    reader, writer = connection
    line = await reader.readline()
    writer.close()
    return int(line.split()[1])


def path(session_id, *rest):
    return "/".join(["/v1/sessions", quote(session_id, safe=""), *rest])


@asynccontextmanager
async def calling(url, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    options = {"timeout": PATIENCE_SECONDS, "trust_env": False, "verify": TRUST_NOBODY}
    async with httpx2.AsyncClient(base_url=url, headers=headers, **options) as http:
        yield Api(http)


@asynccontextmanager
async def serving(
    data_dir, model, *, gateway=True, cells=8000, port=0, kafka=None, draft_model=None, news_model=None, **settings
):
    """No model makes it a gateway alone. In float32, a stale or misplaced token shows in the logits."""
    others = {"draft_model": draft_model, "news_model": news_model, "precision": "float32"}
    model_settings = ModelSettings(model, pool_mb=pool_mb(cells), **others) if model else None
    broker = Broker(kafka) if isinstance(kafka, str) else kafka
    given = ServerSettings(kafka=broker, port=port, data_dir=data_dir, model=model_settings, **settings)
    async with server.running(given, gateway=gateway) as url, calling(url, given.api_key) as api:
        yield api


@asynccontextmanager
async def serving_split(data_dir, model, redis_url):
    async with (
        serving(data_dir, model, gateway=False, redis=redis_url),
        serving(data_dir, None, redis=redis_url) as api,
    ):
        yield api
