import asyncio

import pytest

from headstart.query_gateway.http.bodies import MAX_BODY
from tests.support.api import FIRES, path, serving
from tests.support.data import record, records

RECORDS, QUERY = path("SPY", "records"), path("SPY", "query")


@pytest.mark.parametrize("session_id", ["BRK.B", "^GSPC", "BTC/USD", "50%25", "a/query", "日経 225"])
@pytest.mark.shared_server
async def test_ids_are_symbols_as_people_write_them(either_api, session_id):
    await either_api.create(session_id)
    assert [each["id"] for each in (await either_api.ok("GET", "/v1/sessions"))["sessions"]] == [session_id]
    answers = [await either_api.ask(session_id, mode=mode) for mode in ("auto", "exact")]
    assert [(each["session"], each["path"]) for each in answers] == [(session_id, "fast"), (session_id, "resume")]


async def test_a_session_through_its_life(either_api):
    api = either_api
    assert await api.create() == {"version": 2, "accepted": 6, "corrected": 0, "duplicates": 0, "late": 0}
    assert await api.ok("POST", path("SPY", "rollback"), {"records": 2}) == {"version": 3}
    info = await api.ok("PUT", path("SPY"), {"window": 3})
    assert (info["version"], info["records"], info["as_of"]) == (4, 4, "2023-11-14T22:16:20Z")
    assert (await api.ok("PUT", path("SPY"), {"window": 3}))["version"] == 4
    await api.ready()
    assert await api.ok("DELETE", path("SPY")) == {"version": 5}
    for method, route, body in (
        ("GET", path("SPY"), None),
        ("POST", QUERY, {"max_lag": 9}),
        ("DELETE", path("SPY"), None),
    ):
        assert (await api.error(method, route, body))[:2] == (404, "not_found")
    info = await api.ok("PUT", path("SPY"))
    assert (info["version"], info["records"], info["profile"]["window"]) == (6, 0, 32)


BAD_REQUESTS = [
    ("POST", RECORDS, {"records": [record(9), {"time": 1}]}, 422, "records.1.close"),
    ("POST", RECORDS, {"records": [record(9), record(10, time="soon")]}, 422, "records.1.time"),
    ("POST", RECORDS, "records", 422, "body"),
    ("POST", RECORDS, {}, 422, "records"),
    ("PUT", path("SPY"), {"windw": 8}, 422, "windw"),
    ("PUT", path("SPY"), {"window": 4000}, 422, "--pool-mb"),
    ("PUT", path("NEW"), {"window": 400}, 422, "window"),
    ("PUT", "/v1/sessions/%0A", {}, 422, "id"),
    ("PUT", "/v1/sessions/%FF", {}, 422, "id"),
    ("POST", path("SPY", "rollback"), {"records": 0}, 422, "records"),
    ("POST", path("SPY", "rollback"), {"records": 7}, 409, "at most 6"),
    ("POST", QUERY, {"mode": "quick"}, 422, "mode"),
    ("POST", QUERY, {"questoin": "Why?"}, 422, "questoin"),
    ("POST", QUERY, {"choices": ["a", "a"]}, 422, "choices"),
    ("POST", QUERY, {"question": "Why? " * 400}, 422, "question"),
    ("PUT", path("SPY", "standing", "a"), {"choices": ["a", "b"]}, 422, "question"),
    ("PUT", path("SPY", "standing", "a"), {"question": "Why?", "max_tokens": 4000}, 422, "max_tokens"),
    ("DELETE", path("SPY", "standing", "a"), None, 404, "'a'"),
    ("POST", path("TYPO", "records"), {"records": [record(9)]}, 404, "TYPO"),
    ("PUT", "/v1/subscriptions/s", {"topics": ["a b"]}, 422, "topics.0"),
    ("PUT", "/v1/subscriptions/s", {"topics": ["a"]}, 409, "--kafka"),
    ("GET", "/v1/nothing", None, 404, "Not Found"),
    ("GET", RECORDS, None, 405, "Not Allowed"),
]


async def test_a_push_may_be_one_bare_record_or_a_list(either_api):
    await either_api.create()
    for body, count in ((record(6), 1), ([record(7), record(8)], 2)):
        assert (await either_api.ok("POST", RECORDS, body))["accepted"] == count


async def test_a_bad_request_names_the_field_and_changes_nothing(either_api):
    await either_api.create()
    for method, route, body, status, named in BAD_REQUESTS:
        got, _, message = await either_api.error(method, route, body)
        assert (got, named in message) == (status, True), (route, body, message)
    (only,) = (await either_api.ok("GET", "/v1/sessions"))["sessions"]
    assert (only["version"], only["records"], only["standing"]) == (2, 6, [])


