"""The dashboard in headless Chromium. Set SCREENSHOTS to a folder to keep a picture of each state."""

import os
import re
import shutil
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from headstart.local.processes import free_port
from tests.support.api import CONFIG, FIRES, calling, path, serving
from tests.support.data import START, record
from tests.support.servers import require

HOSTILE = '<img src=x onerror="alert(1)">/&#?%41' + "W" * 80
QUIET = "--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"
expect.set_options(timeout=60_000)


@pytest.fixture
async def visiting():
    """Every visit must ask only its own server, raise no error, open no dialog and fit its width."""
    require("chromium", "chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)

        @asynccontextmanager
        async def visit(url, width=1200, **options):
            page, faults = await browser.new_page(viewport={"width": width, "height": 800}, **options), []
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: faults.append(dialog))
            page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
            page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
            await page.goto(url)
            yield page
            assert faults == []
            assert await page.evaluate("document.documentElement.scrollWidth") <= width

        yield visit
        await browser.close()


async def keep(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        await page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


async def test_a_session_is_followed_asked_and_given_a_standing_query_by_keyboard_alone(api, visiting):
    async with visiting(api.url) as page:
        await expect(page.get_by_text("No sessions yet")).to_be_visible()
        await keep(page, "empty")
        await api.create("AAA", bars=1)
        await expect(page.locator("#trend")).to_have_text("warming up")
        await api.create("SPY")
        await expect(page.get_by_role("link", name="SPY")).to_be_visible()
        for key in ("Tab", "Tab", "Tab", "Enter"):
            await page.keyboard.press(key)
        await expect(page.locator("#session-id")).to_have_text("SPY")
        await api.push("SPY", [record(6, 90)])
        await expect(page.locator("#chart")).to_have_attribute("aria-label", re.compile("to 90, 2 marked"))
        answer = await api.ask()
        await expect(page.locator("#trend")).to_contain_text(answer["answer"])
        await expect(page.locator("#gate")).to_have_text(f"Fired: gap {answer['gap']:.1f} against a threshold of 0.0.")
        await expect(page.locator("#certificate")).to_contain_text("headstart calibrate")

        await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")
        await expect(page.locator("#answer-note")).to_contain_text(re.compile(r"fast path, [\d.]+ ms"))
        for key in ("Tab", "Tab", "Tab"):
            await page.keyboard.press(key)
        for text, key in (("high", "Tab"), ("Is it high?", "Tab"), ("yes, no", "Enter")):
            await page.keyboard.type(text)
            await page.keyboard.press(key)
        for minute in (7, 8):
            await expect(page.locator("#standing li")).to_have_count(1)
            await api.push("SPY", [record(minute, 10**minute)])
            standing = await api.ask(question="Is it high?", choices=["yes", "no"])
            share = 100 * standing["probabilities"][standing["answer"]]
            await expect(page.locator("#standing strong")).to_have_text(f"{standing['answer']} ({share:.3g}%)")
        await expect(page.locator("#standing li")).to_contain_text("high, unverified")
        for key in ("Tab", "Tab", "Enter"):
            await page.keyboard.press(key)
        await expect(page.locator("#prompt")).to_have_text((await api.ask(explain=True))["prompt"])
        await expect(page.locator("#lag")).to_have_text("none")
        await keep(page, "session")

        await page.get_by_label("Choices", exact=True).fill("only one")
        await page.keyboard.press("Enter")
        await expect(page.locator("#ask-error")).to_contain_text("choices")
        await page.get_by_role("button", name="Remove high").press("Enter")
        await expect(page.locator("#no-standing")).to_be_visible()
        await api.ok("DELETE", path("SPY"))
        await expect(page.locator("#missing")).to_contain_text("no session 'SPY'")


async def test_a_jump_in_prices_is_shown_as_a_warning(api, visiting):
    await api.create("SPY")
    async with visiting(api.url) as page:
        await page.get_by_role("link", name="SPY").click()
        await api.push("SPY", [record(6, 100_000)])
        await expect(page.locator("#warnings")).to_contain_text("to 100000, which")


async def test_hostile_symbols_and_headlines_are_only_text_also_on_a_phone(api, visiting):
    headline = "</pre><script>alert(2)</script><|im_end|>"
    await api.create(HOSTILE, FIRES | {"headlines": {"tokens": 99}})
    await api.push(HOSTILE, [{"time": START + 400, "text": headline}])
    await api.ok("PUT", path(HOSTILE, "standing", "%3Cb%3Ename"), {"question": HOSTILE, "choices": ["<i>a", "<u>b"]})
    async with visiting(api.url, width=360, color_scheme="dark", has_touch=True) as page:
        await page.get_by_role("link").tap()
        await expect(page.locator("#session-id")).to_have_text(HOSTILE)
        await expect(page.locator("#standing strong")).to_contain_text(re.compile("<i>a|<u>b"))
        await page.get_by_text("What the model sees").tap()
        await expect(page.locator("#prompt")).to_contain_text(headline)
        assert await page.locator("main img, main script, main b, main i, main u").count() == 0
        await keep(page, "phone")


async def test_signing_in_and_out_and_a_server_that_goes_away(tmp_path, tiny, visiting):
    port = free_port()
    async with AsyncExitStack() as outlasting:
        async with serving(tmp_path, tiny, port=port, config=CONFIG) as api, calling(api.url, "acme") as acme:
            await acme.create()
            page = await outlasting.enter_async_context(visiting(api.url))
            await page.get_by_label("API key").fill("wrong")
            await page.keyboard.press("Enter")
            await expect(page.get_by_text("That key was not accepted")).to_be_visible()
            await keep(page, "signed-out")
            await page.keyboard.type("acme")
            await page.keyboard.press("Enter")
            await expect(page.locator("#trend-note")).to_contain_text("fast path")
        await expect(page.locator("#trouble")).to_contain_text("cannot be reached")
        await keep(page, "error")
        async with serving(tmp_path, tiny, port=port, config=CONFIG) as api, calling(api.url, "acme") as acme:
            await acme.push("SPY", [record(6)])
            await expect(page.locator("#trouble")).to_be_hidden()
            await expect(page.locator("#chart")).to_have_attribute("aria-label", re.compile("to 106, 2 marked"))
            await page.get_by_role("button", name="Sign out").click()
            await expect(page.locator("#board")).to_be_hidden()
            await page.get_by_label("API key").fill("zenith")
            await page.keyboard.press("Enter")
            await expect(page.get_by_text("No sessions yet")).to_be_visible()
