"""A session that cannot be loaded or computed says why, can be replaced, and holds up no other."""

import json
import sqlite3
from contextlib import closing

import pytest
import redis

from headstart.engine.runner import Runner
from headstart.infra.store import base
from tests.support.api import CONFIG, FIRES, calling, path, serving
from tests.support.data import record, records

STATE = "headstart:v1:{%s}:state"
DAMAGE = {
    "cut": lambda text: text[:40],
    "empty": lambda _: b"",
    "bytes": lambda text: b"\xff\xfe" + text,
    "field": lambda text: text.replace(b'"records":6', b'"records":"six"'),
    "other": lambda text: json.dumps(json.loads(text) | {"id": "WELL"}).encode(),
}


def damage(name, change, data_dir, redis_url):
    if redis_url:
        with redis.Redis.from_url(redis_url) as client:
            client.hset(STATE % name, "checkpoint", change(client.hget(STATE % name, "checkpoint")))
        return
    with closing(sqlite3.connect(data_dir / "store.sqlite")) as database, database:
        (text,) = database.execute("SELECT checkpoint FROM sessions WHERE id = ?", (name,)).fetchone()
        database.execute("UPDATE sessions SET checkpoint = ? WHERE id = ?", (change(text.encode()), name))


@pytest.mark.parametrize("on_redis", [False, True])
async def test_a_damaged_checkpoint_fails_alone_and_a_delete_or_a_put_replaces_it(tmp_path, tiny, redis_url, on_redis):
    url = redis_url if on_redis else None
    async with serving(tmp_path, tiny, redis=url) as api:
        for name in (*DAMAGE, "newer", "WELL"):
            version = (await api.create(name))["version"]
    for name, change in (DAMAGE | {"newer": lambda text: text.replace(b'"format":3', b'"format":4')}).items():
        damage(name, change, tmp_path, url)
    async with serving(tmp_path, tiny, redis=url) as api:
        await api.push("WELL", [record(6)])
        listed = {each["id"]: each.get("error") for each in (await api.ok("GET", "/v1/sessions"))["sessions"]}
        assert listed.pop("WELL") is None
        assert [error["code"] for error in listed.values()] == ["session_damaged"] * 6
        assert {answer["session"] for answer in (await api.ok("GET", "/v1/answers"))["answers"]} == {"WELL"}
        assert "newer release" in (await api.error("PUT", path("newer"), FIRES))[2]
        await api.ok("DELETE", path("newer"))
        for number, name in enumerate(DAMAGE):
            for route, body in ("query", {}), ("records", {"records": [record(6)]}):
                status, _, message = await api.error("POST", path(name, route), body)
                assert (status, f"session {name!r} is damaged" in message) == (409, True)
            if number % 2:
                await api.ok("DELETE", path(name))
                assert (await api.error("GET", path(name)))[0] == 404
            await api.create(name, bars=3)
            info = await api.session(name)
            assert (info["records"], info["version"] > version, "error" in info) == (3, True, False)


async def test_a_key_that_was_overwritten_whole_can_be_deleted_and_versions_still_grow(tmp_path, tiny, redis_url):
    async with serving(tmp_path, tiny, redis=redis_url) as api:
        version = (await api.create())["version"]
    with redis.Redis.from_url(redis_url) as client:
        client.set(STATE % "SPY", "something else")
    async with serving(tmp_path, tiny, redis=redis_url) as api:
        assert (await api.session())["error"]["code"] == "session_damaged"
        assert (await api.ok("DELETE", path("SPY")))["version"] > version


async def test_a_checkpoint_that_is_damaged_while_its_worker_holds_it_is_mended_whole(api, tmp_path):
    await api.create()
    damage("SPY", DAMAGE["cut"], tmp_path, None)
    assert (await api.session())["error"]["code"] == "session_damaged"
    await api.ok("PUT", path("SPY"), FIRES)
    assert (await api.session())["records"] == 6


async def test_a_damaged_receipt_fails_only_a_request_under_its_key(api, tmp_path):
    await api.create()
    request = "POST", path("SPY", "records"), {"records": [record(6)]}
    await api.ok(*request, headers={"Idempotency-Key": "first"})
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as database, database:
        database.execute("UPDATE receipts SET reply = '{'")
    assert "Idempotency-Key is damaged" in (await api.error(*request, headers={"Idempotency-Key": "first"}))[2]
    assert (await api.ok(*request, headers={"Idempotency-Key": "second"}))["duplicates"] == 1


async def test_a_former_tenants_damaged_database_keeps_no_other_from_starting(tmp_path, tiny, caplog):
    async with serving(tmp_path, tiny, config=CONFIG) as api, calling(api.url, "acme") as acme:
        await acme.create()
    (tmp_path / "tenants" / "acme" / "store.sqlite").write_bytes(b"something else" * 20)
    async with serving(tmp_path, tiny) as api:
        await api.create()
    assert "tenant acme is not served" in caplog.text


async def test_a_session_that_is_made_again_after_its_trace_was_purged_goes_on_from_its_version(
    api, monkeypatch, caplog
):
    monkeypatch.setattr(base, "DELETED_KEPT", 1)
    await api.create()
    last = (await api.ok("DELETE", path("SPY")))["version"]
    await api.create("QQQ")
    await api.ok("DELETE", path("QQQ"))
    assert (await api.ok("PUT", path("SPY"), FIRES))["version"] > last
    assert "failed" not in caplog.text


async def test_a_window_that_real_prices_would_overflow_is_refused_when_declared(api):
    _, code, message = await api.error("PUT", path("BTC"), {"window": 92})
    assert (code, "64250.11" in message) == ("too_long", True)
    assert (await api.error("GET", path("BTC")))[0] == 404


async def test_a_session_that_outgrows_the_context_says_so_until_it_fits_again(api):
    await api.create(profile={"window": 4, "headlines": {"count": 8, "tokens": 200}})
    await api.push("SPY", [{"time": record(5)["time"], "text": f"{n} " * 100} for n in range(8)], wait=False)
    error = (await api.until("SPY", lambda info: "error" in info))["error"]
    assert (error["code"], "tokens of context" in error["message"]) == ("too_long", True)
    await api.create("WELL")
    await api.push("SPY", records(6, 20))
    assert "error" not in await api.session()


async def test_a_session_whose_pass_fails_says_so_and_is_tried_again(api, monkeypatch):
    await api.create()
    with monkeypatch.context() as patch:
        patch.setattr(Runner, "run", lambda *_: 1 / 0)
        await api.push("SPY", [record(6)], wait=False)
        assert "a pass failed" in (await api.until("SPY", lambda info: "error" in info))["error"]["message"]
    assert "error" not in await api.ready()
