"""Large inputs stay off the event loop, idle sessions cost no calls, and deleted ones are freed."""

import asyncio
import gc
import threading
import weakref

import pytest
import redis.asyncio

from headstart.engine.model.tokenizer import ChatTokenizer
from headstart.sessions.state import mutations
from headstart.worker import session as session_module
from headstart.worker.leases import Leases
from headstart.worker.precompute import pre_positioner, story_judge
from headstart.worker.worker import RECORDS_ON_THE_LOOP
from tests.support.api import FIRES, eventually, path, serving
from tests.support.data import record, records


@pytest.fixture
def spy(monkeypatch):
    """Lists the arguments of a function's calls, each with whether it ran on the event loop."""

    def on(holder, name):
        calls, function = [], getattr(holder, name)

        def noting(*arguments):
            calls.append((arguments, threading.current_thread() is threading.main_thread()))
            return function(*arguments)

        monkeypatch.setattr(holder, name, noting)
        return calls

    return on


async def test_only_a_large_batch_takes_a_thread(api, spy):
    await api.create()
    calls = spy(mutations, "apply")
    await api.push("SPY", [record(6)])
    await api.push("SPY", records(7, 8 + RECORDS_ON_THE_LOOP))
    assert [on_loop for _, on_loop in calls] == [True, False]


async def test_long_standing_queries_are_tokenized_off_the_loop(api, spy, monkeypatch):
    for module in (pre_positioner, story_judge):
        monkeypatch.setattr(module, "CHARACTERS_ON_THE_LOOP", 20)
    calls = spy(ChatTokenizer, "encode")
    await api.create()
    for about in ("window", "headline"):
        query = {"question": "Is it wordy?", "choices": ["yes", "no"], "about": about}
        await api.ok("PUT", path("SPY", "standing", about), query)
    await api.ready()
    calls.clear()
    await api.push("SPY", [{"time": record(5)["time"], "text": "Rates held"}])
    assert {on_loop for (_, text), on_loop in calls if "wordy" in text} == {False}


async def test_racing_requests_make_no_more_sessions_than_the_limit(tmp_path, tiny, redis_url):
    async with serving(tmp_path, tiny, redis=redis_url, max_sessions=5) as api:
        replies = await asyncio.gather(*(api.send("PUT", path(f"S{number}"), FIRES) for number in range(30)))
        refusals = {reply.json()["error"]["code"] for reply in replies if not reply.is_success}
        assert (sum(reply.is_success for reply in replies), refusals) == (5, {"limit_reached"})
        assert len((await api.ok("GET", "/v1/sessions"))["sessions"]) == 5


async def test_an_idle_worker_renews_all_leases_in_one_call_and_makes_no_other_for_a_session(
    tmp_path, tiny, redis_url, spy
):
    rounds = spy(Leases, "renew_leases")
    async with serving(tmp_path, tiny, redis=redis_url) as api, redis.asyncio.Redis.from_url(redis_url) as client:
        for name in "ABC":
            await api.create(name)
        for name in "ABC":
            await api.until(name, lambda info: info["usage"] and info["usage"]["pre_positions"])
        async with client.monitor() as monitor:
            first = len(rounds)
            await eventually(lambda: len(rounds) >= first + 2)
            await client.echo("the end")
            sent = []
            while "the end" not in (entry := await monitor.next_command())["command"]:
                sent += [entry["command"]] if entry["client_type"] != "lua" else []
    about_sessions = [command for command in sent if "{" in command.partition(" announce ")[0]]
    assert about_sessions
    assert all(" renew " in command and command.count("{") >= 3 for command in about_sessions)


async def test_a_deleted_session_is_freed_without_a_collection(api, monkeypatch):
    """A server's collections pass over what has lived long, so a cycle would keep it."""
    parts, end = weakref.WeakSet(), session_module.OwnedSession.end

    def noting(session, reason):
        parts.update([session, session.view.trunks])
        end(session, reason)

    monkeypatch.setattr(session_module.OwnedSession, "end", noting)
    gc.disable()
    try:
        await api.create()
        await api.ok("PUT", path("SPY", "standing", "high"), {"question": "High?", "choices": ["yes", "no"]})
        await api.ask(mode="exact")
        await api.ok("DELETE", path("SPY"))
        assert parts
        await api.create("QQQ")
        await eventually(lambda: not parts, 20)
    finally:
        gc.enable()
