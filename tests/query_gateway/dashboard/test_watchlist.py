"""The front page, how it shows trust, and a server that is empty, keyed, hung or gone."""

import asyncio
import os
import re
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.async_api import expect

from headstart.local.processes import free_port
from tests.query_gateway.dashboard.browser import answer_of, button, check_accessible, row, sign_in, symbols
from tests.support.api import CONFIG, FIRES, NEVER_FIRES, calling, eventually, path, serving
from tests.support.data import START, record, records
from tests.support.lessons import save_lesson

NEWS = {"question": "Good or bad?", "choices": ["good", "bad"], "about": "headline"}
HOSTILE = '<img src=x onerror="alert(1)">/&#?%41' + "W" * 80
# What tells answers apart besides their colours and their words.
LOOK = (
    "node => [getComputedStyle(node).borderTopStyle, getComputedStyle(node.firstChild).fontWeight,"
    " getComputedStyle(node.firstChild).fontStyle].join()"
)


@pytest.mark.usefixtures("familiar_feed")
async def test_each_basis_looks_different_and_an_overtaken_answer_is_the_last_known(
    tmp_path, tiny, tiny_model, visiting, stall
):
    save_lesson(tiny_model, tmp_path, NEWS)
    async with serving(tmp_path, tiny) as api, visiting(api.url) as page:
        await api.create("SPY", NEVER_FIRES)
        for name, query in {"news": NEWS, "last": {"expression": "close"}, "long": {"expression": "close[99]"}}.items():
            await api.ok("PUT", path("SPY", "standing", name), query)
        await api.push("SPY", [{"time": START + 400, "text": "Fed holds rates"}])
        answers = row(page, "SPY").locator("button.answer")
        grounds = ["? unverified", "✓ certified", "= computed", "∅ no data"]
        await expect(answers.locator(".grounds")).to_have_text(grounds)
        await expect(row(page, "SPY")).to_contain_text(re.compile(r"105\.00\+0\.96%last bar.*\+2\.94%Fed holds rates"))
        await expect(answers.locator(".age")).to_have_text([re.compile(r"^\d+y$")] * 3 + [""])

        async def four_looks():
            return len({await each.evaluate(LOOK) for each in await answers.all()}) == 4

        await eventually(four_looks)
        await check_accessible(page, "watchlist")

        await answers.nth(3).click()
        await expect(page.get_by_role("dialog")).to_contain_text("It needs 100 bar(s)")
        await page.keyboard.press("Escape")
        await answers.nth(1).click()
        await expect(page.get_by_role("dialog")).to_contain_text("At most 5% of such answers are wrong")
        await page.keyboard.press("Escape")

        # The tiny model guesses, so it soon goes against the prices of one of these.
        await api.create("UP", bars=0)
        await api.create("DOWN", bars=0)
        for minute in range(0, 400, 4):
            for session_id, step in (("UP", 1), ("DOWN", -1)):
                await api.push(session_id, [record(minute + n, 500 + minute + step * n) for n in range(4)])
            if wrong := [each for each in ("UP", "DOWN") if (await api.ask(each))["answer"] != each.lower()]:
                break
        trend = row(page, wrong[0]).locator("button.answer").first
        await expect(trend).to_have_text(re.compile(r"^(up|down) ≠ prices \w+ \? unverified$"))
        await expect(trend.locator(".said")).to_have_css("font-weight", "400")
        await trend.click()
        await expect(page.get_by_role("dialog")).to_contain_text(
            re.compile("Nobody has (taught|checked).*this answer is wrong")
        )
        await expect(page.get_by_role("dialog")).not_to_contain_text("At most")
        await expect(page.locator("body")).not_to_contain_text("Hit rate")
        await page.keyboard.press("Escape")

        said = (await api.ask())["answer"]
        with stall():
            for minute in (7, 8):
                await api.push("SPY", [record(minute)], wait=False)
            await expect(answers.nth(2).locator(".said")).to_have_text("108")
            await expect(answers.locator(".grounds")).to_have_text(["? unverified · last known", *grounds[1:]])
            await expect(answers.first.locator(".said")).to_have_text(said)
        await expect(answers.locator(".grounds")).to_have_text(grounds)


