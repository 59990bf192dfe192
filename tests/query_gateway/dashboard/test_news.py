"""The news page, and correcting a story."""

import re

from playwright.async_api import expect

from tests.query_gateway.dashboard.browser import button, check_accessible, sign_in
from tests.support.api import CONFIG, eventually, path, serving
from tests.support.data import START
from tests.support.news import NEWS, wire

HOSTILE = "</pre><script>alert(2)</script> " + "W" * 80


async def judged(api, count):
    async def found():
        stories = (await api.ok("GET", "/v1/stories?name=news&limit=1000"))["stories"]
        return len(stories) == count and stories

    return await eventually(found)


async def test_stories_of_all_symbols_come_live_and_are_paged_and_filtered(api, visiting):
    async with visiting(api.url, "/news") as page:
        texts = page.locator(".stories li > p")
        await expect(page.locator("main")).to_contain_text(re.compile("No question judges.*No stories yet"))
        await api.ok("PUT", "/v1/questions/news", NEWS)
        for session, records in {"ACME": wire(55), "ZEN": wire(3, 100)}.items():
            await api.ok("PUT", path(session), {})
            await api.push(session, records, wait=False)
        stories = await judged(api, 58)
        await expect(texts).to_have_text([each["text"] for each in stories[:50]])
        await expect(page.locator(".judgements .basis")).to_have_text(["? unverified"] * 50)
        await check_accessible(page, "news")
        await page.get_by_role("link", name="Older").click()
        await expect(texts).to_have_text([each["text"] for each in stories[50:]])

        answer = stories[0]["answers"]["news"]["answer"]
        await page.get_by_label("Answer", exact=True).select_option(answer)
        await page.get_by_label("Symbol", exact=True).select_option("ZEN")
        wanted = [each["text"] for each in stories[:3] if each["answers"]["news"]["answer"] == answer]
        await expect(texts).to_have_text(wanted)
        await page.reload()
        await expect(texts).to_have_text(wanted)
        await page.get_by_label("Basis", exact=True).select_option("certified")
        await expect(page.get_by_text("No story matches")).to_be_visible()
        await page.get_by_label("Basis", exact=True).select_option("")
        await page.get_by_label("Words", exact=True).fill(" 102 ")
        await expect(texts).to_have_text([stories[0]["text"]])


async def test_a_correction_says_what_it_has_done_and_can_be_changed_and_taken_back(tmp_path, tiny, visiting):
    async with serving(tmp_path, tiny, config=CONFIG, api_key="root") as api:

        async def labels():
            return [each["label"] for each in (await api.ok("GET", "/v1/questions/news/labels"))["labels"]]

        await api.create()
        await api.ok("PUT", path("SPY", "standing", "news"), NEWS)
        await api.push("SPY", [{"time": START + 400, "text": HOSTILE}, {"time": START + 410, "text": "Rates held"}])
        await judged(api, 2)
        async with visiting(api.url, "/news", width=360) as page:
            await sign_in(page, "root")
            dialog, story = page.get_by_role("dialog"), page.locator(".stories li").last
            await story.get_by_role("button", name="Correct").click()
            await expect(dialog).to_contain_text(re.compile(f"{re.escape(HOSTILE)}.*so it is a guess"))
            await button(dialog, "bad").click()
            await expect(dialog).to_contain_text("Saved as “bad”. Nothing learns from it yet.")
            await expect(story).to_contain_text("You: bad")
            await check_accessible(page, "correction")
            await dialog.get_by_role("link", name="Set this question up").click()
            await button(page, "Start labelling").click()
            await expect(page.locator("#story")).to_have_text("Rates held")
            assert await labels() == ["bad"]

            await page.go_back()
            await page.locator(".stories li").first.get_by_role("button", name="Correct").click()
            await button(dialog, "bad").click()
            await expect(dialog).to_contain_text("The first lesson is made once two different answers have a label")
            await button(dialog, "good").click()
            await expect(dialog).to_contain_text(re.compile("“good”. The lesson learns from it.*now has 2 labels"))
            await expect(button(dialog, "good")).to_have_attribute("aria-pressed", "true")
            assert sorted(await labels()) == ["bad", "good"]
            await page.route("**/feedback", lambda request: request.abort())
            await button(dialog, "bad").click()
            await expect(dialog).to_contain_text("Not saved. The server cannot be reached.")
            await expect(button(dialog, "good")).to_have_attribute("aria-pressed", "true")
            await button(dialog, "Remove my label").click()
            await expect(dialog).to_contain_text("Your label is removed")
            assert await labels() == ["bad"]

        async with visiting(api.url, "/news") as page:
            await sign_in(page, "reader")
            await page.get_by_role("button", name="Why: Rates held").click()
            await expect(page.get_by_role("dialog")).to_contain_text("? unverified")
            await expect(page.locator("dialog button")).to_have_text(["Close"])
            await page.goto(f"{api.url}#/label/news")
            await page.get_by_text("Your labels").click()
            await expect(page.locator(".labels li")).to_contain_text([HOSTILE])
            await expect(page.locator("main button:visible")).to_have_text(["Export CSV"])