@pytest.mark.parametrize(
    ("route", "content", "status"),
    [
        (RECORDS, b'{"records": [', 422),
        (RECORDS, b'{"records": [{"time": 1, "close": NaN}]}', 422),
        (RECORDS, b"\xff\xfe\xfd", 400),
        (RECORDS, b"[" * 100_000, 422),
        (QUERY, b'{"question": "\\ud800"}', 422),
        (QUERY, b'{"\\ud800": 1}', 422),
        (QUERY, b" " * (MAX_BODY + 1), 413),
    ],
    ids=["cut off", "NaN", "binary", "nested", "surrogate", "surrogate key", "huge"],
)
@pytest.mark.shared_server
async def test_a_malformed_body_is_refused_in_the_usual_shape(api, route, content, status):
    await api.create()
    assert (await api.error("POST", route, content=content))[0] == status


@pytest.mark.shared_server
async def test_a_bare_curl_works(api):
    await api.create()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (await api.ok("POST", QUERY, content=b'{"mode": "exact"}', headers=form))["path"] == "resume"
    assert (await api.ok("POST", QUERY))["path"] == "fast"


@pytest.mark.shared_server
async def test_a_web_page_cannot_post_a_form_that_changes_a_session(api):
    await api.create()
    page = {"Origin": "https://example.com", "Content-Type": "text/plain"}
    assert (await api.error("POST", path("SPY", "rollback"), content=b'{"records": 1}', headers=page))[0] == 403
    assert (await api.session())["records"] == 6


async def test_a_retried_mutation_counts_once(either_api):
    api = either_api
    await api.create()

    async def keyed(key, method, route, body=None):
        return await api.send(method, route, body, headers={"Idempotency-Key": key})

    rollbacks = await asyncio.gather(*(keyed("one", "POST", path("SPY", "rollback"), {"records": 1}) for _ in range(4)))
    assert [each.json() for each in rollbacks] == [{"version": 3}] * 4
    assert (await api.session())["records"] == 5
    reused = await keyed("one", "POST", path("SPY", "rollback"), {"records": 2})
    assert reused.json()["error"]["code"] == "idempotency_key_reused"
    assert [(await keyed("two", "DELETE", path("SPY"))).json() for _ in range(2)] == [{"version": 4}] * 2


async def test_so_does_a_retried_change_to_a_subscription(tmp_path, redis_url):
    async with serving(tmp_path, None, redis=redis_url) as api:

        async def keyed(key, method, *topics):
            body = {"topics": topics} if topics else None
            return await api.send(method, "/v1/subscriptions/s", body, headers={"Idempotency-Key": key})

        replies = [await keyed(key, "PUT", topic) for key, topic in (("1", "a"), ("2", "b"), ("1", "a"), ("1", "c"))]
        assert [reply.status_code for reply in replies] == [200, 200, 200, 409]
        assert [(await keyed("3", "DELETE")).json()["topics"] for _ in range(2)] == [["b"], ["b"]]
        assert (await keyed("4", "DELETE")).status_code == 404


async def test_standing_queries_are_listed_with_their_current_answers(either_api):
    api, query = either_api, {"question": "High or low?", "choices": ["high", "low"]}
    await api.create()
    assert (await api.ok("PUT", path("SPY", "standing", "a%2Fb"), query))["version"] == 3
    await api.ready()
    (listed,) = (await api.ok("GET", path("SPY", "standing")))["standing"]
    assert (listed["name"], listed["answer"]) == ("a/b", await api.ask(**query))
    assert await api.ok("GET", path("SPY", "standing", "a%2Fb")) == listed
    await api.ok("DELETE", path("SPY", "standing", "a%2Fb"))
    await api.ready()
    assert (await api.ask(**query, max_lag=5))["path"] == "resume"


async def test_health_metrics_and_the_openapi_document(api):
    await api.ok("PUT", path("SPY"), FIRES)
    before = await api.metric("headstart_answer_seconds_count", path="fast")
    await api.push("SPY", records(5))
    await api.ask()
    assert await api.metric("headstart_answer_seconds_count", path="fast") == before + 1
    assert [(await api.ok("GET", route))["status"] for route in ("/healthz", "/readyz")] == ["ok", "ready"]
    routes = (await api.ok("GET", "/openapi.json"))["paths"]
    assert {"/v1/sessions/{id}/query", "/v1/events"} <= routes.keys()
    assert not any("internal" in route for route in routes)
