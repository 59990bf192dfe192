import numpy as np
import pytest
import redis
import talib

from headstart.client import AsyncClient
from tests.support.api import CONFIG, FIRES, NEVER_FIRES, calling, eventually, path, serving
from tests.support.data import START, random_walk, record, records
from tests.support.lessons import save_lesson

NEWS = {"question": "Is this good or bad news?", "choices": ["good", "bad"], "about": "headline"}
MOOD = {"question": "Calm or wild?", "choices": ["calm", "wild"]}


async def put(api, name, session="SPY", **query):
    return await api.ok("PUT", path(session, "standing", name), query)


async def current(api, name, session="SPY"):
    return (await api.ok("GET", path(session, "standing", name)))["answer"]


async def screen(api, where, **parameters):
    found = await api.ok("GET", "/v1/screen", params={"where": where, **parameters})
    return [each["session"] for each in found["matches"]], {
        each["session"]: each["reason"] for each in found["undecided"]
    }


def headline(text, minute=6):
    return {"time": START + 60 * minute, "text": text}


async def test_a_standing_expression_is_ready_with_the_commit_while_the_model_is_stalled(either_api, stall):
    api = either_api
    await api.create()
    assert (await put(api, "level", expression="sma(close, 2)"))["basis"] == "computed"
    await put(api, "above", expression='close > value("level")')
    await put(api, "last", question="What's the last price?")
    with stall():
        async with api.listen("sessions=SPY") as next_event:
            for minute, close, level in [(6, 110, 107.5), (7, 90, 100)]:
                version = (await api.push("SPY", [record(minute, close)], wait=False))["version"]
                answer = await api.ask(expression="sma(close, 2)", mode="ready")
                assert (answer["value"], answer["answer"], answer["version"]) == (level, f"{level:g}", version)
                assert (answer["basis"], answer["path"], answer["gap"]) == ("computed", "standing", 0)
                assert (await current(api, "above"))["value"] is (close > level)
                assert (await current(api, "last"))["value"] == close
                while ((event := await next_event())["name"], event["version"]) != ("above", version):
                    pass
                assert event["answer"] == ("yes" if close > level else "no")


@pytest.mark.parametrize("store", ["embedded", "redis"])
async def test_history_outlasts_the_window_and_a_restart_and_costs_no_tokens(tmp_path, tiny, redis_url, store, stall):
    settings = {"redis": redis_url} if store == "redis" else {}
    bars = [each.model_dump(mode="json") for each in random_walk(400)]
    closes = np.array([each["close"] for each in bars])
    async with serving(tmp_path, tiny, **settings) as api:
        await api.ok("PUT", path("SPY"), FIRES)
        await put(api, "slow", expression="sma(close, 200)")
        await put(api, "rsi", expression="rsi(close, 14)")
        await api.push("SPY", bars[:199])
        early = await current(api, "slow")
        assert (early["answer"], early["basis"], "value" in early) == ("", "no_data", False)
        assert "needs 200 bar(s), and the session holds 199" in early["reason"]
        assert (await current(api, "rsi"))["span"]["bars"] == 199
        await api.push("SPY", bars[199:])
        assert "span" not in await current(api, "rsi")
        assert (await api.ask(expression="ema(close, 200)"))["span"]["bars"] == 400
        before = [await current(api, name) for name in ("slow", "rsi")]
        assert [each["value"] for each in before] == [talib.SMA(closes[-200:], 200)[-1], talib.RSI(closes[-211:])[-1]]
        assert len((await api.ok("GET", path("SPY", "window")))["bars"]) <= 5
        assert await screen(api, f"sma(close, 200) == {before[0]['value']!r}") == (["SPY"], {})
    async with serving(tmp_path, tiny, **settings) as api:
        with stall():
            assert await eventually(lambda: current(api, "slow")) == before[0]
            assert await current(api, "rsi") == before[1]
            assert await screen(api, 'value("slow") == sma(close, 200)') == (["SPY"], {})


