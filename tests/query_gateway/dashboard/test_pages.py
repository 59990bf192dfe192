"""A symbol's page, the alerts, the lessons and the engine."""

import re

from playwright.async_api import expect

from tests.query_gateway.dashboard.browser import answer_of, button, check_accessible, fill
from tests.support.api import path, serving
from tests.support.data import START, record
from tests.support.receiver import receiving
from tests.support.services import mocked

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
        await api.push("SPY", [record(8, 112), record(9, 113)])
        await expect(chart).to_have_attribute("aria-label", re.compile(r"to 113\.00"))
        await expect(timeline).to_contain_text(marks[1:])
        await expect(timeline).to_have_count(2)

        await api.ok("DELETE", path("SPY"))
        await api.create(bars=12)
        await expect(chart).to_have_attribute("aria-label", "12 bars, from 100.00 to 111.00, with 0 marks")
        await api.ok("DELETE", path("SPY"))
        await expect(page.get_by_text("There is no such symbol")).to_be_visible()


async def test_asking_and_adding_explain_mistakes_keep_the_text_and_ask_before_they_destroy(api, visiting):
    await api.create()
    async with visiting(api.url, "/symbol/SPY") as page:
        ask, add, dialog = page.locator("form").first, page.locator("#add"), page.get_by_role("dialog")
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

        await add.locator("summary").click()
        await add.get_by_label("Kind").select_option("expression")
        await fill(add, Name="high", Expression="smaa(close, 2)")
        await page.keyboard.press("Enter")
        await expect(add.get_by_label("Expression", exact=True)).to_have_accessible_description(
            re.compile("At character 1.*did you mean 'sma'")
        )
        await fill(add, Expression="sma(close, 2)")
        await page.keyboard.press("Enter")
        await expect(answer_of(page, "high")).to_have_text(re.compile(r"^97\.50 \w+ = computed$"))
        await expect(add).to_contain_text("Added “high”")

        await add.get_by_label("Kind").select_option("window")
        await fill(add, Name="high", Question="Is it high?", Choices="yes, no")
        for choice in ("Cancel", "Replace"):
            await button(add, "Add").click()
            await expect(dialog).to_contain_text("That name now stands for: sma(close, 2)")
            await button(dialog, choice).click()
        await expect(answer_of(page, "high")).to_contain_text("unverified")
        for choice in ("Cancel", "Remove"):
            assert (await api.session())["standing"] == ["high"]
            await button(page, "Remove high").click()
            await button(dialog, choice).click()
        await expect(page.locator("#answers li")).to_have_count(1)


async def test_an_alert_is_made_edited_paused_and_removed_and_its_log_follows_delivery(tmp_path, tiny, visiting):
    async with (
        receiving() as receiver,
        serving(tmp_path, tiny, allow_webhook=(receiver.host,)) as api,
        visiting(api.url, "/symbol/SPY") as page,
    ):
        await api.create()
        dialog, listed, log = page.get_by_role("dialog"), page.locator("#alerts li"), page.locator("#firings tr")
        await page.get_by_role("link", name="New alert").click()
        await fill(dialog, Name="up", Condition="close > 200", Webhook="desk")
        await page.keyboard.press("Enter")
        await expect(dialog.get_by_label("Webhook")).to_have_accessible_description(re.compile("It must be an http"))
        await check_accessible(page, "alert-form")
        await dialog.get_by_label("Send past firings too").check()
        await fill(dialog, Webhook=receiver.url)
        await page.keyboard.press("Enter")
        secret = await page.locator("dialog pre").text_content()
        await button(page, "Done").click()
        await expect(listed).to_contain_text("up Activeclose > 200SPY")

        receiver.status_of = lambda alert: 500
        await api.push("SPY", [record(6, 201)])
        await expect(page.locator("#fired")).to_have_text("⚑ up fired on SPY (past)")
        await expect(log).to_contain_text([re.compile("upSPYclose = 201.*= computed✕ Not delivered to its webhook")])
        await check_accessible(page, "alerts")
        receiver.status_of = lambda alert: 204
        await expect(log).to_contain_text(["✓ Delivered"])
        assert receiver.received[-1].verify(secret)["name"] == "up"

        await button(page, "Pause up").click()
        await expect(listed).to_contain_text("Paused")
        await button(page, "Edit up").click()
        await fill(dialog, Condition="close > 210")
        await page.keyboard.press("Enter")
        await expect(listed).to_contain_text("up Pausedclose > 210SPY")
        await api.push("SPY", [record(7, 211), record(8, 200)])
        await button(page, "Resume up").click()
        await expect(listed).to_contain_text("Active")
        await api.ok("PUT", "/v1/alerts/other", {"when": "close < 0"})
        await api.push("SPY", [record(9, 212)])
        await expect(log).to_contain_text(["close = 212", "close = 201"])
        await expect(log).to_have_count(2)

        await button(page, "New alert").click()
        await fill(dialog, Name="up", Condition="close > 1")
        await page.keyboard.press("Enter")
        await button(page.get_by_role("dialog", name="Replace “up”?"), "Cancel").click()
        await expect(dialog).to_have_count(1)
        await expect(dialog.get_by_label("Condition")).to_have_value("close > 1")
        await button(dialog, "Cancel").click()
        receiver.status_of = lambda alert: 500
        await api.push("SPY", [record(10, 200), record(11, 213)])
        await expect(log.first).to_contain_text(re.compile("close = 213.*Not delivered"))
        for choice in ("Cancel", "Remove"):
            assert (await api.ok("GET", "/v1/alerts/up"))["when"] == "close > 210"
            await button(page, "Remove up").click()
            await button(dialog, choice).click()
        await expect(listed.locator("h3")).to_have_text(["other"])
        await expect(log.first).to_contain_text(re.compile("close = 213.*Not sent to its webhookIts alert was removed"))
        await expect(log).to_contain_text(["Not sent", "✓ Delivered", "✓ Delivered"])
        await check_accessible(page, "outcomes")


