"""What a release stored must open in every later one. `stored/` has a folder for each format, which never changes."""

import asyncio
import json
import re
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Literal

import pytest
import redis

from headstart.alerts import firings, history
from headstart.alerts.definitions import Alerts
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.store import database
from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis import generation
from headstart.infra.store.redis.generation import GenerationWatch
from headstart.infra.store.redis.store import GENERATION, RedisStore
from headstart.infra.store.snapshot import Snapshot
from headstart.infra.tasks.pacing import Pacer
from headstart.lessons.stored import audits, calibrations
from headstart.schemas.errors import UnreadableState
from headstart.schemas.history import HistoryFilter
from headstart.schemas.workers import WorkerInfo
from headstart.sessions.state import parts
from headstart.sessions.state.checkpoint import Checkpoint
from tests.support.api import eventually, path, serving

STORED = Path(__file__).with_name("stored")
FORMATS = sorted(folder.name for folder in STORED.iterdir())
KILLED_AT_A_STATEMENT = """
import os, pathlib, signal, sqlite3, sys
from headstart.infra.store.database import Database

def connect(*arguments, connect=sqlite3.connect, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(lambda text: sys.argv[2] in text and os.kill(os.getpid(), signal.SIGKILL))
    return connection

sqlite3.connect = connect
Database(pathlib.Path(sys.argv[1]))
"""


def restore(folder, data_dir, redis_url):
    shutil.copytree(folder / "calibrations", data_dir / "calibrations")
    if not redis_url:
        with closing(sqlite3.connect(data_dir / "store.sqlite")) as connection:
            connection.executescript((folder / "store.sql").read_text())
        return
    with redis.Redis.from_url(redis_url) as client:
        for command in json.loads((folder / "redis.json").read_text()):
            client.execute_command(*command)


def test_the_current_format_has_a_fixture():
    head = json.loads(parts.whole(Checkpoint("any"))[parts.HEAD])
    assert f"format-{head['format']}" in FORMATS


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("on_redis", [False, True])
async def test_everything_opens_whole(tmp_path, tiny, redis_url, name, on_redis):
    url = redis_url if on_redis else None
    restore(STORED / name, tmp_path, url)
    await assert_whole(tmp_path, tiny, url)


async def assert_whole(tmp_path, tiny, url):
    store = await RedisStore.open(url) if url else EmbeddedStore(tmp_path)
    subscription = await Subscriptions(store).get("bars")
    assert [resume.offset for resume in (await Subscriptions(store).offsets.read(subscription)).values()] == [8]
    calibration = (await calibrations.newest(tmp_path, store))["0123"]
    assert (calibration.certificate.risk, await store.row(audits.WITHDRAWN, audits.key_of(calibration))) == (
        0.02,
        "it drifted",
    )
    assert (await audits.evidence(calibration, store)).errors == 1
    await store.close()
    async with serving(tmp_path, tiny, redis=url) as api:
        session = await api.ready("BTC/USD")
        assert [session[field] for field in ("version", "records", "offsets", "standing")] == [
            1,
            7,
            {"bars:0": 7},
            ["high"],
        ]
        assert (session["open_bar"]["volume"], session["profile"]["window"]) == (5, 4)
        assert "Fed holds rates" in (await api.ask("BTC/USD", question="Why?", max_tokens=1, explain=True))["prompt"]
        again = {
            "body": {"records": [{"time": 1700000400, "price": 1, "size": 5}]},
            "headers": {"Idempotency-Key": "k"},
        }
        assert (await api.ok("POST", path("BTC/USD", "records"), **again))["accepted"] == 1
        assert (await api.session("BTC/USD"))["open_bar"]["volume"] == 5


async def test_a_newer_format_is_refused_by_name_and_left_alone(redis_url):
    newer = '{"format": 4, "anything": "else"}'
    store = await RedisStore.open(redis_url)
    await store.put("subscriptions", {"bars": newer})
    with pytest.raises(UnreadableState, match="'bars' has format 4, from a newer release"):
        await Subscriptions(store).all()
    await store.connection.client.set(GENERATION, newer)
    with pytest.raises(UnreadableState, match="this Redis has format 4"):
        await RedisStore.open(redis_url)
    assert await store.connection.client.get(GENERATION) == newer
    await store.close()


@pytest.mark.parametrize(
    ("stored", "newer"), [('{"format": 4}', True), ('{"format": 0}', False), ('{"from a newer release": 1}', False)]
)
def test_only_a_higher_format_is_taken_for_a_newer_release(stored, newer):
    snapshot = Snapshot("SPY", 1, {parts.HEAD: stored}, {})
    assert (snapshot.too_new, "Delete the session" in snapshot.error.message) == (newer, not newer)


