"""The dashboard of `demo --serve`, with its default models, in a browser."""

import asyncio
import re
import sys
from pathlib import Path

from playwright.async_api import expect

from tests.query_gateway.dashboard.browser import button, check_accessible, chromium, row, symbols


async def test_a_new_user_sees_prices_move_and_gets_an_alert_to_fire(shell, tmp_path):
    shell.use(Path(sys.executable).parent, tmp_path)
    await asyncio.to_thread(shell.start, "headstart demo --serve", "until Ctrl-C")
    async with chromium() as browser:
        page, errors = await browser.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        await page.goto(shell.url)
        await expect(symbols(page)).to_have_text(["NASDAQ", "SP500", "stocks"])
        await expect(row(page, "SP500").locator(".change")).to_have_text(re.compile(r"^[^\d]?\d+\.\d\d%$"))
        await expect(row(page, "SP500").locator("button.answer").first).to_contain_text("✓ certified")
        await check_accessible(page, "demo")
        await page.get_by_role("link", name="News", exact=True).click()
        await expect(page.locator("main")).to_contain_text("Lender warns of a loss")

        await page.get_by_role("link", name="Alerts", exact=True).click()
        await button(page, "New alert").click()
        await button(page, "A sharp drop").click()
        await page.get_by_label("Condition", exact=True).fill("close < close[1]")
        await expect(page.locator("#preview")).to_contain_text(re.compile("It would (not )?have fired"))
        await button(page, "Save").click()
        await expect(page.locator("#firings tr").first).to_contain_text(re.compile("drop(NASDAQ|SP500)close = "))
        await page.locator("#firings").get_by_role("link").first.click()
        await expect(page.locator("#chart")).to_have_attribute("aria-label", re.compile(r"^\d+ bars, from"))
        assert errors == []
