"""A symbol's page."""

import re

from playwright.async_api import expect

from tests.query_gateway.dashboard.browser import answer_of, button, check_accessible, fill, symbols
from tests.support.api import path
from tests.support.data import START, record

NEWS = {"question": "Good or bad?", "choices": ["good", "bad"], "about": "headline"}


async def test_the_chart_is_marked_from_history_and_forgets_bars_that_have_gone(api, visiting):
    await api.create()
    await api.ok("PUT", path("SPY", "standing", "high"), {"expression": "close > 110"})
    await api.ok("PUT", path("SPY", "standing", "news"), NEWS)
    await api.ok("PUT", "/v1/alerts/jump", {"when": "close > 115"})
    async with visiting(api.url, "/symbol/SPY") as page:
        # The trend's marks are left out, since the tiny model guesses.
        chart, timeline = page.locator("#chart"), page.locator(".timeline li").filter(has_not_text="trend")
        await expect(chart).to_have_attribute("aria-label", re.compile(r"^6 bars, from 100\.00 to 105\.00"))
        await api.push("SPY", [{"time": START + 370, "text": "Fed holds rates"}])
        await api.push("SPY", [record(7, 111)])
        await api.push("SPY", [record(8, 120)])
        marks = [
            "jump fired (past) close = 120",
            "high no → yes= computed",
            re.compile(r"Fed holds ratesnews: \w+ \? unv"),
        ]
        for _ in range(2):
            await expect(timeline).to_contain_text(marks)
            await expect(chart).to_have_attribute("aria-label", re.compile(r"to 120\.00, with [3-9] marks"))
            await expect(page.locator("#last")).to_have_text("120.00")
            await page.reload()
        await expect(page.locator(".legend")).to_contain_text("■ Headline● Change of answer▼ Alert")
        await expect(page.locator(".figures")).to_contain_text("C 120.00")
        await check_accessible(page, "symbol")

        await api.ok("POST", path("SPY", "rollback"), {"records": 1})
        # Its answer is the opposite, and yet nothing has changed.
        await api.ok("PUT", path("SPY", "standing", "high"), {"expression": "close < 110"})
        await api.push("SPY", [record(8, 112), record(9, 113)])
        await expect(chart).to_have_attribute("aria-label", re.compile(r"to 113\.00"))
        await expect(timeline).to_contain_text(marks[1:])
        await expect(timeline).to_have_count(2)

        await api.ok("DELETE", path("SPY"))
        await api.create(bars=12)
        await expect(chart).to_have_attribute("aria-label", "12 bars, from 100.00 to 111.00, with 0 marks")
        await api.ok("DELETE", path("SPY"))
        await expect(page.get_by_text("There is no such symbol")).to_be_visible()


async def test_asking_explains_mistakes_and_keeps_the_text_and_removing_asks_first(api, visiting):
    await api.create()
    async with visiting(api.url, "/symbol/SPY") as page:
        ask, dialog = page.locator("form").first, page.get_by_role("dialog")
        await fill(ask, Question="Is it high?", Choices="yes")
        await page.keyboard.press("Enter")
        await expect(ask.get_by_label("Choices")).to_have_accessible_description(re.compile("at least two choices"))
        await api.create("AAA")
        await fill(ask, Choices="yes/no")
        await page.keyboard.press("Enter")
        said = (await api.ask(question="Is it high?", choices=["yes", "no"]))["answer"]
        await expect(page.locator("#asked")).to_have_text(re.compile(rf"^{said} \w+ \? unverified$"))
        await api.push("SPY", [record(6, 90)])
        await expect(page.locator("#asked")).to_have_text(re.compile(rf"^{said} \w+ \? unverified · last known$"))
        await expect(page.get_by_text("Ask again for a current answer")).to_be_visible()
        await expect(page.get_by_role("heading", level=1)).to_have_text("SPY")
        await expect(ask.get_by_label("Question", exact=True)).to_have_value("Is it high?")

        await api.ok("PUT", path("SPY", "standing", "high"), {"expression": "sma(close, 2)"})
        await expect(answer_of(page, "high")).to_have_text(re.compile(r"^97\.50 \w+ = computed$"))
        for choice in ("Cancel", "Remove"):
            assert (await api.session())["standing"] == ["high"]
            await button(page, "Remove high").click()
            await button(dialog, choice).click()
        await expect(page.locator("#answers li")).to_have_count(1)


async def test_a_symbol_that_is_first_opened_during_an_outage_gets_its_chart(api, visiting):
    await api.create()
    async with visiting(api.url) as page:
        await expect(symbols(page)).to_have_text(["SPY"])
        await page.route("**", lambda request: request.abort())
        await symbols(page).click()
        await expect(page.locator("#trouble")).to_contain_text("cannot be reached")
        await page.unroute_all()
        await expect(page.locator("#chart")).to_have_attribute("aria-label", re.compile("^6 bars"))
