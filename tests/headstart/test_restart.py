"""A server in its own process, killed and started again."""

import asyncio
import random
import signal

import pytest

from headstart.local.processes import free_port, local_server
from tests.support.api import FIRES, NO_REUSE, calling, eventually, path
from tests.support.core import NEWS
from tests.support.data import START, headline_records, record, records
from tests.support.receiver import receiving

BURST = 300


@pytest.mark.parametrize("on_redis", [False, True])
@pytest.mark.slow
async def test_what_was_acknowledged_survives_a_kill(tmp_path, tiny, redis_url, on_redis):
    arguments = ["serve", "--model", tiny, "--pool-mb", 1, "--data-dir", tmp_path, *(["--redis", redis_url] * on_redis)]
    port, rollback = free_port(), {"body": {"records": 1}, "headers": {"Idempotency-Key": "once"}}
    with local_server(arguments, port) as server:
        async with calling(server.url) as api:
            await api.ok("PUT", path("SPY"), FIRES)
            await api.push("SPY", records(6), wait=False)
            await api.ok("POST", path("SPY", "rollback"), **rollback)
            await api.push("SPY", [record(9)], wait=False)
        server.process.kill()
    with local_server(arguments, port) as server:
        async with calling(server.url) as api:
            assert await api.ok("POST", path("SPY", "rollback"), **rollback) == {"version": 3}
            assert (await api.ready())["records"] == 6
            assert ((await api.ask())["version"], (await api.ask())["path"]) == (4, "fast")
    assert server.process.returncode == 0


async def judgements(api, session_id, count):
    async def found():
        rows = (await api.ok("GET", path(session_id, "history?name=news")))["answers"]
        return len(rows := [row for row in rows if "headline" in row]) >= count and rows

    return await eventually(found)


async def bad_and_good_in_turn(api):
    """Finds headlines of which the random model is sure."""
    await api.ok("PUT", path("SPY@probe"), FIRES)
    await api.ok("PUT", path("SPY@probe", "standing", "news"), NEWS)
    await api.push("SPY@probe", headline_records(range(100), random.Random(0)), wait=False)
    sure = [row for row in await judgements(api, "SPY@probe", 100) if row["gap"] > 0.05]
    bad, good = ([row["headline"]["text"] for row in sure if row["answer"] == each] for each in ("bad", "good"))
    # A text that comes again after 20 hours is another story.
    return [{"time": START + 3600 * n, "text": (good if n % 2 else bad)[n // 2 % 10]} for n in range(BURST)]


@pytest.mark.parametrize(
    ("stop", "on_redis"), [(signal.SIGTERM, False), (signal.SIGKILL, False), (signal.SIGTERM, True)]
)
@pytest.mark.slow
async def test_every_acknowledged_headline_is_judged_and_its_alert_delivered(tmp_path, tiny, redis_url, stop, on_redis):
    arguments = ["serve", "--model", tiny, "--pool-mb", 4, "--data-dir", tmp_path, *(["--redis", redis_url] * on_redis)]
    async with receiving() as receiver:
        arguments += ["--allow-webhook", receiver.host]
        with local_server(arguments, port := free_port()) as server:
            async with calling(server.url) as api:
                headlines = await bad_and_good_in_turn(api)
                await api.ok("PUT", path("SPY"), FIRES | NO_REUSE)
                # The other questions make the burst last.
                for name in ("news", "a", "b", "c"):
                    asked = NEWS if name == "news" else NEWS | {"question": f"Is it {name}?"}
                    await api.ok("PUT", path("SPY", "standing", name), asked)
                alert = {"when": 'answer("news") == "bad"', "webhook": receiver.url, "deliver_past": True}
                await api.ok("PUT", "/v1/alerts/bad", alert | {"sessions": ["SPY"]})
                assert (await api.push("SPY", headlines, wait=False))["accepted"] == BURST
                server.process.send_signal(stop)
            await asyncio.to_thread(server.process.wait)
        assert len(receiver.taken) < BURST // 2
        with local_server(arguments, port) as server:
            async with calling(server.url) as api:
                judged = await judgements(api, "SPY", BURST)
                await eventually(lambda: len({each["id"] for each in receiver.taken}) >= BURST // 2)
    told = [row["headline"] for row in judged]
    assert [each["text"] for each in told] == [each["text"] for each in headlines]
    delivered = {each["id"]: each["headline"]["time"] for each in receiver.taken}
    assert sorted(delivered.values()) == [each["time"] for each in told[::2]]
