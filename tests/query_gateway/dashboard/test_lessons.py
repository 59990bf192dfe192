"""The labelling page, and a lesson's."""

import csv
import re
from types import SimpleNamespace

from playwright.async_api import expect

from headstart.engine.model.loader import load_model
from headstart.infra.settings import ModelSettings
from headstart.lessons.rules import progress
from headstart.lessons.stored import audits, calibrations, lessons
from headstart.schemas.calibration import Calibration, Certificate, ReadOut
from headstart.schemas.lessons import Mistake, Share
from tests.query_gateway.dashboard.browser import button, check_accessible
from tests.support.api import eventually, path, serving
from tests.support.data import START
from tests.support.lessons import save_lesson
from tests.support.models import pool_mb, save_tiny_model
from tests.support.news import NEWS, label_of, wire

QUESTION = "/v1/questions/news"


async def next_story(page, after=None):
    story = page.locator("#story:not(.none)")
    return await (story.filter(has_not_text=after) if after else story).text_content()


async def test_stories_are_labelled_by_key_skipped_undone_changed_and_exported(api, visiting):
    async def kept(expected):
        async def equal():
            return {e["text"]: e["label"] for e in (await api.ok("GET", f"{QUESTION}/labels"))["labels"]} == expected

        await eventually(equal)

    await api.ok("PUT", QUESTION, NEWS)
    await api.ok("PUT", path("ACME"), {})
    await api.push("ACME", wire(12), wait=False)
    async with visiting(api.url, "/label/news", width=360) as page:
        seen = [await next_story(page)]
        for key in "12s":
            await page.keyboard.press(key)
            seen.append(await next_story(page, seen[-1]))
        await kept({seen[0]: "good", seen[1]: "bad"})
        await expect(page.locator(".standing")).to_contain_text(re.compile(r"about \d+2 labels given"))
        await expect(page.locator("main")).to_contain_text(
            re.compile(r"needs about \d+ stories or more, and it has 12")
        )
        await check_accessible(page, "label")
        for earlier in (seen[2], seen[1]):
            await page.keyboard.press("u")
            await expect(page.locator("#story")).to_have_text(earlier)
        await kept({seen[0]: "good"})
        await button(page, "good").dblclick()
        await kept({seen[0]: "good", seen[1]: "good"})
        await expect(page.locator("#story")).to_have_text(seen[2])

        await page.route("**/labels/*", lambda request: request.abort())
        await page.keyboard.press("2")
        await expect(page.get_by_text("Not saved, so that story comes again")).to_be_visible()
        await page.unroute_all()
        if await next_story(page) != seen[2]:
            await page.keyboard.press("s")
        await expect(page.locator("#story")).to_have_text(seen[2])

        await page.get_by_text("Your labels", exact=True).click()
        listed = page.locator(".labels li")
        await expect(listed).to_contain_text([seen[1], seen[0]])
        await page.get_by_label("Words").press_sequentially(seen[0])
        await expect(listed).to_have_count(1)
        await button(listed, "bad").click()
        await expect(button(listed, "bad")).to_have_attribute("aria-pressed", "true")
        await kept({seen[0]: "bad", seen[1]: "good"})
        await check_accessible(page, "labels")
        async with page.expect_download() as downloading:
            await button(page, "Export CSV").click()
        rows = csv.DictReader((await (await downloading.value).path()).read_text().splitlines())
        assert {row["text"]: row["label"] for row in rows} == {seen[0]: "bad", seen[1]: "good"}
        await listed.get_by_role("button", name="Remove").click()
        await kept({seen[1]: "good"})


async def test_a_calibration_in_doubt_or_withdrawn_makes_no_promise(tmp_path, tiny, visiting, monkeypatch):
    same, marks = ReadOut(scale=[[1]], bias=[0]), []
    held = Certificate(risk=0.1, confidence=0.95, windows=70, passed=[1], threshold=1, reason="")
    fitted = Calibration(
        key="0", model="other", created=START, windows=70, labels="trend", question=same, header=same, certificate=held
    )
    calibrations.save_to_folder(fitted, tmp_path)

    async def marked(*_):
        return marks

    monkeypatch.setattr(audits, "marked", marked)
    async with serving(tmp_path, tiny) as api, visiting(api.url, "/lessons") as page:
        await page.get_by_role("link", name="The trend").click()
        main = page.locator("main")
        await expect(main).to_contain_text(re.compile("✓ certified.*at most 10%.*70 windows of prices.*the trend rule"))
        marks += [True] * 4
        await expect(main).to_contain_text(re.compile("⚠ in doubtRandom checks found 4 wrong of 4"))
        await expect(main).not_to_contain_text(re.compile("✓|10%"))
        calibrations.save_to_folder(fitted.model_copy(update={"withdrawn": "it erred"}), tmp_path)
        await expect(main).to_contain_text(re.compile("Calibrate it again.*✕ withdrawn.*as it erred"))
        await expect(main).not_to_contain_text(re.compile("✓|10%|95%"))