@pytest.mark.parametrize("on_redis", [False, True])
async def test_what_format_2_adds_opens_whole(tmp_path, redis_url, on_redis):
    restore(STORED / "format-2", tmp_path, redis_url if on_redis else None)
    store = await RedisStore.open(redis_url) if on_redis else EmbeddedStore(tmp_path)
    progress = (await store.snapshot("BTC/USD")).checkpoint.progress
    assert {name: each.positions["bars:0"].last for name, each in progress.items()} == {"bars": 7, "news": 3}
    assert (await Subscriptions(store).get("news")).reader == progress["news"].reader
    assert (await Subscriptions(store).counts("news")).filtered == 3
    assert (await store.version_floor(), (await store.snapshot("GONE")).version) == (5, 6)
    assert (await Alerts(store).get("up")).alert.cooldown_s == 60
    kept = (await history.page(store, "BTC/USD", HistoryFilter(), Pacer())).answers
    assert [(each.name, each.answer) for each in kept] == [("up", "yes"), ("last", "101"), ("high", "yes")]
    left = await store.journaled("BTC/USD")
    assert json.loads(*left.outbox.values())["id"] == "msg_01"
    assert {"mark:alerts", "mark:answers"} <= (await store.snapshot("BTC/USD", whole=True)).parts.keys()
    assert (await store.sessions(), await store.was_upgraded()) == (["BTC/USD"], True)
    await store.close()


@pytest.mark.parametrize("on_redis", [False, True])
async def test_what_format_3_adds_opens_whole(tmp_path, tiny, redis_url, on_redis):
    url = redis_url if on_redis else None
    restore(STORED / "format-3", tmp_path, url)
    store = await RedisStore.open(url) if url else EmbeddedStore(tmp_path)
    eth, btc, days = [await store.snapshot(session, whole=True) for session in ("ETH", "BTC/USD", "DAYS")]
    kinds = {name.partition(":")[0] for name in (*eth.parts, *btc.parts, *days.parts)}
    assert kinds >= set(re.findall(r"`(\w+)(?::\w+)?`", parts.__doc__))
    assert [*eth.left_out, *btc.left_out, *days.left_out] == []
    (story,) = eth.checkpoint.stories
    (moment,) = eth.checkpoint.fired.moments.values()
    dip = await Alerts(store).get("dip")
    assert (story.headline.text, len(story.ids)) == ("Fees rise sharply", 2)
    assert story.judgements["news"].result.answer == "bad"
    assert (moment.alerts, dip.alert.deliver_past) == ({dip.id: 1700000040}, True)
    assert btc.checkpoint.fired[1:] == ({"0f": (True, 1700000060)}, (1700000300, 1700000330))
    (firing,) = [each for each in (await firings.page(store, Pacer())).firings if each.name == "dip"]
    assert (firing.past, firing.waiting, firing.outcomes["stream"].state) == (True, ["webhook"], "delivered")
    assert [json.loads(body)["id"] for body in (await store.journaled("ETH")).outbox.values()] == [firing.id]
    await store.close()

    async with serving(tmp_path, tiny, redis=url) as api:
        # A repeat, and late trades before the first of the bar that fired and between its two.
        trades = [(41, 11, "1-1"), (40, 12, "1-0"), (43, 9, "1-3")]
        sent = [{"time": 1700000000 + second, "price": price, "size": 2, "id": key} for second, price, key in trades]
        assert (await api.push("ETH", sent))["duplicates"] == 1
        held = (await api.ok("GET", path("ETH", "bars")))["bars"]
        assert [[bar[figure] for figure in ("open", "high", "low", "close", "volume")] for bar in held] == [
            [31, 35, 31, 35, 4],
            [12, 15, 9, 15, 8],
        ]
        figures = {"day_open": 14, "prev_close": 14, "rvol(2)": 11 / 5, "daily(close[3])": 10}
        assert {text: (await api.ask("DAYS", expression=text))["value"] for text in figures} == figures
        assert (await api.ok("POST", path("DAYS", "split"), {"time": "2023-11-17", "ratio": 4}))["duplicates"] == 1
        logged = (await api.ok("GET", "/v1/firings"))["firings"]
        assert [each["id"] for each in logged if each["name"] == "dip"] == [firing.id]


