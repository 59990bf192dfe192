"""Expressions that read more than a session's own bars, as queries and as screens."""

import pytest

from tests.query_gateway.routes.test_expressions import NEWS, headline, put, screen
from tests.sessions.expressions.test_language import CLOSE
from tests.sessions.state.test_days import FIGURES, expected, invented
from tests.support.api import FIRES, path
from tests.support.data import record

pytestmark = pytest.mark.shared_server


async def test_a_query_and_a_screen_agree_on_the_day_and_on_another_symbol(either_api):
    api, frame = either_api, invented("2024-03-04", "2024-03-12 12:00", 5)
    records = [row | {"time": row["time"].isoformat()} for row in frame.to_dict("records")]
    for session, calendar in (("SPY@5m", "XNYS"), ("QQQ@5m", None)):
        await api.ok("PUT", path(session), FIRES | {"calendar": calendar})
        await api.push(session, records, wait=False)
    right = expected(frame, 5)
    figures = {**dict(zip(FIGURES, right[-1], strict=True)), "vwap[1]": right[-2, 5], "vwap[2]": right[-3, 5]}
    del figures["rvol(20)"]
    for text, value in figures.items():
        assert (await api.ask("SPY@5m", expression=text))["value"] == pytest.approx(value, 1e-12)
        matches, undecided = await screen(api, f"{text} == {value:.17g}")
        assert (matches, "calendar" in undecided["QQQ@5m"]) == (["SPY@5m"], True), text
        assert await screen(api, f'of("SPY", {text}) == {value:.17g}') == (["QQQ@5m", "SPY@5m"], {})
    assert (await api.ask("SPY@5m", question="What's the VWAP?"))["value"] == pytest.approx(right[-1, 5])
    assert (await api.ask("SPY@5m", question="What's the market cap?"))["basis"] == "no_data"
    assert "no session 'SPX'" in (await api.error("GET", "/v1/screen", params={"where": 'of("SPX", close) > 0'}))[2]
    assert (await api.error("PUT", path("X"), {"calendar": "Mars"}))[0] == 422


async def test_a_count_has_earlier_stories_judged_and_a_screen_reads_no_stale_answer(api):
    await api.create()
    await api.push("SPY", [headline(f"prices rising {minute}", minute) for minute in range(6, 9)])
    await put(api, "news", **NEWS)
    total = 'count("news", "good", "1h") + count("news", "bad", "1h")'
    assert [(await api.ask(expression=total))[field] for field in ("value", "basis")] == [3, "unverified"]
    await api.ready()
    assert await screen(api, f'{total} == 3 and answer("news") in ("good", "bad")') == (["SPY"], {})
    await api.push("SPY", [record(2000), record(2001)])
    assert await screen(api, 'answer("news") not in ("good", "bad") and headlines("2d") == 3') == (["SPY"], {})
    assert await screen(api, 'answer("news") in ("good", "bad")') == ([], {})


async def test_a_screen_reads_back_past_a_halt(api):
    await api.ok("PUT", path("SPY"), FIRES)
    await api.push("SPY", [record(minute, CLOSE[min(minute, 99)]) for minute in range(200)], wait=False)
    value = (await api.ask(expression="rsi(close, 2)[100]"))["value"]
    assert await screen(api, f"abs(rsi(close, 2) - {value}) < 0.001") == (["SPY"], {})


async def test_a_standing_query_called_trend_does_not_hide_the_trend(api):
    await api.create()
    await put(api, "trend", expression="close > 0")
    await api.ready()
    text = f'answer("trend") == "{(await api.ask())["answer"]}"'
    assert (await api.ask(expression=text))["value"] is True
    for where in (text, 'answer("trend") == "yes"', 'value("trend")'):
        assert await screen(api, where) == (["SPY"], {})
