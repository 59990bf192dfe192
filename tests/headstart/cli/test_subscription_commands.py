"""Subscribing, updating, counting and mending from the command line, on a real broker."""

import asyncio
import json

from headstart.client import AsyncClient
from headstart.local.processes import free_port
from tests.headstart.cli.test_commands import run
from tests.support.api import eventually, serving
from tests.support.data import bar, write_bars
from tests.support.servers import create_topics


async def test_a_subscription_through_its_life(tmp_path, tiny, kafka, topic):
    (profile := tmp_path / "profile.toml").write_text("window = 8")
    (too_long := tmp_path / "long.toml").write_text("window = 1000")
    (standing := tmp_path / "standing.toml").write_text('[high]\nquestion = "High?"\nchoices = ["yes", "no"]')
    prices = write_bars(tmp_path / "prices.jsonl", [bar(minute, symbol="SPY") for minute in range(6)])
    await create_topics(kafka, {topic: 1})
    async with serving(tmp_path, tiny, kafka=kafka) as api, AsyncClient(api.url) as client:

        async def headstart(*arguments, status=0):
            return (await asyncio.to_thread(run, *arguments, status=status, HEADSTART_URL=api.url)).output

        async def closes():
            return [each.close for each in (await client.window("SPY")).bars]

        async def all_counted():
            return (await client.record_counts(topic)).read == 6

        assert "with a full window" in await headstart("subscribe", topic, "--profile", too_long, status=1)
        assert "no subscription" in await headstart("subscribe", topic, "--update", status=1)
        assert await headstart("subscribe", topic, "--profile", profile) == f"Subscription {topic} reads {topic}.\n"
        await headstart("replay", prices, "--kafka", kafka, "--topic", topic)
        await eventually(all_counted)
        rows = [line.split() for line in (await headstart("subscriptions")).splitlines()]
        assert [row[2:5] for row in rows] == [["read", "applied", "duplicate"], ["6", "6", "0"]]
        assert json.loads(await headstart("subscriptions", "--json"))["counts"]["applied"] == 6

        _, change = (await headstart("subscribe", topic, "--update", "--standing", standing)).splitlines()
        assert change.startswith('  standing.high: none -> {"question": "High?"')
        assert (await api.until("SPY", lambda info: info["standing"]))["profile"]["window"] == 8
        assert "Nothing changed" in await headstart("subscribe", "--name", topic, "--update", "--profile", profile)

        assert "Removed 2 of" in await headstart("remove-records", "SPY", "--since", bar(4).time.isoformat())
        assert await closes() == [100, 101, 102, 103]
        assert await headstart("rebuild", "SPY") == "Session SPY was rebuilt from 6 records.\n"
        assert await closes() == [100, 101, 102, 103, 104, 105]

        replaced = await headstart("subscribe", topic, "--standing", standing)
        assert ("  profile: {" in replaced, "--update changes only what is given" in replaced) == (True, True)
        assert [each.field for each in (await client.update_subscription(topic, {"standing": None})).changes] == [
            "standing.high"
        ]
        again = await client.subscribe(topic, {"topics": [topic]})
        assert again.model_dump(exclude={"changes", "warnings"}) == (await client.subscriptions())[0].model_dump()
        await headstart("unsubscribe", topic)
        assert (await headstart("delete", "SPY"), await client.sessions()) == ("Deleted SPY.\n", [])


def test_a_flag_that_would_do_nothing_is_refused_but_its_variable_is_not(tmp_path):
    prices = write_bars(tmp_path / "prices.jsonl", [bar(0, symbol="SPY")])
    nowhere = {"HEADSTART_URL": f"127.0.0.1:{free_port()}"}
    for arguments, message in [
        (["subscribe", "bars", "--changes"], "--changes goes with --output"),
        (["replay", prices, "--kafka-user", "me"], "--kafka-user goes with --kafka"),
        (["read", prices, "--max-future-seconds", "nan"], "nan is not a number"),
    ]:
        assert message in run(*arguments, status=2, **nowhere).stderr
    # It gets as far as checking the subscription, which is before any request.
    assert "topics.0" in run("subscribe", "a b", status=1, HEADSTART_CHANGES="1", **nowhere).stderr
