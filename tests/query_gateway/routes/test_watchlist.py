"""The routes that the dashboard reads."""

import pytest

from headstart.alerts import firings, ledger
from headstart.query_gateway import watchlist
from tests.support.api import CONFIG, NEVER_FIRES, calling, eventually, path, serving
from tests.support.data import START, record, records
from tests.support.lessons import save_lesson

NEWS = {"question": "Good or bad?", "choices": ["good", "bad"], "about": "headline"}


async def rows_once(api, condition):
    async def check():
        page = await api.ok("GET", "/v1/watchlist")
        return page if all(map(condition, page["rows"])) else None

    return await eventually(check)


async def test_a_cursor_gives_what_has_changed_and_everything_after_a_removal(either_api, stall):
    api = either_api
    for session_id in ("QQQ", "SPY"):
        await api.create(session_id, NEVER_FIRES)
    page = await rows_once(api, lambda row: row["trend"].get("answer", {}).get("current"))
    spy = page["rows"][1]
    assert (page["complete"], spy["id"], spy["closes"]) == (True, "SPY", [102, 103, 104, 105])
    assert (spy["change"], spy["window_change"]) == pytest.approx((100 / 104, 300 / 102))

    async def settled():
        cursor = (await api.ok("GET", "/v1/watchlist"))["cursor"]
        return not (await api.ok("GET", f"/v1/watchlist?after={cursor}"))["rows"] and cursor

    cursor = await eventually(settled)
    with stall():
        await api.push("SPY", [record(6)], wait=False)
        changed = await api.ok("GET", f"/v1/watchlist?after={cursor}")
    assert not changed["complete"]
    assert changed["rows"][-1]["trend"]["answer"] == spy["trend"]["answer"] | {"current": False}

    assert (await api.ok("GET", f"/v1/watchlist?after={'0' * 16}.1"))["complete"]
    assert (await api.error("GET", "/v1/watchlist?after=1"))[0] == 422
    await api.ok("DELETE", path("QQQ"))
    for cursor in (changed["cursor"], page["cursor"]):
        after = await api.ok("GET", f"/v1/watchlist?after={cursor}")
        assert (after["complete"], [row["id"] for row in after["rows"]]) == (True, ["SPY"])


@pytest.mark.shared_server
async def test_the_days_change_is_from_the_previous_close_and_absent_where_that_is_unknown(either_api):
    for session_id, minutes in (("daily", (0, 1440, 2880)), ("minutes", (0, 1, 2))):
        await either_api.ok("PUT", path(session_id), NEVER_FIRES)
        await either_api.push(session_id, [record(*each) for each in zip(minutes, (90, 100, 102), strict=True)])
    rows = (await either_api.ok("GET", "/v1/watchlist"))["rows"]
    assert [row.get("day_change") for row in rows] == [2, None]


async def test_a_headlines_answer_is_overtaken_by_a_headline_and_not_by_a_bar(api, stall):
    await api.create()
    await api.ok("PUT", path("SPY", "standing", "news"), NEWS)
    await api.push("SPY", [{"time": START + 370, "text": "first"}])
    await rows_once(api, lambda row: row["standing"]["news"].get("answer", {}).get("headline"))
    with stall():
        for sent, current in ((record(7), True), ({"time": START + 490, "text": "second"}, False)):
            await api.push("SPY", [sent], wait=False)
            answer = (await api.ok("GET", "/v1/watchlist"))["rows"][0]["standing"]["news"]["answer"]
            assert (answer["headline"]["text"], answer["current"]) == ("first", current)