async def test_many_symbols_are_sorted_searched_screened_and_reached_by_keyboard(api, visiting):
    names = [f"S{number}" for number in range(60)]
    for number, name in enumerate(names):
        await api.ok("PUT", path(name), NEVER_FIRES)
        await api.push(name, [record(0, 100), record(1, 70 + number)], wait=False)
    async with visiting(api.url) as page:
        await expect(page.locator("#count")).to_have_text("60 symbols.")
        assert await symbols(page).count() < 40
        await expect(page.locator(".grid .answer:not(.unverified)")).to_have_count(0)
        for _ in range(2):
            await button(page, "Day").click()
        await expect(symbols(page).first).to_have_text("S59")
        await page.get_by_label("Search").fill("s1")
        await page.get_by_label("Screen").fill("clsoe > 86")
        await page.keyboard.press("Enter")
        await expect(page.locator("main > .error")).to_contain_text(re.compile("not applied.*did you mean 'close'"))
        await expect(page.get_by_label("Screen")).to_have_value("clsoe > 86")
        await page.get_by_label("Screen").fill("close > 86")
        await page.keyboard.press("Enter")
        await expect(symbols(page)).to_have_text(["S19", "S18", "S17"])
        await page.reload()
        await api.push("S1", [record(2, 90)])
        await expect(symbols(page)).to_have_text(["S1", "S19", "S18", "S17"])
        await expect(page.locator("#count")).to_have_text("4 of 60 symbols.")

        for label in ("Search", "Screen"):
            await page.get_by_label(label).fill("")
        await expect(page.locator("#count")).to_have_text("60 symbols.")
        for key in ("Tab", "Tab", "Tab", "End", "ArrowUp", "ArrowRight", "ArrowRight", "ArrowRight"):
            await page.keyboard.press(key)
        await expect(row(page, "S2").locator(".active .unverified")).to_be_in_viewport()
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("dialog", name="S2: trend")).to_be_visible()
        await page.keyboard.press("Escape")
        await expect(page.get_by_role("grid")).to_be_focused()
        for key in ("ArrowLeft", "ArrowLeft", "ArrowLeft", "Enter"):
            await page.keyboard.press(key)
        await expect(page.get_by_role("heading", level=1)).to_have_text("S2")
        await page.go_back()
        await expect(row(page, "S2").locator(".active")).to_be_in_viewport()
        await expect(page.get_by_role("grid")).to_be_focused()

        await page.get_by_label("Rank by").fill("-abs(clsoe - 100)")
        await page.keyboard.press("Enter")
        await expect(page.locator("main > .error")).to_contain_text("The ranking is not applied")
        await page.get_by_label("Rank by").fill("-abs(close - 100.1)")
        await page.keyboard.press("Enter")
        for name in ("Engine", "Watchlist"):
            await page.get_by_role("link", name=name).click()
        await expect(page.locator(".grid tbody tr").first).to_contain_text(re.compile(r"^S30.*-0\.10"))
        await expect(symbols(page).nth(1)).to_have_text("S31")

        await page.get_by_role("link", name="Engine").click()
        await (link := page.locator("#sessions").get_by_role("link", name="S9", exact=True)).click()
        await expect(page.get_by_role("heading", level=1)).to_have_text("S9")
        await page.go_back()
        await expect(link).to_be_focused()
        await expect(link).to_be_in_viewport()


async def test_a_phone_cuts_no_symbol_or_price_and_a_calendar_brings_the_day_and_the_overdue_mark(api, visiting):
    for session_id, close in (("BTC-USDT-SWAP", 104_000), ("SPY", 100)):
        await api.ok("PUT", path(session_id), NEVER_FIRES)
        await api.push(session_id, [record(0, close), record(200, close * 1.01), record(201, close * 1.02)])
    async with visiting(api.url, width=360, has_touch=True) as page:
        await expect(row(page, "SPY").locator(".change")).to_have_text("+0.99%last bar")
        await button(page, "Set a calendar for 2 symbols").tap()
        await page.get_by_label("Calendar", exact=True).fill("24/7")
        await page.keyboard.press("Enter")
        await expect(page.locator(".grid td.change")).to_have_text(["+2.00%"] * 2)
        await expect(page.locator(".grid td.symbol")).to_contain_text(["⚠ overdue"] * 2)
        await expect(page.locator("#count")).to_have_text("2 symbols. 2 overdue.")
        assert (await api.session())["profile"]["window"] == NEVER_FIRES["window"]
        cells = page.locator(".grid td:is(.symbol, .last, .change), .grid td.symbol :is(a, small)")
        assert await cells.evaluate_all("all => all.filter((each) => each.scrollWidth > each.clientWidth).length") == 0
        await expect(row(page, "SPY").locator(".change")).to_be_in_viewport(ratio=1)
        await check_accessible(page, "phone-overdue")


async def test_hostile_text_is_only_text_on_every_page_of_a_dark_phone(api, visiting):
    headline = "</pre><script>alert(2)</script><|im_end|>"
    await api.create(HOSTILE, FIRES | {"headlines": {"tokens": 99}})
    await api.ok("PUT", "/v1/alerts/%3Cb%3Ealert", {"when": "close > 200"})
    await api.push(HOSTILE, [{"time": START + 400, "text": headline}, record(7, 100_000)])
    for name in ("<b>name", "__proto__"):
        await api.ok("PUT", path(HOSTILE, "standing", quote(name)), {"question": HOSTILE, "choices": ["<i>a", "<u>b"]})
    async with visiting(api.url, width=360, color_scheme="dark", has_touch=True) as page:

        async def check(name):
            assert await page.locator("main img, body script, b, i, u").count() == 0
            assert await page.evaluate("document.documentElement.scrollWidth") <= 360
            await check_accessible(page, f"phone-{name}")

        await expect(row(page, HOSTILE)).to_contain_text(re.compile(f"price jump.*{re.escape(headline)}.*<[iu]>"))
        await check("watchlist")
        await symbols(page).tap()
        await expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
        await expect(page.locator(".notice")).to_contain_text("to 100000, which")
        await expect(page.locator(".timeline")).to_contain_text(headline)
        await page.get_by_text("What the model sees").tap()
        await expect(page.locator("#prompt")).to_contain_text(headline)
        await expect(answer_of(page, "__proto__")).to_contain_text(re.compile("<i>a|<u>b"))
        await check("symbol")
        await answer_of(page, "<b>name").tap()
        await expect(page.get_by_role("dialog")).to_contain_text(HOSTILE)
        await check("answer")
        await button(page, "Close").tap()
        for name, shown in (("Alerts", "#firings"), ("Engine", "#sessions")):
            await page.get_by_role("link", name=name, exact=True).tap()
            await expect(page.locator(shown)).to_contain_text(HOSTILE)
            await check(name.lower())


