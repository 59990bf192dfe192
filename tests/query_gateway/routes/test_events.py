import asyncio
import json
import socket
from contextlib import AsyncExitStack

import pytest

from headstart.infra.store.bus import EVENTS_KEPT, InProcessBus
from headstart.infra.store.redis.store import RedisStore
from headstart.query_gateway.event_hub import EventHub
from headstart.schemas.errors import Unavailable
from headstart.schemas.events import Gap, GateShut
from tests.support.api import NEVER_FIRES, PATIENCE_SECONDS, eventually, path, serving
from tests.support.calls import count_calls
from tests.support.data import record

STANDING = {"question": "Is it high?", "choices": ["yes", "no"]}


def jumpy(minute):
    return record(minute, 100 + minute * 37 % 11)


def brief(event):
    return event["session"], event["name"], event["version"]


async def test_a_listener_gets_the_current_answers_and_then_each_new_one(either_api):
    api = either_api
    for session_id in ("A,B", "OTHER"):
        await api.create(session_id)
    await api.ok("PUT", path("A,B", "standing", "high"), STANDING)
    await api.ready("A,B")
    async with api.listen("sessions=A%2CB,LATER") as next_event:
        assert [brief(await next_event()) for _ in range(2)] == [("A,B", None, 3), ("A,B", "high", 3)]
        await api.push("OTHER", [record(6)])
        await api.push("A,B", [record(6)])
        trend, standing = await next_event(), await next_event()
        await api.create("LATER")
        assert brief(await next_event()) == ("LATER", None, 2)
    assert (brief(trend), trend["skipped"]) == (("A,B", None, 4), 0)
    assert (await api.ask("A,B")).items() <= trend.items()
    assert (await api.ask("A,B", **STANDING)).items() <= standing.items()


async def test_where_the_gate_stays_shut_a_listener_gets_the_fall_throughs_trend(either_api):
    await either_api.create(profile=NEVER_FIRES)
    async with either_api.listen() as next_event:
        assert (await next_event())["version"] == 2
        await either_api.push("SPY", [record(6)])
        event = await next_event()
    exact = await either_api.ask(explain=True)
    assert (event["version"], event["path"], event["answer"]) == (3, "standing", exact["answer"])
    assert event["gap"] == pytest.approx(exact["gap"], abs=1e-3)


async def test_a_listener_can_ask_for_changes_only(api):
    await api.create()
    async with api.listen("changes=true") as next_event:
        changes = [await next_event()]
        for minute in range(6, 30):
            await api.push("SPY", [jumpy(minute)])
            if (answer := await api.ask())["answer"] != changes[-1]["answer"]:
                changes.append(answer)
        assert 2 < len(changes) < 25
        assert [(await next_event())["version"] for _ in changes[1:]] == [each["version"] for each in changes[1:]]


async def test_a_listener_is_told_of_versions_that_the_engine_passed_over(api, stall):
    await api.create()
    async with api.listen() as next_event:
        events = [await next_event()]
        with stall():
            for minute in range(6, 16):
                await api.push("SPY", [record(minute)], wait=False)
        while events[-1]["version"] < 12:
            events.append(await next_event())
    assert len(events) <= 3
    assert sum(1 + event["skipped"] for event in events[1:]) == 10


async def test_last_event_id_resumes_without_a_gap_or_a_repeat(either_api):
    api = either_api
    await api.create()
    async with api.listen() as next_event:
        await next_event()
        await api.push("SPY", [record(6)])
        last = await next_event()
    for minute in (7, 8):
        await api.push("SPY", [record(minute)])
    async with api.listen(headers={"Last-Event-ID": last["id"]}) as next_event:
        assert [(await next_event())["version"] for _ in range(2)] == [4, 5]


async def test_an_id_from_before_a_restart_gets_a_gap_and_the_current_answers(tmp_path, tiny):
    async with serving(tmp_path, tiny) as api, api.listen() as next_event:
        await api.create()
        last = await next_event()
    async with serving(tmp_path, tiny) as api:
        await api.push("SPY", [record(6)])
        async with api.listen(headers={"Last-Event-ID": last["id"]}) as next_event:
            assert [(await next_event())["kind"], (await next_event())["version"]] == ["gap", 3]


