"""Limits, queues, and clients that come in crowds, dawdle or hang up."""

import asyncio
import json
import resource
import signal
import socket
import sys

import pytest
import torch

from headstart.engine.runner import Runner
from headstart.infra.store.embedded import EmbeddedStore
from headstart.local.processes import local_server
from headstart.query_gateway.http import bodies
from headstart.query_gateway.http import server as http_server
from headstart.schemas.records import MAX_BATCH
from headstart.worker import fall_through
from tests.support.api import (
    FIRES,
    NO_REUSE,
    begin,
    calling,
    engines_idle,
    eventually,
    path,
    serving,
    status_of,
    until_closed,
)
from tests.support.calls import count_calls
from tests.support.data import record, records

QUERY, RECORDS = path("SPY", "query"), path("SPY", "records")


@pytest.mark.parametrize("split", [False, True])
async def test_at_ten_times_the_queue_the_rest_get_429_and_the_fast_path_serves(
    tmp_path, tiny, redis_url, stall, split
):
    async with (
        serving(tmp_path, tiny, redis=redis_url, max_queries=5) as worker,
        serving(tmp_path, None, redis=redis_url) as gateway,
    ):
        api = gateway if split else worker
        await api.create(profile=FIRES | NO_REUSE)
        with stall():
            asking = [asyncio.create_task(api.send("POST", QUERY, {"mode": "exact"})) for _ in range(50)]
            await eventually(lambda: sum(each.done() for each in asking) == 45)
            assert (await api.ask())["path"] == "fast"
        replies = await asyncio.gather(*asking)
        assert sorted(reply.status_code for reply in replies) == [200] * 5 + [429] * 45
        assert {reply.headers["Retry-After"] for reply in replies if reply.status_code == 429} == {"1"}
        assert (await api.ask(mode="exact"))["path"] == "resume"


async def test_a_client_that_hangs_up_or_times_out_gives_back_its_place_and_its_cells(tmp_path, tiny, redis_url, stall):
    async with (
        serving(tmp_path, tiny, redis=redis_url, max_queries=1, gateway=False),
        serving(tmp_path, None, redis=redis_url) as api,
    ):
        await api.create(profile=FIRES | NO_REUSE | {"hop": 1})
        await api.ask(mode="exact")
        await engines_idle()
        free, long = await api.metric("headstart_free_cells"), {"question": "Why?", "max_tokens": 800}
        with stall():
            assert (await api.error("POST", QUERY, long | {"timeout_ms": 100}))[0] == 504
            await api.until_metric("headstart_queries_waiting", 0)
            _, writer = await begin(api, QUERY, json.dumps(long))
            await api.until_metric("headstart_queries_waiting", 1)
            writer.transport.abort()
            await api.until_metric("headstart_queries_waiting", 0)
        await api.ask(mode="exact")
        await api.until_metric("headstart_free_cells", free)


async def test_each_limit_is_named_and_real_use_is_below_it(tmp_path, tiny):
    async with serving(tmp_path, tiny, max_sessions=2) as api:
        await api.create()
        await api.create("QQQ")
        nested = json.loads("[" * 70 + "]" * 70)
        for method, route, body, expected in [
            ("PUT", path("IWM"), {}, (409, "--max-sessions")),
            ("POST", RECORDS, {"records": records(MAX_BATCH + 1)}, (422, "at most 50000")),
            ("POST", RECORDS, {"records": [record(7, vendor=nested)]}, (422, "nested more than 64")),
            ("POST", QUERY, {"question": "?" * 8001}, (422, "at most 8000")),
        ]:
            status, _, message = await api.error(method, route, body)
            assert (status, expected[1] in message) == (expected[0], True), message
        assert (await api.push("SPY", records(6, MAX_BATCH + 6)))["accepted"] == MAX_BATCH
        assert (await api.push("QQQ", [{"time": record(9)["time"], "text": '[{\\"' * 100}]))["accepted"] == 1
        await api.ok("DELETE", path("QQQ"))
        await api.ok("PUT", path("IWM"), {})


async def test_a_body_is_refused_before_it_is_sent_if_it_is_too_large_or_never_comes(api, monkeypatch):
    assert await status_of(await begin(api, RECORDS, "", 2**30)) == 413
    monkeypatch.setattr(bodies, "READ_SECONDS", 0.1)
    assert await status_of(await begin(api, RECORDS, "{", 100)) == 408


@pytest.mark.parametrize("answered", [0, 1])
@pytest.mark.parametrize("dribbles", [False, True])
async def test_headers_that_never_end_time_out_but_a_slow_answer_does_not(api, monkeypatch, answered, dribbles):
    await api.create()
    monkeypatch.setattr(http_server, "HEAD_SECONDS", 0.5)
    waiting = await begin(api, QUERY, '{"min_version": 3}')
    reader, writer = await asyncio.open_connection("127.0.0.1", api.http.base_url.port)
    for _ in range(answered):
        writer.write(b"GET /healthz HTTP/1.1\r\n\r\n")
        await reader.readuntil(b"}")
    writer.write(b"GET /healthz HTTP/1.1\r\nX-Slow: " * (answered or dribbles))

    def closed():
        return reader.at_eof() or reader.exception() or writer.write(b"x" * dribbles)

    await eventually(closed, http_server.KEEP_ALIVE_SECONDS - 5)
    writer.close()
    monkeypatch.undo()
    await api.push("SPY", [record(6)])
    assert await status_of(waiting) == 200


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has TCP_USER_TIMEOUT")
async def test_a_client_that_stops_reading_loses_its_place(tmp_path, tiny, monkeypatch):
    monkeypatch.setattr(http_server, "UNREAD_SECONDS", 1)
    async with serving(tmp_path, tiny) as api:
        for number in range(40):
            await api.create(f"{number:😀<120}", bars=2)
        with socket.socket() as stuck:
            stuck.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            stuck.connect(("127.0.0.1", api.http.base_url.port))
            stuck.sendall(b"GET /v1/events HTTP/1.0\r\n\r\n")
            await api.until_metric("headstart_requests_in_flight", 2)
            await api.until_metric("headstart_requests_in_flight", 1)


