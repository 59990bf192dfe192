import csv
import io

import pytest
import redis

from headstart.alerts import history
from headstart.infra.store import journal
from tests.support.api import FIRES, NEVER_FIRES, eventually, path, serving
from tests.support.data import START, record, records
from tests.support.lessons import save_lesson

NEWS = {"question": "Is this good or bad news?", "choices": ["good", "bad"], "about": "headline"}
MOOD = {"question": "Calm or wild?", "choices": ["calm", "wild"]}


async def entries(api, **wanted):
    return (await api.ok("GET", path("SPY", "history"), params=wanted))["answers"]


async def fields(api, *names, **wanted):
    return [tuple(map(entry.get, names)) for entry in await entries(api, **wanted)]


async def start(api, profile=NEVER_FIRES, **standing):
    await api.ok("PUT", path("SPY"), profile)
    for name, query in standing.items():
        await api.ok("PUT", path("SPY", "standing", name), query)


async def test_it_keeps_answers_and_alerts_in_order_and_in_pages(api, monkeypatch):
    monkeypatch.setattr(history, "ROWS_A_READ", 2)
    await start(api, step={"expression": "close - close[1]"}, up={"expression": "close > 100"})
    await api.ok("PUT", "/v1/alerts/high", {"when": "close > 100"})
    for minute, close in enumerate([99, 101, 99.5, 102]):
        await api.push("SPY", [record(minute, close)], wait=False)
    assert await fields(api, "answer", "value", "basis", name="step", **{"from": START}) == [
        ("", None, "no_data"),
        ("2", 2, "computed"),
        ("-1.5", -1.5, "computed"),
        ("2.5", 2.5, "computed"),
    ]
    span = {"from": START + 60, "to": "2023-11-14T22:15:20Z"}
    assert await fields(api, "kind", "name", "answer", **span) == [
        ("alert", "high", "yes"),
        ("answer", "step", "2"),
        ("answer", "up", "yes"),
        ("answer", "step", "-1.5"),
        ("answer", "up", "no"),
    ]
    whole, paged, following = await entries(api), [], {}
    assert await entries(api, by="published", **{"from": whole[-1]["published"]}) == whole[-2:]
    while following.get("next", True):
        page = await api.ok("GET", path("SPY", "history"), params={"limit": 3} | following)
        paged, following = paged + page["answers"], {"next": page["next"]}
    assert paged == whole
    for wrong in ({"from": "never"}, {"from": START + 1, "to": START}, {"next": "x"}, {"limit": 10**6}, {"nme": "up"}):
        assert (await api.error("GET", path("SPY", "history"), params=wrong))[0] == 422


async def test_it_keeps_the_models_answers_and_exports_them_as_text(api, monkeypatch):
    monkeypatch.setattr(history, "DEFAULT_PAGE", 2)
    await start(api, FIRES, mood=MOOD, news=NEWS, fall={"expression": "-close"})
    text = '=HYPERLINK("x"), "quoted"'
    await api.push("SPY", [*records(6), {"time": START + 400, "text": text}, {"time": START + 401, "text": "later"}])

    async def exported():
        response = await api.send("GET", path("SPY", "history"), params={"format": "csv", "from": START})
        rows = list(csv.DictReader(io.StringIO(response.text)))
        return rows if len(rows) >= 5 else None

    rows = {(row["name"], row["headline"]): row for row in await eventually(exported)}
    assert set(rows) == {("trend", ""), ("mood", ""), ("fall", ""), ("news", f"'{text}"), ("news", "later")}
    assert rows["mood", ""]["answer"] == (await api.ask(**MOOD))["answer"]
    assert (rows["fall", ""]["answer"], rows["news", "later"]["time"]) == ("-105", "2023-11-14T22:20:01Z")


@pytest.mark.parametrize("store", [None, "redis_url", "cluster_url"])
async def test_it_is_capped_expires_and_goes_with_its_session(tmp_path, tiny, request, store, monkeypatch):
    url = store and request.getfixturevalue(store)
    async with serving(tmp_path, tiny, redis=url, history_rows=3) as api:
        await start(api, last={"expression": "close"})
        for minute in range(5):
            await api.push("SPY", [record(minute)], wait=False)
        assert await fields(api, "value") == [(102,), (103,), (104,)]
        later = journal.now_as_number() + 31 * 86_400 * 10**6
        for module in ("infra.store.journal", "worker.driver"):
            monkeypatch.setattr(f"headstart.{module}.now_as_number", lambda: later)
        await api.push("SPY", [record(5)], wait=False)
        assert await fields(api, "value") == [(105,)]
        await api.ok("DELETE", path("SPY"))
        assert (await api.error("GET", path("SPY", "history")))[0] == 404
        if store == "redis_url":
            with redis.Redis.from_url(url) as client:
                assert not client.exists("headstart:v1:{SPY}:history")
                assert not [name for name in client.hkeys("headstart:v1:{SPY}:state") if name.startswith(b"b:")]
        await start(api)
        assert await entries(api) == []


async def test_alerts_fire_with_history_off(tmp_path, tiny):
    async with serving(tmp_path, tiny, history_days=0) as api, api.listen("alerts=only") as next_event:
        await api.ok("PUT", "/v1/alerts/up", {"when": "close > 102"})
        await api.create()
        assert ((await next_event())["inputs"], await entries(api)) == ({"close": 103}, [])


async def test_events_say_what_came_before_and_why_they_were_computed(tmp_path, tiny, tiny_model):
    async def next_of(next_event, name):
        while (event := await next_event())["name"] != name:
            pass
        return event

    async with serving(tmp_path, tiny) as api:
        await start(api, last={"expression": "close"}, mood=MOOD)
        await api.push("SPY", records(6))
        async with api.listen("sessions=SPY") as next_event:
            assert (await next_of(next_event, "last"))["cause"] is None
            await api.push("SPY", [record(6)])
            event = await next_of(next_event, "last")
            assert (event["previous"], event["answer"], event["cause"]) == ("105", "106", "data")
            await api.ok("PUT", path("SPY", "standing", "last"), {"expression": "close + 1"})
            event = await next_of(next_event, "last")
            assert (event["previous"], event["answer"], event["cause"]) == ("106", "107", "definition")
            await api.ready()
            save_lesson(tiny_model, tmp_path, MOOD, NEVER_FIRES)
            while (event := await next_of(next_event, "mood"))["basis"] != "certified":
                pass
            assert event["cause"] == "lesson"
        await api.ready()
        kept = await entries(api, name="last")
    async with serving(tmp_path, tiny) as api:
        await api.ready()
        assert await entries(api, name="last") == kept
        async with api.listen("sessions=SPY") as next_event:
            await next_of(next_event, "last")
            await api.push("SPY", [record(7)])
            event = await next_of(next_event, "last")
            assert (event["previous"], event["cause"]) == ("107", "data")