async def test_a_listener_that_reads_nothing_holds_nothing_up_and_is_told_what_it_missed(tmp_path, tiny, monkeypatch):
    monkeypatch.setattr("headstart.query_gateway.event_hub.EVENTS_KEPT", 20)
    async with serving(tmp_path, tiny) as api:
        await api.create()
        for number in range(60):
            # Long names fill the socket's buffers sooner.
            await api.ok("PUT", path("SPY", "standing", f"{number:😀<120}"), {"question": "Q", "max_tokens": 1})
        with socket.socket() as slow:
            slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            slow.connect(("127.0.0.1", api.http.base_url.port))
            slow.sendall(b"GET /v1/events HTTP/1.0\r\n\r\n")
            for minute in range(6, 160):
                version = (await api.push("SPY", [record(minute)]))["version"]
            # Through a window smaller than a segment, TCP sends only a few hundred bytes each time it probes.
            slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**20)
            reader, writer = await asyncio.open_connection(sock=slow)
            events = []
            async with asyncio.timeout(PATIENCE_SECONDS):
                while not events or (events[-1].get("version"), events[-1].get("name", 0)) != (version, None):
                    if (line := await reader.readline()).startswith(b"data: "):
                        events.append(json.loads(line[6:]))
            writer.close()
    trends = [event for event in events if event.get("name", 0) is None]
    assert "gap" in {event["kind"] for event in events}
    assert len(trends) < 150
    assert sum(1 + event["skipped"] for event in trends[1:]) == version - trends[0]["version"]


async def test_an_event_that_could_not_be_written_is_written_later(api, monkeypatch):
    await api.create()
    append, failures = InProcessBus.append_events, []

    async def failing_once(bus, events):
        if not failures:
            failures.append(events)
            raise Unavailable("the store went away")
        await append(bus, events)

    async with api.listen() as next_event:
        await next_event()
        monkeypatch.setattr(InProcessBus, "append_events", failing_once)
        await api.push("SPY", [record(6)])
        assert ((await next_event())["version"], len(failures)) == (3, 1)


async def test_the_hub_knows_who_has_fallen_off_the_log():
    bus = InProcessBus()
    hub = EventHub(bus)
    await bus.append_events([Gap().model_dump_json()] * (EVENTS_KEPT + 5))
    await hub.catch_up()
    entries, missed = hub.after(hub.newest - EVENTS_KEPT)
    assert (len(entries), missed) == (EVENTS_KEPT, False)
    assert hub.after(hub.newest - EVENTS_KEPT - 1) == hub.after(hub.newest + 1) == hub.after(0) == ([], True)


async def test_answers_shows_all_symbols_at_once_and_never_a_stale_one(either_api, stall):
    api = either_api
    await api.create("FIRES")
    await api.create("SHUT", NEVER_FIRES)
    await api.ok("PUT", path("FIRES", "standing", "high"), STANDING)

    async def complete():
        reply = await api.ok("GET", "/v1/answers")
        return None if reply["pending"] else reply["answers"]

    assert list(map(brief, await eventually(complete))) == [("FIRES", None, 3), ("FIRES", "high", 3), ("SHUT", None, 2)]
    with stall():
        await api.push("FIRES", [record(6)], wait=False)
        assert await api.ok("GET", "/v1/answers?sessions=FIRES") == {"answers": [], "pending": ["FIRES"]}
        lagged = (await api.ok("GET", "/v1/answers?sessions=FIRES&max_lag=1"))["answers"]
        assert [(each["version"], each["latest_version"]) for each in lagged] == [(3, 4)] * 2
    encoded = await api.ok("GET", "/v1/answers", params={"sessions": "FIRES,SHUT", "max_lag": 1})
    assert {each["session"] for each in encoded["answers"]} == {"FIRES", "SHUT"}
    assert (await api.error("GET", "/v1/answers?sessions=TYPO"))[0] == 404


async def test_a_burst_of_listeners_shares_its_reads_of_the_store(tmp_path, tiny, redis_url, monkeypatch):
    sessions, listeners = [f"S{number:02}" for number in range(40)], 60
    async with serving(tmp_path, tiny, redis=redis_url) as api, AsyncExitStack() as streams:
        await asyncio.gather(*(api.create(session_id, bars=2) for session_id in sessions))

        async def listen():
            next_event = await streams.enter_async_context(api.listen())
            return [(await next_event())["session"] for _ in sessions]

        listings = count_calls(monkeypatch, RedisStore, "snapshots")
        assert await asyncio.gather(*(listen() for _ in range(listeners))) == [sessions] * listeners
        assert len(listings) < listeners / 3
        await api.until_metric("headstart_sessions", len(sessions))


async def test_an_event_wakes_only_its_own_listeners_until_the_others_near_the_end_of_the_log():
    bus = InProcessBus()
    hub = EventHub(bus)

    async def woken_by(count):
        await bus.append_events([GateShut(session="A", version=1, message="").model_dump_json()] * count)
        await hub.catch_up()
        await asyncio.sleep(0)
        return [task.done() for task in waiting]

    waiting = []
    await woken_by(1)
    waiting = [asyncio.create_task(hub.wait(hub.newest, PATIENCE_SECONDS, ids)) for ids in (["A"], None, ["B"])]
    assert await woken_by(1) == [True, True, False]
    assert await woken_by(EVENTS_KEPT // 10) == [True] * 3
