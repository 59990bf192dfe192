"""One tenant takes all that it can, and another is still served."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from headstart.infra.store.embedded import EmbeddedStore
from headstart.query_gateway.http import bodies, middleware, server
from headstart.query_gateway.http.fair_limit import FairLimit
from tests.support.api import CONFIG, begin, calling, eventually, path, serving, status_of
from tests.support.calls import count_calls
from tests.support.chat import user

QUERY, RECORDS, CHAT = path("SPY", "query"), path("SPY", "records"), "/v1/chat/completions"


@pytest.fixture
def two_tenants(tmp_path, tiny, monkeypatch):
    monkeypatch.setattr(middleware, "REFUSAL_SECONDS", 0)

    @asynccontextmanager
    async def started(**settings):
        async with (
            serving(tmp_path, tiny, config=CONFIG, **settings) as api,
            calling(api.url, "acme") as greedy,
            calling(api.url, "zenith") as quiet,
        ):
            await asyncio.gather(greedy.create(), quiet.create())
            yield greedy, quiet

    return started


def test_a_tenant_alone_has_the_whole_limit_and_a_later_one_its_equal_share():
    limit = FairLimit(12)

    def take_all(tenant):
        before = limit.total
        while limit.allows(tenant):
            limit.take(tenant)
        return limit.total - before

    assert [take_all(tenant) for tenant in "abc"] == [12, 6, 4]
    limit.give_back("a", 12)
    limit.give_back("b", 6)
    assert (take_all("c"), take_all("a")) == (8, 6)


async def test_a_flood_of_chats_neither_refuses_nor_outruns_another_tenants_chat(two_tenants, stall):
    def chat(api, text):
        return api.send("POST", CHAT, {"messages": [user(text)], "max_tokens": 1})

    async with two_tenants(max_queries=30) as (greedy, quiet):
        with stall():
            flood = [asyncio.create_task(chat(greedy, f"{number} " + "x" * 300)) for number in range(31)]
            await eventually(lambda: any(each.done() for each in flood))
            waiting = asyncio.create_task(chat(quiet, "Hello"))
            async with calling(quiet.url, "reader") as operator:
                await operator.until_metric("headstart_queries_waiting", 31)
        order = [await each for each in asyncio.as_completed([waiting, *flood])]
        assert sorted(reply.status_code for reply in order) == [200] * 31 + [429]
        assert waiting.result().status_code == 200
        assert order.index(waiting.result()) < 15, "in order of arrival it would be the last"


async def test_a_tenant_that_holds_every_stream_leaves_another_its_half(two_tenants, monkeypatch):
    monkeypatch.setattr(middleware, "MAX_IN_FLIGHT", 8)
    async with two_tenants() as (greedy, quiet), AsyncExitStack() as streams:
        for api, share in ((greedy, 8), (quiet, 4)):
            for _ in range(share):
                assert (await (await streams.enter_async_context(api.listen()))())["version"] == 2
            assert (await api.error("GET", "/v1/events"))[:2] == (429, "overloaded")
            assert (await api.ask())["path"] == "fast"
            await api.ok("GET", "/readyz")
        await streams.aclose()
        await eventually(lambda: gets(200, greedy, "GET", "/v1/sessions"))


async def test_slow_uploads_use_up_only_their_own_tenants_memory(two_tenants, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_HELD", 250_000)
    parts = count_calls(monkeypatch, bodies, "_check_size")
    padded = " " * 100_000 + '{"records": []}'
    async with two_tenants() as (greedy, quiet):
        slow = [await begin(greedy, RECORDS, padded[:-1], len(padded)) for _ in range(2)]
        await eventually(lambda: [size for size, _ in parts].count(len(padded) - 1) == 2)
        assert await gets(429, greedy, "POST", RECORDS, content=padded)
        assert await gets(200, quiet, "POST", RECORDS, content=padded)
        assert (await greedy.ask())["path"] == "fast"
        for _, writer in slow:
            writer.transport.abort()
        await eventually(lambda: gets(200, greedy, "POST", RECORDS, content=padded))


async def test_bodies_that_never_come_use_up_only_their_own_tenants_places(two_tenants, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_ARRIVING", 4)
    async with two_tenants() as (greedy, quiet):
        slow = [await begin(greedy, QUERY, "{", 2) for _ in range(4)]
        await eventually(lambda: gets(429, greedy, "POST", QUERY))
        assert (await quiet.ask())["path"] == "fast"
        for _, writer in slow:
            writer.write(b"}")
        assert await asyncio.gather(*map(status_of, slow)) == [200] * 4


async def test_past_its_share_of_connections_a_tenant_is_served_and_then_hung_up_on(two_tenants, monkeypatch):
    monkeypatch.setattr(server, "MAX_KEPT_OPEN", 6)

    async def kept_open(api):
        reader, writer = await begin(api, QUERY)
        connections.callback(writer.close)
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200")
        return b"connection: close" not in head

    # Each tenant's own client holds one already.
    async with two_tenants() as (greedy, quiet), AsyncExitStack() as connections:
        assert [await kept_open(greedy) for _ in range(5)] == [True] * 4 + [False]
        assert [await kept_open(quiet) for _ in range(3)] == [True, True, False]


async def test_a_burst_of_ready_queries_lets_another_tenants_go_ahead(two_tenants, monkeypatch):
    monkeypatch.setattr("headstart.infra.tasks.pacing.ACTIVE_SECONDS", 1000)
    async with two_tenants() as (greedy, quiet):
        connections = [await begin(api, QUERY, "{", 2) for api in [greedy] * 60 + [quiet]]
        await quiet.ask()
        reads = count_calls(monkeypatch, EmbeddedStore, "ready")
        for _, writer in connections:
            writer.write(b"}")
        assert await asyncio.gather(*map(status_of, connections)) == [200] * 61
        assert [store.tenant for store, *_ in reads].index("zenith") < 30


async def gets(status, api, *request, **options):
    return (await api.send(*request, **options)).status_code == status