async def label_until(page, tag):
    """Labels as a user would who knows the right answers, until the page shows this of the certificates."""
    text = None
    for _ in range(400):
        if tag in await page.locator(".standing .basis").text_content():
            return
        text = await next_story(page, text)
        await page.keyboard.press("1" if label_of(text) == "good" else "2")
    raise AssertionError(await page.locator("main").text_content())


async def test_a_withdrawn_certificate_is_earned_back_by_labelling(tmp_path, visiting, monkeypatch):
    """The lesson from the file has random weights, so true labels refute it. One word decides those."""
    monkeypatch.setattr(progress, "secrets", SimpleNamespace(token_hex=lambda _: "0"))
    reader = save_tiny_model(tmp_path / "reader", num_hidden_layers=4, initializer_range=0.05)
    model = load_model(ModelSettings(reader, pool_mb=pool_mb(2000), precision="float32"))
    lesson, _ = save_lesson(model, tmp_path, NEWS)
    mistakes = (Mistake(example="<b>Acme</b> falls", label="bad", answer="good", gap=1),)
    report = lesson.report.model_copy(update={"trained_on": 90, "right": Share(count=45, of=50), "mistakes": mistakes})
    told = lesson.model_copy(update={"report": report, "taught_from": ("wire.csv",)})
    await lessons.save(told, await lessons.files_of(lesson, tmp_path, None), tmp_path, None)

    async with serving(tmp_path, reader, cells=40_000) as api, visiting(api.url, "/lessons") as page:
        main, good = page.locator("main"), page.locator(".promises li", has_text=re.compile("^good"))
        await expect(main).to_contain_text("? checked on its file onlyTaught on 90 headlines from wire.csv.")
        await api.ok("PUT", path("ACME"), {})
        await api.push("ACME", wire(600), wait=False)
        await api.ok("PUT", QUESTION, NEWS | {"risk": 0.2, "certify": ["good"]})
        await api.push("ACME", wire(30, 600), wait=False)
        await page.goto(f"{api.url}#/lessons/news")
        await expect(good).to_contain_text(re.compile("✓ certified by its file.*5%.*not been checked on your own"))
        await page.get_by_text("The mistakes that it was surest of").click()
        await expect(main).to_contain_text(re.compile(r"90% \(45 of 50\).*<b>Acme</b> falls"))
        await check_accessible(page, "lesson")

        async def none_is_certified():
            return not (await api.ok("GET", "/v1/stories?answer=good&basis=certified"))["stories"]

        await page.goto(f"{api.url}#/news?answer=good&basis=certified")
        await expect(page.locator(".stories li", has_text=" 600 ")).to_contain_text("good ✓ certified")
        await page.get_by_role("link", name="Label stories").click()
        await label_until(page, "withdrawn")
        await page.get_by_role("link", name="Its lesson").click()
        await expect(good).to_contain_text(re.compile("✕ withdrawn.*were wrong in a random check"))
        await expect(good).not_to_contain_text(re.compile("✓|at most"))
        await expect(main).to_contain_text(re.compile(r"The last check failed.*About \d+ more labels teach it"))
        await check_accessible(page, "lesson-withdrawn")
        await eventually(none_is_certified)
        await page.goto(f"{api.url}#/news?answer=good")
        await expect(page.locator(".stories li", has_text=" 600 ")).to_contain_text("good ? unverified")

        # The page has the lesson fitted again after each label, so most of the teaching is done in bulk.
        for _ in range(4):
            for item in (await api.ok("GET", f"{QUESTION}/queue?limit=25"))["items"]:
                await api.ok("PUT", f"{QUESTION}/labels/{item['id']}", {"label": label_of(item["text"])})
        refuted = (await api.ask("ACME", **NEWS))["fingerprint"]
        await page.get_by_role("link", name="Label stories").click()
        await label_until(page, "✓ certified: good")
        await page.get_by_role("link", name="Its lesson").click()
        await expect(good).to_contain_text(re.compile("✓ certifiedOn this feed, at most 20% of its certified “good”"))
        await expect(main).to_contain_text(re.compile(r"Taught on \d+ of your labels.*has taken over from the lesson"))
        await check_accessible(page, "lesson-certified")

        async def taken_up():
            return (await api.ask("ACME", **NEWS))["fingerprint"] != refuted

        await eventually(taken_up)
        await api.push("ACME", wire(60, 630), wait=False)
        await page.goto(f"{api.url}#/news?answer=good&basis=certified")
        newest = page.locator(".stories li").first
        await expect(newest).to_contain_text(re.compile(r" 6[3-8]\d rising.*good ✓ certified"))
        await expect(page.locator(".stories li", has_text=" 600 ")).to_have_count(0)
        stories = (await api.ok("GET", "/v1/stories?name=news&limit=1000"))["stories"]
        assert [each["outdated"] for each in (stories[0], stories[-1])] == [[], ["news"]]
        await page.locator(".stories li", has_not_text="You:").first.get_by_role("button", name="Correct").click()
        await button(page.get_by_role("dialog"), "bad").click()
        await expect(page.locator(".effect")).to_contain_text(
            re.compile("teaches the next one.*Only stories that are drawn at random can withdraw.*✓ certified")
        )
        await check_accessible(page, "correction-certified")
