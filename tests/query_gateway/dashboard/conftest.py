from contextlib import asynccontextmanager

import pytest

from tests.query_gateway.dashboard.browser import PATIENCE_MS, chromium
from tests.support.servers import require


@pytest.fixture
async def visiting():
    """Every visit must ask only its own server, raise no error, run no one else's script and fit its width."""
    require("chromium", "chromium")
    async with chromium() as browser:

        @asynccontextmanager
        async def visit(url, view="", width=1400, **options):
            page, faults = await browser.new_page(viewport={"width": width, "height": 740}, **options), []
            page.set_default_timeout(PATIENCE_MS)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: faults.append(dialog))
            page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
            page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
            await page.goto(f"{url}#{view}")
            yield page
            assert faults == []
            assert await page.evaluate("document.documentElement.scrollWidth") <= width
            await page.context.close()

        yield visit
