"""No route ignores a parameter, and a large body is judged as a small one is."""

import re

import pytest

from tests.support.api import path, serving
from tests.support.chat import user
from tests.support.data import record, records

RECORDS, QUERY = path("SPY", "records"), path("SPY", "query")


async def test_every_route_refuses_an_unknown_parameter_or_field_by_name(api):
    await api.create()
    for route, operations in (await api.ok("GET", "/openapi.json"))["paths"].items():
        url = re.sub(r"{\w+}", "SPY", route)
        for method in operations:
            for sent in ({"params": {"as_of": "2020-04-16"}}, {"body": {"as_of": "2020-04-16"}}):
                if (method, "body" in sent) != ("patch", True):  # a patch needs a subscription
                    status, _, message = await api.error(method, url, **sent)
                    assert (status in (400, 422), "as_of" in message) == (True, True), (method, route, message)
    assert (await api.session())["version"] == 2


@pytest.mark.shared_server
async def test_a_parameter_in_the_wrong_place_or_given_twice_is_refused(api):
    await api.create()
    for method, route, named in [
        ("POST", f"{QUERY}?mode=exact", "mode: is unknown"),
        ("GET", "/v1/answers?changes=true", "takes sessions, max_lag"),
        ("GET", "/v1/answers?max_lag=1&max_lag=2", "max_lag: is given more than once"),
        ("GET", "/v1/sessions?api-version=1", "api-version"),
    ]:
        status, _, message = await api.error(method, route)
        assert (status, named in message) == (422, True), message
    assert len((await api.ok("GET", "/v1/answers?sessions=SPY&sessions=SPY"))["answers"]) == 1
    await api.ok("POST", "/v1/chat/completions?api-version=1", {"messages": [user("Hi")], "max_tokens": 1})


async def test_a_large_batch_is_judged_as_a_small_one_is(either_api):
    api, wrong = either_api, [record(9, time="soon"), {"time": 1}] * 10
    await api.create()
    small = await api.error("POST", RECORDS, {"records": [*wrong, record(10)]})
    assert await api.error("POST", RECORDS, {"records": [*wrong, *records(10, 3000)]}) == small
    assert re.fullmatch(r"records\.0\.time: .*; and \d+ more", small[2])
    assert "extra" in (await api.error("POST", RECORDS, {"records": records(6, 3000), "extra": 1}))[2]
    mixed = [*records(6, 3000), {"time": record(2999)["time"], "text": "News"}]
    assert (await api.push("SPY", mixed))["accepted"] == 2995
    window = await api.ok("GET", path("SPY", "window"))
    assert (window["bars"][-1]["close"], window["headlines"][0]["text"]) == (3099, "News")


async def test_a_subscription_can_list_more_symbols_than_other_bodies_can_have_values(tmp_path, redis_url):
    symbols = [f"S{number}" for number in range(30_000)]
    async with serving(tmp_path, None, redis=redis_url) as api:
        made = await api.ok("PUT", "/v1/subscriptions/s", {"topics": ["a"], "symbols": symbols})
        assert made["symbols"] == symbols
        assert "symbols.30000: " in (await api.error("PATCH", "/v1/subscriptions/s", {"symbols": [*symbols, ""]}))[2]
        for route in (path("SPY"), "/v1/subscriptions/s"):
            assert "more than 10000 values" in (await api.error("PUT", route, {"topics": symbols}))[2]


@pytest.mark.shared_server
async def test_a_long_list_of_wrong_items_is_not_an_error_for_each(api):
    headline = {"time": 1, "text": "News", "symbols": [0] * 9000}
    for route, body, named in [
        (RECORDS, {"records": [headline]}, "records.0.symbols.0: "),
        (QUERY, {"choices": [0] * 5000}, "choices.0: "),
    ]:
        _, _, message = await api.error("POST", route, body)
        assert (message.startswith(named), "more" in message) == (True, False), message
