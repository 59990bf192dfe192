"""A bad record or a damaged session can be seen and taken away, and harms no other."""

import pytest
import redis

from headstart.infra.store.redis.store import RedisStore
from tests.support.api import FIRES, path, serving
from tests.support.data import record, records

RECORDS = path("SPY", "records")


async def closes(api):
    return [bar["close"] for bar in (await api.ok("GET", path("SPY", "window")))["bars"]]


async def test_a_record_from_the_future_is_refused_by_name_and_the_rest_are_taken(either_api):
    await either_api.create()
    outcome = await either_api.push("SPY", [record(6), record(7, time="2099-01-01"), record(8)])
    assert (outcome["accepted"], outcome["refused"]) == (2, 1)
    assert all(part in outcome["reasons"][0] for part in ("2099-01-01", "--max-future-seconds"))
    assert (await closes(either_api))[-2:] == [106, 108]


async def test_records_are_removed_by_time_and_the_answers_follow(either_api):
    api, minute = either_api, lambda number: record(number)["time"]
    await api.create(profile=FIRES | {"window": 8})
    keyed = {"params": {"time": minute(5)}, "headers": {"Idempotency-Key": "k"}}
    first, again = [await api.ok("DELETE", RECORDS, **keyed) for _ in range(2)]
    assert (first["version"], first["removed"], again) == (3, 1, first)
    span = {"since": minute(1), "until": minute(2)}
    assert (await api.ok("DELETE", RECORDS, params=span | {"of": "headlines"}))["removed"] == 0
    assert (await api.ok("DELETE", RECORDS, params=span))["removed"] == 2
    assert await closes(api) == [100, 103, 104]
    assert (await api.ask())["as_of"] == "2023-11-14T22:17:20Z"
    for wrong, named in [
        ({}, "give either time"),
        (span | {"time": 0}, "give either time"),
        ({"since": minute(2), "until": minute(1)}, "later than until"),
        ({"time": "soon"}, "time: "),
        ({"time": 0, "of": "quotes"}, "of: "),
    ]:
        status, _, message = await api.error("DELETE", RECORDS, params=wrong)
        assert (status, named in message) == (422, True), message
    assert (await api.error("DELETE", path("TYPO", "records"), params=span))[0] == 404


@pytest.mark.parametrize("mend", ["DELETE", "PUT"])
async def test_a_damaged_checkpoint_fails_only_its_own_session(tmp_path, tiny, redis_url, mend):
    async with serving(tmp_path, tiny, redis=redis_url) as api:
        for session_id in ("BAD", "GOOD"):
            await api.create(session_id)
    with redis.Redis.from_url(redis_url) as client:
        key = "headstart:v1:{BAD}:state"
        client.hset(key, "checkpoint", client.hget(key, "checkpoint")[:40])
    async with (
        serving(tmp_path, tiny, redis=redis_url, gateway=False),
        serving(tmp_path, None, redis=redis_url) as api,
    ):
        await api.push("GOOD", [record(6)])
        bad, good = (await api.ok("GET", "/v1/sessions"))["sessions"]
        assert (bad["error"]["code"], "error" in good, await api.session("BAD")) == ("session_damaged", False, bad)
        listed = await api.ok("GET", "/v1/answers")
        assert [each["session"] for each in listed["answers"]] == ["GOOD"]
        assert (listed["pending"], listed["errors"]) == ([], {"BAD": bad["error"]})
        async with api.listen() as next_event:
            assert await next_event() == {"kind": "session_failed", "session": "BAD", "id": "", **bad["error"]}
            assert (await next_event())["session"] == "GOOD"
        for method, route, body in [
            ("POST", path("BAD", "query"), {}),
            ("POST", path("BAD", "records"), {"records": [record(6)]}),
            ("GET", path("BAD", "window"), None),
            ("GET", path("BAD", "standing"), None),
            ("POST", "/v1/chat/completions", {"model": "session:BAD", "messages": [{"role": "user", "content": "?"}]}),
        ]:
            assert await api.error(method, route, body) == (409, "session_damaged", bad["error"]["message"])
        assert (await api.ok(mend, path("BAD")))["version"] > bad["version"] == 2
        await api.ok("PUT", path("BAD"), FIRES)
        await api.push("BAD", records(3))
        assert ((await api.ask("BAD"))["path"], "errors" in await api.ok("GET", "/v1/answers")) == ("fast", False)


async def test_a_damaged_answer_or_event_spoils_only_itself(split_api, redis_url):
    api = split_api
    for session_id in ("BAD", "GOOD"):
        await api.create(session_id)
    async with api.listen("sessions=GOOD") as next_event:
        await next_event()
        with redis.Redis.from_url(redis_url) as client:
            for kind in ("ready", "latest"):
                assert client.hset(f"headstart:v1:{{BAD}}:{kind}", "header", "{") == 0
        store = await RedisStore.open(redis_url)
        await store.bus.append_events(["{"])
        await store.close()
        await api.push("GOOD", [record(6)])
        assert (await next_event())["version"] == 3
    assert "the gate is damaged" in (await api.session("BAD"))["error"]["message"]
    assert (await api.ask("BAD"))["path"] in ("resume", "standing")