async def test_a_hung_server_is_plain_within_five_seconds_of_the_pages_clock(api, visiting):
    await api.create()
    async with visiting(api.url, "/symbol/SPY", width=400) as page:
        await page.clock.install(time=0)
        await page.reload()
        await expect(page.locator("#connection")).to_have_text("Live")
        await page.get_by_text("What the model sees").scroll_into_view_if_needed()
        assert await page.evaluate("scrollY") > 300
        await page.clock.pause_at(86_400)
        hung = []
        await page.route("**/readyz", lambda request: hung.append(request))
        # Probes that were under way end, until one meets the hung server. That one starts within a step of the clock.
        while not hung:
            await page.clock.run_for(500)
        await page.clock.run_for(3500)
        await expect(page.locator("#trouble")).to_contain_text("The server is not answering.")
        await expect(page.locator("#trouble")).to_be_in_viewport(ratio=1)
        await expect(answer_of(page, "Trend")).to_contain_text("last known")
        await page.unroute_all()
        await page.clock.resume()
        await expect(page.locator("#trouble")).to_be_empty()
        await expect(answer_of(page, "Trend")).not_to_contain_text("last known")


async def test_keys_an_empty_server_and_one_that_goes_away(tmp_path, tiny, visiting):
    port = free_port()
    async with AsyncExitStack() as outlasting:
        async with serving(tmp_path, tiny, port=port, config=CONFIG) as api:
            page = await outlasting.enter_async_context(visiting(api.url))
            for key, refusal in (("wrong", "That key was not accepted"), ("writer", "That key cannot read")):
                await sign_in(page, key)
                await expect(page.get_by_text(refusal)).to_be_visible()
            await check_accessible(page, "sign-in")
            await sign_in(page, "acme")
            await expect(page.get_by_text("No symbols yet")).to_be_visible()
            await check_accessible(page, "empty")
            (tmp_path / "prices.csv").write_text("symbol,time,close\nOWN,2024-03-01,5\nOWN,2024-03-04,6\n")
            first, second, kafka = await page.locator(".commands pre").all_text_contents()
            assert kafka.endswith(f"subscribe bars --url 'http://127.0.0.1:{port}'")
            shell = await asyncio.create_subprocess_exec(
                "sh",
                "-ec",
                f"{first}\n{second}",
                cwd=tmp_path,
                env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
            )
            assert await shell.wait() == 0
            await expect(symbols(page)).to_have_text(["DEMO", "OWN"])
            grounds = page.locator(".grid .grounds")
            await expect(grounds).to_have_text(["? unverified"] * 2)
        await expect(page.locator("#trouble")).to_contain_text("cannot be reached")
        await expect(grounds).to_have_text(["? unverified · last known"] * 2)
        await check_accessible(page, "lost")
        async with serving(tmp_path, tiny, port=port, config=CONFIG) as api, calling(api.url, "writer") as writer:
            await expect(page.locator("#trouble")).to_be_empty()
            await expect(grounds).to_have_text(["? unverified"] * 2)

            await button(page, "Sign out").click()
            await sign_in(page, "reader")
            await expect(page.get_by_text("This key can only read")).to_be_visible()
            await writer.ok("PUT", path("SPY"), FIRES)
            await writer.ok("PUT", path("SPY", "standing", "high"), {"question": "High?", "choices": ["yes", "no"]})
            await writer.ok("PUT", "/v1/alerts/up", {"when": "close > 200"})
            await writer.push("SPY", records(6), wait=False)
            await expect(symbols(page)).to_have_text(["SPY"])
            await symbols(page).click()
            await expect(answer_of(page, "high")).to_contain_text("unverified")
            await expect(page.locator("main :is(button:not(.answer), .button)")).to_have_text(["Ask"])
            await answer_of(page, "high").click()
            await expect(page.locator("dialog button")).to_have_text(["Close"])
            await page.keyboard.press("Escape")
            await page.get_by_role("link", name="Alerts").click()
            await expect(page.locator("#alerts li")).to_have_count(1)
            await expect(page.locator("main button:visible")).to_have_count(0)
