"""The log's pages and filters, and the firings that an alert would have had."""

import random

import pytest

from headstart.alerts import ledger, preview
from tests.support.api import FIRES, eventually, path, serving
from tests.support.data import START, headline_records, record
from tests.support.receiver import receiving

NEWS = {"question": "Good or bad?", "choices": ["good", "bad"], "about": "headline"}


async def whole_log(api, **wanted):
    pages = [await api.ok("GET", "/v1/firings", params=wanted)]
    while pages[-1]["next"]:
        pages.append(await api.ok("GET", "/v1/firings", params=wanted | {"next": pages[-1]["next"]}))
    assert all(len(page["firings"]) == ledger.MOST_FIRINGS for page in pages[:-1])
    return [each for page in pages for each in page["firings"]]


def previewed(api, when, **more):
    return api.ok("GET", "/v1/alert-preview", params={"when": when} | more)


@pytest.mark.slow
async def test_the_log_pages_and_filters_and_an_old_firing_keeps_its_outcome(tmp_path, tiny, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_FIRINGS", 3)
    async with receiving() as receiver, serving(tmp_path, tiny, allow_webhook=(receiver.host,)) as api:
        receiver.status_of = lambda alert: 500 if alert["session"] == "B" else 204
        await api.ok("PUT", "/v1/alerts/up", {"when": "close > 200", "webhook": receiver.url, "deliver_past": True})
        await api.ok("PUT", "/v1/alerts/low", {"when": "close < 50"})
        for session_id, closes in (("B", (201, 100, 202)), ("A", (203, 100, 204)), ("C:1", (41, 100, 42, 100, 43))):
            await api.ok("PUT", path(session_id), FIRES)
            await api.push(session_id, [record(*each) for each in enumerate(closes)], wait=False)

        async def closes(**wanted):
            return [each["inputs"]["close"] for each in await whole_log(api, **wanted)]

        async def until(*states):
            async def reached():
                found = await whole_log(api, name="up")
                return tuple(each["outcomes"].get("webhook", {}).get("state") for each in found) == states

            await eventually(reached)

        assert await closes() == [43, 42, 41, 204, 203, 202, 201]
        assert await closes(name="up", past=True) == [204, 203, 202, 201]
        assert await closes(session="C:1") == [43, 42, 41]
        assert await closes(name="low", session="A") == await closes(past=False) == []
        await until("delivered", "delivered", "waiting", "waiting")
        await api.ok("DELETE", "/v1/alerts/up")
        await until("delivered", "delivered", "dropped", "dropped")
        assert (await api.error("GET", "/v1/firings?next=1"))[0] == 422


@pytest.mark.slow
async def test_a_preview_has_the_firings_that_the_alert_had(api):
    draws = random.Random(0)
    alerts = {
        "drop": {"when": "roc(close, 2) < -2"},
        "cooled": {"when": "roc(close, 2) < -2", "cooldown_s": 600},
        "news": {"when": 'close < 100 and count("news", "bad", "5m") + count("news", "good", "2m") > 0'},
        "beside": {"when": 'close > of("A", close)'},
    }
    await api.ok("PUT", "/v1/questions/news", NEWS | {"starter": "none"})
    for name, alert in alerts.items():
        await api.ok("PUT", f"/v1/alerts/{name}", alert)
    for session_id in "AB":
        await api.ok("PUT", path(session_id), FIRES)
        bars = [record(minute, draws.randint(95, 105)) for minute in range(60)]
        await api.push(session_id, [*bars, *headline_records(range(30, 3600, 400), draws)])
    for name, alert in alerts.items():
        found = await previewed(api, **alert)

        async def fired(name=name, count=found["fired"]):
            return log if len(log := await whole_log(api, name=name)) == count else None

        assert found["fired"] > 3
        log = await eventually(fired)
        said = [[(each["time"], each["session"], each["inputs"]) for each in one] for one in (found["firings"], log)]
        assert all(each in said[1] for each in said[0])
        assert [each[0] for each in said[0]] == sorted((each[0] for each in said[1]), reverse=True)[:10]
        assert (found["sessions"], found["sessions_fired"]) == (2, len({each["session"] for each in log}))


@pytest.mark.shared_server
async def test_a_preview_says_what_it_cannot_try_and_why_nothing_would_fire_now(either_api, monkeypatch):
    api = either_api
    await api.create("A")
    await api.create("B", bars=12)
    for when, fired, note in (
        ("overdue", 0, preview.BY_THE_CLOCK),
        ('answer("trend") == "up"', 0, preview.ON_THE_WINDOW),
        ("close > 108", 1, f"For B: {preview.TRUE_ALREADY}"),
        ("close < close[9]", 0, "For A: It has no data now. It needs 10 bar"),
        ("close < prev_close", 0, "calendar"),
    ):
        found = await previewed(api, when)
        assert (found["fired"], [note in each for each in found["notes"]]) == (fired, [True]), found
    assert (await previewed(api, "close > 101", sessions="B,GONE"))["sessions"] == 1
    await api.push("A", [{"time": START + each, "text": f"Report {each}"} for each in (10, 400)])
    await api.ok("PUT", path("A", "standing", "news"), NEWS)
    assert (await previewed(api, 'answer("news") == "bad"', sessions="A"))["notes"][0] == preview.UNJUDGED
    monkeypatch.setattr(preview, "MOST_SESSIONS", 1)
    assert (await previewed(api, "close < 0"))["notes"] == ["Only the first 1 symbols were tried."]
    for query, cause in (("when=clsoe>1", "did you mean 'close'"), ("when=true&cooldown_s=-1", "cooldown_s")):
        status, _, message = await api.error("GET", f"/v1/alert-preview?{query}")
        assert (status, cause in message) == (422, True)
