"""Questions are added, changed and removed for all symbols at once."""

import re

from playwright.async_api import expect

from tests.query_gateway.dashboard.browser import button, check_accessible, fill, row
from tests.support.api import eventually, path, serving
from tests.support.data import START
from tests.support.lessons import save_lesson

TAUGHT = {"question": "Good or bad?", "choices": ["good", "bad"], "about": "headline"}
BREAKOUT = {"question": "Is this a breakout?", "choices": ["yes", "no"], "about": "window"}
MEAN = {"expression": "sma(close, 2)", "about": "window"}


async def test_a_question_is_typed_or_picked_and_then_changed_and_removed_for_all(tmp_path, tiny, tiny_model, visiting):
    save_lesson(tiny_model, tmp_path, TAUGHT)
    async with serving(tmp_path, tiny) as api, visiting(api.url, "/questions") as page:

        async def until_asked(name, *queries):
            async def asked():
                rows = (await api.ok("GET", "/v1/watchlist"))["rows"]
                return tuple(each["standing"].get(name, {}).get("query") for each in rows) == queries

            await eventually(asked)

        for session_id in ("QQQ", "SPY"):
            await api.create(session_id)
        dialog, listed = page.get_by_role("dialog"), page.locator("#questions li")
        await expect(page.locator("#ready h3")).to_contain_text(["Good or bad news", "The kind of event", "Taught"])
        await button(page, "Add Good or bad?").click()
        await fill(dialog, Name="mood")
        await page.keyboard.press("Enter")
        await expect(listed).to_contain_text([re.compile("^mood.*Good or bad.good, bad · All symbols")])
        await expect(button(page, "Add Good or bad?")).to_have_count(0)
        await until_asked("mood", TAUGHT, TAUGHT)
        version = (await api.push("SPY", [story := {"time": START + 370, "text": "Fed holds rates"}]))["version"]
        label = {"name": "mood", "label": "bad", "version": version, "headline": story}
        await api.ok("POST", path("SPY", "feedback"), label)

        async def counted():
            return (await api.ok("GET", "/v1/questions/mood"))["status"]["labels"]

        await eventually(counted)
        await page.reload()
        await button(page, "Edit mood").click()
        await fill(dialog, Question="Fine or not?")
        await page.keyboard.press("Enter")
        await button(page.get_by_role("dialog", name="Reword “mood”?"), "Cancel").click()
        await button(page.get_by_role("dialog", name="Edit “mood”"), "Cancel").click()
        assert (await api.ok("GET", "/v1/questions/mood"))["question"] == TAUGHT["question"]

        await button(page, "New question").click()
        await fill(dialog, Name="high", Question="Is this a breakout?")
        await check_accessible(page, "question-form")
        await page.keyboard.press("Enter")
        await expect(listed).to_have_count(2)
        await until_asked("high", BREAKOUT, BREAKOUT)

        await button(page, "Edit high").click()
        await dialog.get_by_label("Kind").select_option("expression")
        await fill(dialog, Symbols="SPY", Expression="smaa(close, 2)")
        await page.keyboard.press("Enter")
        expression = dialog.get_by_label("Expression", exact=True)
        await expect(expression).to_have_accessible_description(re.compile("At character 1.*did you mean 'sma'"))
        await expression.fill("sma(close, 2)")
        await page.keyboard.press("Enter")
        await expect(listed.first).to_contain_text("high Exactsma(close, 2)SPY")
        await until_asked("high", None, MEAN)

        await button(page, "Add rsi(close, 14)").click()
        await fill(dialog, Name="high")
        await page.keyboard.press("Enter")
        replacing = page.get_by_role("dialog", name="Replace “high”?")
        await expect(replacing).to_contain_text("That name now stands for: sma(close, 2)")
        await button(replacing, "Cancel").click()
        await button(page.get_by_role("dialog", name="New question"), "Cancel").click()
        await check_accessible(page, "questions")
        for choice in ("Cancel", "Remove"):
            await api.ok("GET", "/v1/questions/high")
            await button(page, "Remove high").click()
            await button(dialog, choice).click()
        await expect(listed).to_have_count(1)
        await until_asked("high", None, None)


async def test_two_questions_of_one_name_have_a_column_each_and_are_changed_where_they_are(api, visiting):
    for session_id, expression in (("A", "close"), ("B", "close"), ("C", "close * 2")):
        await api.create(session_id)
        await api.ok("PUT", path(session_id, "standing", "level"), {"expression": expression})
    async with visiting(api.url, width=1700) as page:
        headings, own = page.locator(".grid th").filter(has_text="level"), page.locator("#own li")
        await expect(headings).to_have_text(["levelclose", "levelclose * 2"])
        for session_id, column, said in (("A", 1, "105"), ("C", 2, "210")):
            await expect(row(page, session_id).locator("td.answers").nth(column).locator(".said")).to_have_text(said)
            await expect(row(page, session_id).locator("button.answer:visible")).to_have_count(2)
        await page.get_by_role("link", name="Questions").click()
        await expect(own).to_contain_text(["closeA, B", "close * 2C"])
        await button(own.first, "Edit level").click()
        await fill(page.get_by_role("dialog"), Expression="close * 2")
        await page.keyboard.press("Enter")
        await expect(own).to_contain_text(["close * 2A, B, C"])
        await button(page, "Remove level").click()
        await button(page.get_by_role("dialog"), "Remove").click()
        await expect(own).to_have_count(0)
        assert [(await api.session(each))["standing"] for each in "ABC"] == [[]] * 3