@pytest.mark.parametrize("split", [False, True])
async def test_while_load_is_shed_what_only_awaits_a_pre_position_is_answered(
    tmp_path, tiny, redis_url, stall, monkeypatch, split
):
    monkeypatch.setattr("headstart.cluster.load_shedder.FULL_SECONDS", 1000)
    standing = {"question": "Is it high?", "choices": ["yes", "no"]}
    async with (
        serving(tmp_path, tiny, redis=redis_url, max_queries=1) as worker,
        serving(tmp_path, None, redis=redis_url) as gateway,
    ):
        api = gateway if split else worker
        await api.create(profile=FIRES | NO_REUSE)
        await api.ok("PUT", path("SPY", "standing", "high"), standing)
        await api.ready()
        looks = count_calls(monkeypatch, fall_through, "ready_answer")
        with stall():
            holding = asyncio.create_task(api.ask(question="Why?", max_tokens=50))
            await api.until_metric("headstart_queries_waiting", 1)
            await api.push("SPY", [record(6)], wait=False)
            assert [(await api.error("POST", QUERY, {"question": "How?"}))[0] for _ in range(2)] == [429, 429]
            assert len(looks) == 2, "the second refusal is the gateway's own"
            queries = {}, {"question": "What's the trend?"}, standing, standing | {"mode": "exact"}
            asking = [asyncio.create_task(api.ask(**query)) for query in queries]
            await eventually(lambda: len({id(call[2]) for call in looks}) == 6 or any(each.done() for each in asking))
        answers = [(answer["path"], answer["version"]) for answer in await asyncio.gather(*asking)]
        assert answers == [("fast", 4), ("fast", 4), ("standing", 4), ("standing", 4)]
        await holding


async def test_a_pass_that_runs_out_of_memory_is_split_and_only_then_refused(api, monkeypatch):
    await api.create(profile=FIRES | NO_REUSE)
    asked, run, room = {"question": "Why? " * 20, "max_tokens": 3}, Runner.run, 20
    expected = (await api.ask(**asked))["answer"]

    def cramped(runner, groups, interrupt):
        if sum(len(span.tokens) for group in groups for span in group) > room:
            torch.empty(2**60, dtype=torch.uint8)
        return run(runner, groups, interrupt)

    monkeypatch.setattr(Runner, "run", cramped)
    assert (await api.ask(**asked))["answer"] == expected
    room = 0
    assert (await api.error("POST", QUERY, asked))[:2] == (503, "unavailable")


@pytest.mark.slow
async def test_a_thousand_connections_a_full_disk_and_a_drain_on_sigterm(tmp_path, tiny):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    with local_server(["serve", "--model", tiny, "--pool-mb", 4, "--data-dir", tmp_path]) as server:
        async with calling(server.url) as api:
            await api.create()
            waiting = [await begin(api, QUERY, '{"min_version": 3}') for _ in range(1000)]
            await api.until_metric("headstart_requests_in_flight", 1001)
            await api.push("SPY", [record(6)])
            assert await asyncio.gather(*map(status_of, waiting)) == [200] * 1000

            request = {"body": {"records": [record(7)]}, "headers": {"Idempotency-Key": "k"}}
            unlimited = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
            assert (await api.error("POST", RECORDS, **request))[:2] == (503, "unavailable")
            assert (await api.ask())["version"] == 3
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, unlimited)
            assert (await api.ok("POST", RECORDS, **request))["accepted"] == 1

            body = '{"question": "Why?", "max_tokens": 200}'
            unfinished = await begin(api, QUERY, body[:5], len(body))
            await api.ask()
            server.process.send_signal(signal.SIGTERM)
            await until_closed(api.http.base_url.port)
            unfinished[1].write(body[5:].encode())
            assert await status_of(unfinished) == 200
        assert await asyncio.to_thread(server.process.wait, 60) == 0
        assert server.log.read_text().endswith(" stopped\n")


async def test_endless_headers_are_cut_off(api):
    reader, writer = await asyncio.open_connection("127.0.0.1", api.http.base_url.port)
    writer.write(b"GET /healthz HTTP/1.1\r\nX-Long: " + b"x" * http_server.MAX_HEAD_BYTES)
    assert await status_of((reader, writer)) == 400


async def test_a_query_that_waits_for_the_model_is_not_stirred_by_those_that_follow(api, stall, monkeypatch):
    await api.create(profile=FIRES | NO_REUSE)
    looks, ready = [], EmbeddedStore.ready
    monkeypatch.setattr(EmbeddedStore, "ready", lambda *arguments: looks.append(None) or ready(*arguments))
    with stall():
        asking = []
        for count in range(1, 11):
            asking.append(asyncio.create_task(api.ask(question=f"Why {count}?", max_tokens=1)))
            await api.until_metric("headstart_queries_waiting", count)
    await asyncio.gather(*asking)
    assert len(looks) == 2 * 10, "one at the gateway, and one at the worker"
