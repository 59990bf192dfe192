"""An answer that is open, or was asked for, must not outlive what it rests on."""

import re
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import expect

from headstart.lessons.stored import lessons
from headstart.local.processes import free_port
from tests.query_gateway.dashboard.browser import answer_of, button, check_accessible
from tests.support.api import FIRES, path, serving
from tests.support.data import START, record
from tests.support.lessons import save_lesson
from tests.support.news import NEWS


@pytest.mark.usefixtures("familiar_feed")
async def test_an_open_answer_follows_a_withdrawal_and_promises_nothing_once_overtaken(
    tmp_path, tiny, tiny_model, visiting
):
    lesson, _ = save_lesson(tiny_model, tmp_path, NEWS)
    files = await lessons.files_of(lesson, tmp_path, None)
    async with serving(tmp_path, tiny) as api, visiting(api.url, "/symbol/SPY") as page:
        dialog = page.get_by_role("dialog")
        await api.create()
        await api.ok("PUT", path("SPY", "standing", "news"), NEWS)
        await api.push("SPY", [{"time": START + 430, "text": "Fed holds rates"}])
        await expect(answer_of(page, "news")).to_contain_text("✓ certified")
        await answer_of(page, "news").click()
        await expect(dialog).to_contain_text(re.compile("✓ certified.*At most 5%.*Current"))
        await button(dialog, "bad").click()
        await expect(dialog).to_contain_text("Saved as “bad”")
        await check_accessible(page, "answer-marked")
        assert (await api.ok("GET", "/v1/lessons"))["lessons"][0]["feedback"] == 1

        await lessons.save(lesson.model_copy(update={"withdrawn": "it erred"}), files, tmp_path, None)
        await expect(dialog).to_contain_text(re.compile(r"Fed holds rates.*\? unverified.*as it erred.*Current"))
        await expect(dialog).not_to_contain_text(re.compile("✓|At most"))
        await lessons.save(lesson, files, tmp_path, None)
        await expect(dialog).to_contain_text(re.compile("✓ certified.*At most 5%.*Current"))
        await api.push("SPY", [{"time": START + 440, "text": "Fed cuts rates"}])
        await expect(dialog).to_contain_text(re.compile("Fed holds rates.*certified · last known.*Last known.*Now"))
        await expect(dialog).not_to_contain_text("At most")
        await page.keyboard.press("Escape")

        await expect(answer_of(page, "Trend")).to_contain_text(re.compile("unverified$"))
        await answer_of(page, "Trend").click()
        await button(dialog, "down").click()
        await expect(dialog).to_contain_text("Until then it changes no answer and no certificate")


async def test_an_asked_answer_does_not_outlive_a_restart_on_other_data(tmp_path, tiny, visiting):
    """The second server is at the same version and time, so neither of those tells."""
    port = free_port()
    async with AsyncExitStack() as outlasting:
        async with serving(tmp_path / "first", tiny, port=port) as api:
            await api.create()
            page = await outlasting.enter_async_context(visiting(api.url, "/symbol/SPY"))
            await button(page, "Ask").click()
            await page.locator("#asked").click()
            await expect(page.get_by_role("dialog")).to_contain_text("Current")
        async with serving(tmp_path / "second", tiny, port=port) as api:
            await api.ok("PUT", path("SPY"), FIRES)
            await api.push("SPY", [record(minute, 50) for minute in range(6)])
            await expect(page.locator("#last")).to_have_text("50.00")
            await expect(page.locator("#connection")).to_have_text("Live")
            await expect(page.get_by_role("dialog")).to_contain_text("Last known")
            await expect(page.locator("#asked")).to_contain_text("last known")