async def test_an_expression_waits_for_the_models_answers_of_its_own_version(api, stall):
    await api.create(profile=NEVER_FIRES)
    await put(api, "mood", **MOOD)
    text = '(answer("mood") == "calm") + 2 * (answer("trend") == "up") + close * 10'
    added = await put(api, "both", expression=text)
    assert (added["basis"], added["expression"]) == ("unverified", text)
    await eventually(lambda: current(api, "both"))
    with stall():
        version = (await api.push("SPY", [record(6, 50)], wait=False))["version"]
        assert await current(api, "both") is None
        assert (await api.error("POST", path("SPY", "query"), {"expression": text, "mode": "ready"}))[1] == "not_ready"
        assert "not been answered for this version" in (await screen(api, 'value("both") > 0'))[1]["SPY"]
    asked = await api.ask(expression=text + " + 0")
    answer = await eventually(lambda: current(api, "both"))
    mood, trend = await current(api, "mood"), await api.ask()
    assert answer["value"] == asked["value"] == (mood["answer"] == "calm") + 2 * (trend["answer"] == "up") + 500
    assert (answer["version"], answer["basis"]) == (version, "unverified")
    assert answer["reason"].startswith("It reads 'mood', which is unverified. Nobody has taught")
    assert await screen(api, f'answer("trend") == "{trend["answer"]}"') == (["SPY"], {})
    misspelt = await api.error("GET", "/v1/screen", params={"where": 'answer("mood") == "wlid"'})
    assert (misspelt[0], "did you mean 'wild'?" in misspelt[2]) == (422, True)


@pytest.mark.usefixtures("familiar_feed")
async def test_a_judged_headline_is_carried_into_each_commit_with_its_basis(tmp_path, tiny, tiny_model, stall):
    save_lesson(tiny_model, tmp_path, NEWS)
    async with serving(tmp_path, tiny) as api:
        await api.create()
        await put(api, "news", **NEWS)
        added = await put(api, "falling", expression='close < close[1] and certified("news")')
        assert added["basis"] == "certified"
        assert (await current(api, "falling"))["value"] is False
        await api.push("SPY", [headline("Profits fall")])
        assert (await eventually(lambda: current(api, "falling")))["value"] is False
        with stall():
            version = (await api.push("SPY", [record(6, 50)], wait=False))["version"]
            answer = await current(api, "falling")
            assert (answer["value"], answer["basis"], answer["version"]) == (True, "certified", version)
            assert await screen(api, 'close < 60 and certified("news")') == (["SPY"], {})
            await api.push("SPY", [headline("Profits rise", 7)], wait=False)
            assert await current(api, "falling") is None
            version = (await api.push("SPY", [record(7, 40)], wait=False))["version"]
        assert (await eventually(lambda: current(api, "falling")))["version"] == version


@pytest.mark.shared_server
async def test_mistakes_are_refused_at_their_place_and_change_nothing(api):
    await api.create()
    await put(api, "mood", **MOOD)
    await put(api, "a", expression="close")
    version = (await put(api, "b", expression='value("a") + 1'))["version"]
    for query, problem in [
        ({"expression": "close > smaa(close, 2)"}, "character 9"),
        ({"expression": '1 + value("b")'}, "character 5 ('value(\"b\")'): this makes a cycle: 'a' reads 'b' reads 'a'"),
        ({"expression": 'certified("modo")'}, "did you mean 'mood'?"),
        ({"expression": 'answer("mood") == "Calm"'}, "never answers 'Calm': did you mean 'calm'?"),
        ({"expression": 'answer("trend") == "Down"'}, "did you mean 'down'?"),
        ({"expression": 'value("mood") > 1'}, "has no value"),
        ({"expression": 'value("b", "QQQ")'}, "only a screen"),
        ({"expression": "close", "choices": ["a", "b"]}, "cannot go with"),
        ({"expression": "1" * 1001}, "1000 characters"),
    ]:
        calls = [("PUT", path("SPY", "standing", "a")), ("POST", path("SPY", "query"))]
        for method, route in calls[: 1 if "cycle" in problem else 2]:
            status, _, message = await api.error(method, route, query)
            assert (status, problem in message) == (422, True), message
    assert (await api.error("POST", path("SPY", "query"), {"expression": "close", "explain": True}))[0] == 422
    assert (await api.session())["version"] == version
    await api.ok("DELETE", path("SPY", "standing", "a"))
    assert "no standing query of that name" in (await current(api, "b"))["reason"]