@pytest.mark.parametrize(
    ("name", "statements"),
    [
        ("format-1", ["REPLACE INTO", "COMMIT"]),
        ("format-2", ["INSERT INTO parts", "DROP TABLE", "user_version =", "COMMIT"]),
    ],
)
async def test_a_kill_in_the_upgrade_of_the_embedded_store_leaves_it_as_it_was(tmp_path, tiny, name, statements):
    def contents():
        with closing(sqlite3.connect(tmp_path / "store.sqlite")) as connection:
            return connection.execute("PRAGMA user_version").fetchone()[0], list(connection.iterdump())

    restore(STORED / name, tmp_path, None)
    before = contents()
    for statement in statements:
        killed = await asyncio.create_subprocess_exec(sys.executable, "-c", KILLED_AT_A_STATEMENT, tmp_path, statement)
        assert (await killed.wait(), contents()) == (-signal.SIGKILL, before)
    await assert_whole(tmp_path, tiny, None)
    assert contents()[0] == 3


async def stored_format(store):
    return json.loads(await store.connection.client.get(GENERATION))["format"]


@pytest.mark.parametrize("found", [1, 2])
async def test_an_upgrade_of_redis_that_stops_before_its_last_write_is_finished_by_the_next(
    tmp_path, tiny, redis_url, monkeypatch, found
):
    restore(STORED / f"format-{found}", tmp_path, redis_url)
    store = await RedisStore.open(redis_url)
    with monkeypatch.context() as patch:
        patch.setattr(GenerationWatch, "upgrade", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await store.upgrade()
    assert (await store.was_upgraded(), await stored_format(store)) == (True, found)
    await assert_whole(tmp_path, tiny, redis_url)
    await store.check_generation()
    assert (await stored_format(store), store.generation) == (3, 0)
    await store.close()


@pytest.mark.parametrize("found", [1, 2])
async def test_a_worker_waits_for_those_of_an_older_format_to_stop(tmp_path, tiny, redis_url, caplog, found):
    async def serve():
        async with serving(tmp_path, tiny, redis=redis_url) as api:
            return (await api.ready("BTC/USD"))["records"]

    restore(STORED / f"format-{found}", tmp_path, redis_url)
    store, older = await RedisStore.open(redis_url), WorkerInfo(address="the older one", kafka=False)
    await store.announce(older, 600)
    serving_later = asyncio.create_task(serve())
    await eventually(lambda: "to be stopped: the older one" in caplog.text)
    assert (await stored_format(store), await store.lease("BTC/USD")) == (found, None)
    await store.announce(older, 0)
    assert (await serving_later, await stored_format(store)) == (7, 3)
    await store.close()


class GenerationOfFormat2(generation._Generation):
    format: Literal[1, 2] = 2


async def test_a_worker_of_format_2_is_kept_off_a_redis_that_was_upgraded(tmp_path, redis_url, monkeypatch):
    """It has the same check with a lower number. One that only slept through the upgrade gets no lease either."""
    restore(STORED / "format-2", tmp_path, redis_url)
    asleep, newer = await RedisStore.open(redis_url), await RedisStore.open(redis_url)
    assert await newer.upgrade() == []
    monkeypatch.setattr(generation, "_Generation", GenerationOfFormat2)
    for refused in (RedisStore.open(redis_url), asleep.acquire("BTC/USD", "the older one", 600)):
        with pytest.raises(UnreadableState, match="this Redis has format 3, from a newer release"):
            await refused
    assert (await stored_format(newer), await newer.lease("BTC/USD")) == (3, None)
    await asyncio.gather(asleep.close(), newer.close())


async def test_a_server_of_format_2_is_kept_off_a_data_folder_that_was_upgraded(tmp_path, monkeypatch):
    restore(STORED / "format-2", tmp_path, None)
    await EmbeddedStore(tmp_path).close()
    monkeypatch.setattr(database, "FORMAT", 2)
    with pytest.raises(UnreadableState, match="it has format 3, from a newer release; this one reads 2"):
        EmbeddedStore(tmp_path)


@pytest.mark.parametrize("name", ["format-1", "format-2"])
async def test_a_full_redis_is_upgraded_and_can_then_be_emptied(tmp_path, tiny, redis_url, name):
    restore(STORED / name, tmp_path, redis_url)
    with redis.Redis.from_url(redis_url) as client:
        client.config_set("maxmemory", 1)
        try:
            async with serving(tmp_path, tiny, redis=redis_url) as api:
                assert (await api.ready("BTC/USD"))["records"] == 7
                await api.ok("DELETE", path("BTC/USD"))
                await api.ok("DELETE", "/v1/subscriptions/bars")
                assert (await api.ok("GET", "/v1/sessions"))["sessions"] == []
        finally:
            client.config_set("maxmemory", 0)
