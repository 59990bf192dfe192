"""What a release stored must open in every later one. `stored/` has a folder for each format, which never changes."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import redis

from headstart.infra import audits, calibrations
from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis.store import GENERATION, RedisStore
from headstart.infra.subscriptions import Subscriptions
from headstart.schemas.errors import UnreadableState
from headstart.schemas.sessions import Checkpoint
from tests.support.api import path, serving

STORED = Path(__file__).with_name("stored")
FORMATS = sorted(folder.name for folder in STORED.iterdir())


def restore(folder, data_dir, redis_url):
    shutil.copytree(folder / "calibrations", data_dir / "calibrations")
    if not redis_url:
        with closing(sqlite3.connect(data_dir / "store.sqlite")) as database:
            database.executescript((folder / "store.sql").read_text())
        return
    with redis.Redis.from_url(redis_url) as client:
        for command in json.loads((folder / "redis.json").read_text()):
            client.execute_command(*command)


def test_the_current_format_has_a_fixture():
    assert f"format-{Checkpoint(id='any').format}" in FORMATS


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("on_redis", [False, True])
async def test_everything_opens_whole(tmp_path, tiny, redis_url, name, on_redis):
    url = redis_url if on_redis else None
    restore(STORED / name, tmp_path, url)
    store = await RedisStore.open(url) if url else EmbeddedStore(tmp_path)
    subscription = await Subscriptions(store).get("bars")
    assert [resume.offset for resume in (await Subscriptions(store).resume_offsets(subscription)).values()] == [8]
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
        assert "Fed holds rates" in (await api.ask("BTC/USD", explain=True))["prompt"]
        again = {
            "body": {"records": [{"time": 1700000400, "price": 1, "size": 5}]},
            "headers": {"Idempotency-Key": "k"},
        }
        assert (await api.ok("POST", path("BTC/USD", "records"), **again))["accepted"] == 1
        assert (await api.session("BTC/USD"))["open_bar"]["volume"] == 5


async def test_a_newer_format_is_refused_by_name_and_left_alone(redis_url):
    newer = '{"format": 2, "anything": "else"}'
    store = await RedisStore.open(redis_url)
    await store.put("subscriptions", {"bars": newer})
    with pytest.raises(UnreadableState, match="'bars' has format 2, from a newer release"):
        await Subscriptions(store).all()
    await store.connection.client.set(GENERATION, newer)
    with pytest.raises(UnreadableState, match="this Redis has format 2"):
        await RedisStore.open(redis_url)
    assert await store.connection.client.get(GENERATION) == newer
    await store.close()
