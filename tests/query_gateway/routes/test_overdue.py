import asyncio
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from headstart.alerts.service import QUIET_SECONDS
from tests.support.api import FIRES, eventually, path


@pytest.mark.slow
async def test_a_quiet_session_says_so_everywhere_until_a_bar_comes(either_api, monkeypatch, clock):
    api, start = either_api, datetime.now(UTC).replace(second=0, microsecond=0)
    wall = SimpleNamespace(now=start)
    monkeypatch.setattr("headstart.schemas.answers.datetime", SimpleNamespace(now=lambda _: wall.now))

    async def push(*minutes):
        await api.push("SPY", [{"time": str(start + timedelta(minutes=each)), "close": 100 + each} for each in minutes])

    async def said():
        found = [await api.session(), await api.ask(), await api.ask(expression="close"), await api.ask(mode="exact")]
        found += [(await api.ok("GET", path("SPY", "standing", "last")))["answer"]]
        found += (await api.ok("GET", "/v1/answers"))["answers"]
        assert (await api.ok("GET", "/v1/watchlist"))["rows"][0]["due"] == found[0]["due"]
        return {each.get("overdue", False) for each in found}

    def fired():
        clock.seconds += QUIET_SECONDS
        return coming.done()

    await api.ok("PUT", path("SPY"), FIRES | {"calendar": "24/7"})
    await api.ok("PUT", path("SPY", "standing", "last"), {"expression": "close"})
    await api.ok("PUT", "/v1/alerts/quiet", {"when": "overdue"})
    await push(-3, -2, -1)
    version = (await api.session())["version"]
    assert await said() == {False}

    async with api.listen("alerts=only") as next_event:
        wall.now += timedelta(minutes=7)
        assert await said() == {True}
        await api.until_metric("headstart_sessions_overdue", 1)
        coming = asyncio.create_task(next_event())
        await eventually(fired)
    firing = coming.result()
    assert (firing["name"], datetime.fromisoformat(firing["time"])) == ("quiet", start + timedelta(minutes=6))
    assert (await api.session())["version"] == version

    await push(3)
    assert await said() == {False}
    await api.until_metric("headstart_sessions_overdue", 0)