async def test_editing_and_pausing_an_alert_keep_whom_it_notifies(tmp_path, tiny, visiting, monkeypatch):
    with mocked(monkeypatch) as services:
        async with serving(tmp_path, tiny, allow_notify=("slack",)) as api:
            await api.ok("PUT", "/v1/alerts/up", {"when": "close > 1", "notify": [services.urls["slack"]]})
            async with visiting(api.url, "/alerts") as page:
                await button(page, "Edit up").click()
                await fill(form := page.get_by_role("dialog", name="Edit “up”"), Condition="close > 2")
                await button(form, "Save").click()
                await expect(page.locator("#alerts li")).to_contain_text("close > 2")
                await button(page, "Pause up").click()
                await expect(page.locator("#alerts li")).to_contain_text(re.compile("Paused.*slack: 0 delivered"))
            await api.ok("POST", "/v1/alerts/up/test")
    assert len(services.read["slack"]) == 1


async def test_whoever_saves_an_alert_is_told_of_someone_elses_change(api, visiting):
    async def stored():
        alert = await api.ok("GET", "/v1/alerts/up")
        return alert["when"], alert["paused"], alert["cooldown_s"]

    await api.ok("PUT", "/v1/alerts/up", {"when": "close > 1"})
    async with visiting(api.url, "/alerts") as page:
        form = page.get_by_role("dialog", name="Edit “up”")
        await button(page, "Edit up").click()
        await fill(form, Condition="close > 2")
        await api.ok("PUT", "/v1/alerts/up", {"when": "close > 1", "paused": True, "cooldown_s": 60})
        told = page.get_by_role("dialog", name="“up” was changed")
        for choice in ("Cancel", "Save my edits"):
            await button(form, "Save").click()
            await expect(told).to_contain_text("someone set its cooldown to 60 s and paused it")
            assert await stored() == ("close > 1", True, 60)
            await check_accessible(page, "alert-changed")
            await button(told, choice).click()
        await expect(page.locator("#alerts li")).to_contain_text("up Pausedclose > 2")
        assert await stored() == ("close > 2", True, 60)

        await button(page, "Remove up").click()
        await api.ok("PUT", "/v1/alerts/up", {"when": "close > 3"})
        await button(page.get_by_role("dialog"), "Remove").click()
        await expect(page.get_by_text("has been changed since you read it")).to_be_visible()
        assert await stored() == ("close > 3", False, 0)

        await button(page, "Edit up").click()
        await expect(form).to_be_visible()
        await api.ok("DELETE", "/v1/alerts/up")
        await button(form, "Save").click()
        await button(page.get_by_role("dialog", name="“up” was removed"), "Cancel").click()
        assert (await api.ok("GET", "/v1/alerts"))["alerts"] == []
