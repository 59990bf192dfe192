"""Keys, scopes, tenants and other sites' pages."""

import json
import re
from contextlib import AsyncExitStack

import pytest
from aiokafka import AIOKafkaProducer

from headstart.infra.settings import ServerSettings
from headstart.infra.store.redis.store import RedisStore
from headstart.query_gateway.http.access import AccessControl
from headstart.schemas.config import Config
from headstart.schemas.errors import InvalidInput
from tests.support.api import CONFIG, FIRES, calling, path, serving
from tests.support.data import record, records


@pytest.fixture(params=["serve", "split"])
async def keyed(request, tmp_path, tiny):
    """A caller for each key. The worker of the split server knows nothing of the tenants."""
    async with AsyncExitStack() as stack:
        settings = {"api_key": "root", "config": CONFIG}
        if request.param == "split":
            settings["redis"], tiny_here = request.getfixturevalue("redis_url"), None
            await stack.enter_async_context(serving(tmp_path, tiny, gateway=False, redis=settings["redis"]))
        else:
            tiny_here = tiny
        api = await stack.enter_async_context(serving(tmp_path, tiny_here, **settings))
        keys = None, "wrong", "reader", "writer", "acme", "zenith"
        yield {"root": api} | {key: await stack.enter_async_context(calling(api.url, key)) for key in keys}


async def test_every_route_but_the_health_checks_needs_a_key_with_its_scope(keyed):
    await keyed["root"].create()
    document = await keyed["reader"].ok("GET", "/openapi.json")
    routes = [(method.upper(), route) for route, methods in document["paths"].items() for method in methods]
    for method, template in [*routes, ("GET", "/openapi.json"), ("GET", "/nowhere")]:
        route, reads = (
            re.sub(r"\{\w+\}", "SPY", template),
            method == "GET" or template.endswith(("query", "completions", "responses", "messages", "count_tokens")),
        )
        expected = {None: 401, "wrong": 401, "reader": None if reads else 403}
        expected["writer"] = 403 if reads or "subscriptions" in route else None
        for key, refusal in expected.items():
            async with keyed[key].http.stream(method, route) as response:
                refused = response.status_code if response.status_code in (401, 403) else None
            assert refused == (None if route in ("/healthz", "/readyz") else refusal), (key, method, route)
    assert len(routes) > 15


async def test_the_fast_path_is_behind_the_key_too(keyed):
    await keyed["root"].create()
    assert (await keyed["reader"].ask())["path"] == "fast"
    refused = await keyed[None].send("POST", path("SPY", "query"), {})
    assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")


async def test_tenants_share_no_sessions_events_answers_or_cells(keyed):
    acme, zenith = keyed["acme"], keyed["zenith"]
    async with zenith.listen() as next_event:
        before = await keyed["root"].metric("headstart_tokens_total", priority="refresh")
        await acme.create()
        cost = await keyed["root"].metric("headstart_tokens_total", priority="refresh") - before
        question = {"question": "Shall we buy Zenith?", "max_tokens": 2}
        assert [(await acme.ask(**question))["path"] for _ in range(2)] == ["resume", "standing"]
        for other in (zenith, keyed["root"]):
            assert await other.ok("GET", "/v1/sessions") == {"sessions": []}
            assert (await other.ok("GET", "/v1/answers"))["answers"] == []
            assert (await other.error("POST", path("SPY", "query"), {}))[0] == 404
        await acme.push("SPY", [record(6)])
        before = await keyed["root"].metric("headstart_tokens_total", priority="refresh")
        await zenith.create()
        assert await keyed["root"].metric("headstart_tokens_total", priority="refresh") - before == cost
        assert (await next_event())["version"] == 2
    assert (await zenith.ask(**question))["path"] == "resume"
    await zenith.ok("DELETE", path("SPY"))
    assert (await acme.session())["records"] == 7


async def test_a_tenant_reads_only_its_own_topics_and_its_sessions_come_back(tmp_path, tiny, kafka, topic):
    async with serving(tmp_path, tiny, kafka=kafka, config=CONFIG) as api, calling(api.url, "acme") as acme:
        for refused in (
            {"topics": ["zenith.answers"]},
            {"topics": ["headstart.dead-letters"], "dead_letters": False},
            {"pattern": "acme.*"},
            {"topics": [topic], "output": {"topic": "bars-of-others"}},
            {"topics": [topic], "output": {"topic": "headstart.dead-letters"}},
            {"topics": [topic], "dead_letters": "zenith.bars"},
        ):
            assert (await acme.error("PUT", "/v1/subscriptions/s", refused))[0] == 403
        made = await acme.ok("PUT", "/v1/subscriptions/s", {"topics": [topic], "profile": FIRES})
        assert made["dead_letters"] == "acme.dead-letters"
    async with AIOKafkaProducer(bootstrap_servers=kafka) as producer:
        await producer.send_and_wait(topic, json.dumps(records(5)).encode(), b"SPY")
    async with serving(tmp_path, tiny, kafka=kafka, config=CONFIG) as api, calling(api.url, "acme") as acme:
        assert (await acme.ready())["records"] == 5


async def test_a_worker_takes_calls_only_with_the_token_in_the_store(tmp_path, tiny, redis_url):
    call = {"tenant": "default", "session": "SPY", "mutation": {"kind": "put_profile", "profile": {}}}
    async with serving(tmp_path, tiny, gateway=False, redis=redis_url, api_key="root") as worker:
        store = await RedisStore.open(redis_url)
        (info,) = await store.workers()
        for key, status in ((None, 401), ("root", 401), (info.token, 200)):
            async with calling(worker.url, key) as caller:
                assert (await caller.send("POST", "/internal/mutate", call)).status_code == status
        await store.close()
    async with serving(tmp_path, None, redis=redis_url) as gateway:
        assert (await gateway.send("POST", "/internal/mutate", call)).status_code == 401


async def test_on_loopback_a_foreign_host_or_origin_is_refused(tmp_path, tiny):
    async with serving(tmp_path, tiny, allow_host=("proxy.example",)) as api:
        await api.create()
        own = api.url.rstrip("/")
        for headers, status in [
            ({"Host": "localhost:1"}, 200),
            ({"Host": "[::1]:8000"}, 200),
            ({"Origin": own}, 200),
            ({"Host": "Proxy.example", "Origin": "https://proxy.example"}, 200),
            ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
            ({"Host": "127.0.0.1.example"}, 403),
            ({"Host": "[::"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
        ]:
            assert (await api.send("POST", path("SPY", "query"), {}, headers=headers)).status_code == status, headers


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"host": "0.0.0.0"}, "--allow-unauthenticated"),
        ({"host": ""}, "--allow-unauthenticated"),
        ({"host": "0.0.0.0", "api_key": ""}, "printable"),
        ({"api_key": "reader", "config": CONFIG}, "twice"),
        ({"config": Config(keys=[{"env": "NO_SUCH_KEY", "scopes": ["read"]}])}, "NO_SUCH_KEY"),
    ],
)
def test_a_server_that_would_be_open_by_mistake_does_not_start(settings, message):
    with pytest.raises(InvalidInput, match=message):
        AccessControl(ServerSettings(**settings))


def test_beyond_loopback_a_key_or_the_flag_will_do_under_any_name():
    for settings in ({"api_key": "key"}, {"allow_unauthenticated": True}):
        access = AccessControl(ServerSettings(host="0.0.0.0", **settings))
        access.check_site(b"any.example", b"https://any.example")
        assert access.admit(b"bearer key", "admin").tenant == "default"
