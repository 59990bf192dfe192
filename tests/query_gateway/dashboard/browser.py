"""Headless Chromium, and ways to find the dashboard's parts. Set SCREENSHOTS to a folder to keep pictures."""

import os
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

from axe_playwright_python.async_playwright import Axe
from playwright.async_api import async_playwright, expect

from tests.support.api import PATIENCE_SECONDS

QUIET = "--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"
PATIENCE_MS = 1000 * PATIENCE_SECONDS
expect.set_options(timeout=PATIENCE_MS)


@asynccontextmanager
async def chromium():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET, timeout=PATIENCE_MS
        )
        yield browser
        await browser.close()


async def sign_in(page, key):
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")


def symbols(page):
    return page.locator(".grid td.symbol a")


def row(page, session_id):
    return page.locator(".grid tbody tr").filter(has=page.get_by_role("link", name=session_id, exact=True))


def answer_of(page, name):
    """Finds an answer on a symbol's page."""
    return page.locator("#answers li").filter(has=page.get_by_text(name, exact=True)).locator("button.answer")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def fill(within, **by_label):
    for label, text in by_label.items():
        await within.get_by_label(label, exact=True).fill(text)


async def check_accessible(page, name):
    """Runs all of axe's default rules. The page can change under one run, but a real violation is found by each."""
    if folder := os.environ.get("SCREENSHOTS"):
        await page.screenshot(path=Path(folder, f"{name}.png"))
    for _ in range(3):
        if not (found := await Axe().run(page)).violations_count:
            return
    raise AssertionError(found.generate_report())
