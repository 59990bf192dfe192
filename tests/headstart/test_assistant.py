"""`headstart mcp`, through the SDK's client."""

import sys
from datetime import UTC, datetime

import mcp
import pytest

from headstart.local.processes import environment
from tests.support.api import eventually

pytestmark = pytest.mark.slow

READING = {"list_sessions", "ask", "compute", "screen", "history", "stories", "alerts"}


def assistant(url, *flags):
    arguments = ["-m", "headstart", "mcp", "--url", url, *flags]
    return mcp.Client(mcp.StdioServerParameters(command=sys.executable, args=arguments, env=environment()))


async def result(client, tool, **arguments):
    reply = await client.call_tool(tool, arguments)
    assert not reply.is_error, reply.content
    return reply.structured_content


async def refusal(client, tool, **arguments):
    reply = await client.call_tool(tool, arguments)
    assert reply.is_error
    return reply.content[0].text


async def test_it_reads_with_basis_and_age_and_cannot_write(api):
    await api.create("BTC/USD")
    window = await api.ok("GET", "/v1/sessions/BTC%2FUSD/window")
    age = (datetime.now(UTC) - datetime.fromisoformat(window["bars"][-1]["time"])).total_seconds()
    async with assistant(api.url) as client:
        tools = (await client.list_tools()).tools
        assert (
            {tool.name for tool in tools} == READING == {tool.name for tool in tools if tool.annotations.read_only_hint}
        )
        (listed,) = (await result(client, "list_sessions", containing="btc"))["sessions"]
        computed = await result(client, "compute", session=listed["id"], expression="close * 2")
        assert computed["value"] == 2 * window["bars"][-1]["close"]
        judged = await result(client, "ask", session="BTC/USD", question="Is it calm?", choices=["yes", "no"])
        (match,) = (await result(client, "screen", where="close > 0"))["matches"]

        async def entries():
            return (await result(client, "history", session="BTC/USD", name="trend"))["entries"]

        rows = computed, judged, match, (await eventually(entries))[-1]
        assert [row["basis"] for row in rows] == ["computed", "unverified", "computed", "unverified"]
        assert [row["age_s"] for row in (listed, *rows)] == pytest.approx([age] * 5, abs=600)
        assert "NOBODY" in await refusal(client, "ask", session="NOBODY")
        assert "smaa" in await refusal(client, "compute", session="BTC/USD", expression="smaa(close, 2)")
        await refusal(client, "add_alert", name="up", when="close > 1")
    assert (await api.ok("GET", "/v1/alerts"))["alerts"] == []


async def test_allowed_to_write_it_replaces_nothing(api):
    await api.create()
    await api.ok("PUT", "/v1/alerts/theirs", {"when": "close < 0", "sessions": ["SPY"]})
    async with assistant(api.url, "--allow-writes") as client:
        await result(client, "add_standing", session="SPY", name="mean", expression="sma(close, 3)")
        await result(client, "add_alert", name="up", when="close > 1")
        assert "already" in await refusal(client, "add_alert", name="theirs", when="close > 1")
        assert "already" in await refusal(client, "add_standing", session="SPY", name="mean", expression="close")
        listed = (await result(client, "alerts"))["alerts"]
        assert [(each["name"], each["when"], each["channels"]) for each in listed] == [
            ("theirs", "close < 0", ["stream"]),
            ("up", "close > 1", ["stream"]),
        ]
        assert (await api.session())["standing"] == ["mean"]
        assert (await result(client, "test_alert", name="up"))["outcomes"] == {"stream": {"state": "delivered"}}
        assert "--allow-notify" in await refusal(
            client, "add_alert", name="b", when="close > 1", notify=["ntfy://127.0.0.1/a"]
        )
        await result(client, "set_calendar", session="SPY", calendar="24/7")
        assert (await result(client, "split", session="SPY", ratio=2, time="2023-11-15"))["adjusted_bars"] == 6
        (top,) = (await result(client, "screen", sort="minutes_since_open", limit=1))["matches"]
        assert (
            top["values"]["minutes_since_open"]
            == (await result(client, "compute", session="SPY", expression="minutes_since_open"))["value"]
        )
        assert (await api.session())["profile"]["window"] == 4
        assert await result(client, "stories", session="SPY") == {"stories": [], "next": None}
        await result(client, "remove_standing", session="SPY", name="mean")
        await result(client, "remove_alert", name="up")
    assert ((await api.session())["standing"], len((await api.ok("GET", "/v1/alerts"))["alerts"])) == ([], 1)