async def test_bars_reach_behind_the_window_and_a_long_window_is_thinned(api, monkeypatch):
    monkeypatch.setattr(watchlist, "MOST_CLOSES", 3)
    await api.ok("PUT", path("SPY"), {"window": 9})
    await api.ok("PUT", path("SPY", "standing", "long"), {"expression": "sma(close, 600)"})
    await api.push("SPY", [*records(600), record(600, volume=7)], wait=False)
    bars = (await api.ok("GET", path("SPY", "bars")))["bars"]
    assert [bar["close"] for bar in bars] == list(range(201, 701))
    assert (bars[0]["volume"], bars[-1]["volume"], bars[-1]["time"]) == (None, 7, "2023-11-15T08:13:20Z")
    (row,) = (await api.ok("GET", "/v1/watchlist"))["rows"]
    assert (row["bars"], row["closes"]) == (9, [692, 696, 700])
    assert (await api.error("GET", path("QQQ", "bars")))[0] == 404


async def test_the_newest_firings_of_all_sessions_come_newest_first(either_api, monkeypatch):
    api = either_api
    monkeypatch.setattr(ledger, "MOST_FIRINGS", 5)
    monkeypatch.setattr(firings, "ROWS_A_READ", 2)
    await api.ok("PUT", "/v1/alerts/up", {"when": "close > 200"})
    for session_id, minutes in (("B", range(6, 20)), ("A", range(6, 12)), ("C", range(6, 8))):
        await api.create(session_id)
        await api.push(session_id, [record(minute, 190 + minute % 2 * (10 + minute)) for minute in minutes])
    found = (await api.ok("GET", "/v1/firings"))["firings"]
    expected = [("C", 207), ("A", 211), ("A", 209), ("A", 207), ("B", 219)]
    assert [(each["session"], each["inputs"]["close"]) for each in found] == expected


async def test_a_paused_alert_is_silent_and_starts_afresh_when_it_is_resumed(api):
    await api.create()
    closes = iter(enumerate((201, 100, 202, 203, 100, 204), 6))
    for paused, bars in ((False, 2), (True, 1), (False, 3)):
        shown = await api.ok("PUT", "/v1/alerts/up", {"when": "close > 200", "paused": paused})
        assert shown["paused"] == paused
        for _ in range(bars):
            await api.push("SPY", [record(*next(closes))])
    assert [each["inputs"]["close"] for each in (await api.ok("GET", "/v1/firings"))["firings"]] == [204, 201]
    await api.ok("PUT", "/v1/alerts/up", {"when": 'answer("gone") == "yes"', "paused": True})


async def test_a_key_learns_its_scopes_and_a_tenant_sees_only_its_own(tmp_path, tiny, tiny_model):
    lesson, folder = save_lesson(tiny_model, tmp_path, NEWS)
    mistake = '"mistakes":[{"example":"private","label":"bad","answer":"good","gap":1}]'
    # Every tenant has a lesson of format 2.
    shared = lesson.model_copy(update={"format": 2})
    (folder / "lesson.json").write_text(shared.model_dump_json().replace('"mistakes":[]', mistake))
    async with (
        serving(tmp_path, tiny, config=CONFIG) as api,
        calling(api.url, "reader") as reader,
        calling(api.url, "acme") as acme,
    ):
        assert await reader.ok("GET", "/v1/key") == {"tenant": "default", "scopes": ["read"]}
        assert await acme.ok("GET", "/v1/key") == {"tenant": "acme", "scopes": ["read", "write", "admin"]}
        await acme.ok("PUT", "/v1/alerts/up", {"when": "close > 0"})
        await acme.create()
        await acme.ok("PUT", path("SPY", "standing", "news"), NEWS)
        version = (await acme.push("SPY", [{"time": START + 370, "text": "first"}]))["version"]
        await acme.ok("POST", path("SPY", "feedback"), {"name": "news", "version": version, "label": "bad"})
        for caller, own, mistakes in ((acme, 1, 0), (reader, 0, 1)):
            assert len((await caller.ok("GET", "/v1/watchlist"))["rows"]) == own
            assert len((await caller.ok("GET", "/v1/firings"))["firings"]) == own
            (shown,) = (await caller.ok("GET", "/v1/lessons"))["lessons"]
            assert (shown["feedback"], shown["audit"]["audits"], len(shown["report"]["mistakes"])) == (
                own,
                0,
                mistakes,
            )
