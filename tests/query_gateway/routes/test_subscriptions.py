"""Changing a subscription shows what changed. A gateway alone will do for most of that."""

import pytest

from tests.support.api import CONFIG, calling, path, serving

ROUTE = "/v1/subscriptions/s"
HIGH = {"question": "Is it high?", "choices": ["yes", "no"]}
WHOLE = {"topics": ["bars"], "profile": {"window": 8}, "output": {"topic": "answers"}}


@pytest.fixture
async def gateway(tmp_path, redis_url):
    async with serving(tmp_path, None, redis=redis_url) as api:
        yield api


def changed(reply):
    return {change["field"]: change["after"] for change in reply["changes"]}


def held(reply):
    return {field: value for field, value in reply.items() if field not in ("changes", "warnings")}


async def test_a_put_names_what_it_dropped(gateway):
    made = await gateway.ok("PUT", ROUTE, WHOLE)
    assert (made["changes"], made["warnings"]) == (None, [])
    replaced = await gateway.ok("PUT", ROUTE, {"topics": ["bars"], "standing": {"high": HIGH}})
    assert changed(replaced).keys() == {"profile", "standing.high", "output"}
    assert held(replaced) == await gateway.ok("GET", ROUTE)
    assert changed(await gateway.ok("PUT", ROUTE, {"topics": ["bars"]})) == {"standing.high": None}


async def test_every_reply_shows_an_expression_and_can_be_sent_back(gateway):
    made = held(await gateway.ok("PUT", ROUTE, {"topics": ["bars"], "standing": {"last": {"expression": "close"}}}))
    (listed,) = (await gateway.ok("GET", "/v1/subscriptions"))["subscriptions"]
    assert made == listed == await gateway.ok("GET", ROUTE)
    assert (made["standing"]["last"]["question"], made["standing"]["last"]["expression"]) == (None, "close")
    del made["name"]
    assert changed(await gateway.ok("PUT", ROUTE, made)) == {}
    assert await gateway.ok("DELETE", ROUTE) == listed


async def test_a_patch_changes_only_what_it_gives(gateway):
    assert (await gateway.error("PATCH", ROUTE, {"symbols": ["SPY"]}))[0] == 404
    before = held(await gateway.ok("PUT", ROUTE, WHOLE))
    assert changed(await gateway.ok("PATCH", ROUTE, {"output": {"changes": True}})) == {"output.changes": True}
    assert changed(await gateway.ok("PATCH", ROUTE, {"output": None})) == {"output": None}
    assert changed(await gateway.ok("PATCH", ROUTE, {})) == {}
    for wrong, named in [
        ({"as_of": 1}, "as_of"),
        ({"profil": None}, "profil"),
        ({"profile": {"windw": 4}}, "profile.windw"),
        ({"topics": []}, "topics"),
        ([], "body"),
    ]:
        status, _, message = await gateway.error("PATCH", ROUTE, wrong)
        assert (status, named in message) == (422, True), message
    assert await gateway.ok("GET", ROUTE) == before | {"output": None}


async def test_a_patch_needs_the_admin_scope_and_keeps_to_the_tenants_topics(tmp_path, redis_url):
    async with (
        serving(tmp_path, None, redis=redis_url, config=CONFIG) as api,
        calling(api.url, "acme") as acme,
        calling(api.url, "writer") as writer,
        calling(api.url, "reader") as reader,
    ):
        before = held(await acme.ok("PUT", ROUTE, {"topics": ["bars-1"]}))
        for patch in ({"topics": ["zenith.bars"]}, {"output": {"topic": "bars-2"}}, {"pattern": ".*"}):
            assert (await acme.error("PATCH", ROUTE, patch))[0] == 403
        assert await acme.ok("GET", ROUTE) == before
        assert (await writer.error("PATCH", ROUTE, {}))[0] == 403
        assert (await reader.error("POST", path("SPY", "rebuild")))[0] == 403
        assert (await reader.error("DELETE", path("SPY", "records") + "?time=0"))[0] == 403


async def test_a_rebuild_needs_a_subscription_that_may_feed_the_session(gateway):
    await gateway.ok("PUT", ROUTE, {"topics": ["bars"], "session_id": "{symbol}@1h"})
    for method, session_id in (("POST", "SPY"), ("GET", "SPY@1h")):
        assert (await gateway.error(method, path(session_id, "rebuild")))[0] == 404
    asked = await gateway.send("POST", path("SPY@1h", "rebuild"))
    assert (asked.status_code, asked.json()["state"]) == (202, "waiting")
    assert await gateway.ok("GET", path("SPY@1h", "rebuild")) == asked.json()