@pytest.mark.shared_server
async def test_a_listed_expression_can_be_sent_back_as_it_is(api):
    await api.create()
    await put(api, "a", expression="close")
    (listed,) = (await api.ok("GET", path("SPY", "standing")))["standing"]
    assert (listed["question"], listed["expression"]) == (None, "close")
    sent_back = {name: listed[name] for name in ("question", "choices", "max_tokens", "about", "expression")}
    assert (await put(api, "a", **sent_back))["version"] == listed["version"], "it is the same query"


async def test_a_factual_question_is_computed_and_names_its_span(api, stall):
    await api.create(profile=FIRES | {"gate": {"threshold": 0, "any_question": True}})
    with stall():
        answer = await api.ask(question="Lowest close?")
        assert (answer["answer"], answer["value"], answer["basis"]) == ("102", 102, "computed")
        assert answer["span"] == {"bars": 4, "first": "2023-11-14T22:15:20Z", "last": "2023-11-14T22:18:20Z"}
        assert "has no high" in (await api.ask(question="What was the high in the window?"))["reason"]
        assert (await api.ask(question="Lowest close in the last 50 bars?"))["basis"] == "no_data"
    assert (await api.ask(question="Lowest close?", explain=True, max_tokens=1))["basis"] == "unverified"


@pytest.mark.parametrize("store", ["embedded", "redis_url", "cluster_url"])
async def test_a_screen_lists_matches_and_undecided_sessions(tmp_path, tiny, store, request):
    settings = {} if store == "embedded" else {"redis": request.getfixturevalue(store)}
    async with serving(tmp_path, tiny, **settings) as api, AsyncClient(api.url) as client:
        for session, closes in {
            "SPY": (100, 101),
            "UP": (50, 60),
            "a/{b}": (50, 40),
            "NEW": (7,),
            "GONE": (1, 9),
        }.items():
            await client.put_session(session, FIRES)
            await client.put_standing(session, "move", expression="roc(close, 1)")
            await client.push(session, [record(minute, close) for minute, close in enumerate(closes)])
        await client.put_session("EMPTY")
        await client.delete_session("GONE")
        matches, undecided = await screen(api, "close > close[1]")
        assert (matches, list(undecided)) == (["SPY", "UP"], ["EMPTY", "NEW"])
        found = await client.screen('value("move") < value("move", "SPY")')
        assert [(each.session, each.version, each.basis) for each in found.matches] == [("a/{b}", 3, "computed")]
        assert (found.matches[0].as_of.timestamp(), found.screened) == (START + 60, 5)
        assert ["no standing query" in each.reason for each in found.undecided] == [True, False]
        assert [each.session for each in (await client.screen("close > 0", "UP", "a/{b}")).matches] == ["UP", "a/{b}"]
        for where, problem in [
            ("close", "a condition is needed"),
            ('value("mvoe") > 0', "did you mean 'move'?"),
            ('value("move", "GONE") > 0', "no session 'GONE'"),
            ('value("x", "SPY") > 0', "no standing query is called 'x'"),
        ]:
            status, _, message = await api.error("GET", "/v1/screen", params={"where": where})
            assert (status, problem in message) == (422, True), message
        assert (await api.error("GET", "/v1/screen", params={"where": "true", "sessions": "GONE"}))[0] == 404


async def test_a_screen_needs_no_worker_and_keeps_to_its_tenant(tmp_path, tiny, redis_url):
    async with serving(tmp_path, tiny, redis=redis_url, config=CONFIG) as api:
        for key, sessions in {"writer": ["SPY", "OLD", "BAD"], "acme": ["THEIRS"]}.items():
            async with calling(api.url, key) as writer:
                for session in sessions:
                    await writer.ok("PUT", path(session), FIRES)
                    await writer.push(session, records(3), wait=False)
    with redis.Redis.from_url(redis_url) as raw:
        raw.hdel("headstart:v1:{OLD}:state", "standing")
        raw.hset("headstart:v1:{BAD}:state", mapping={"b:0": "x", "checkpoint": "{"})
    async with (
        serving(tmp_path, None, redis=redis_url, config=CONFIG) as api,
        calling(api.url, "reader") as reader,
        calling(api.url, "acme") as acme,
    ):
        matches, undecided = await screen(reader, "close == 102")
        assert (matches, list(undecided)) == (["OLD", "SPY"], ["BAD"])
        assert "damaged" in undecided["BAD"]
        assert await screen(acme, "close == 102") == (["THEIRS"], {})
