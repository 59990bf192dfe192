"""The alerts' form, their list and their log, and the banner on one that cannot fire."""

import re
import ssl

import trustme
from aiokafka import AIOKafkaConsumer
from playwright.async_api import expect

from headstart.alerts import ledger, webhooks
from tests.query_gateway.dashboard.browser import button, check_accessible, fill
from tests.support.api import FIRES, eventually, path, serving
from tests.support.data import START, record
from tests.support.receiver import receiving
from tests.support.servers import create_topics
from tests.support.services import mocked

NEWS = {"question": "Good or bad?", "choices": ["good", "bad"], "about": "headline"}


async def test_an_alert_starts_from_an_example_shows_when_it_would_have_fired_and_sends_a_test(
    tmp_path, tiny, visiting, monkeypatch
):
    with mocked(monkeypatch) as services:
        async with serving(tmp_path, tiny, allow_notify=("slack", "ntfy")) as api:
            await api.create()
            await api.ok("PUT", path("SPY", "standing", "mood"), NEWS)
            await api.push("SPY", [record(6, 90), record(7, 110)])
            async with visiting(api.url, "/symbol/SPY") as page:
                dialog, preview, told = page.get_by_role("dialog"), page.locator("#preview"), page.locator("#told")
                condition, offers = dialog.get_by_label("Condition"), dialog.get_by_role("listbox").locator("code")
                await expect(page.locator("#last")).to_have_text("110.00")
                await page.get_by_role("link", name="New alert").click()
                await button(dialog, "Certified bad news").click()
                await expect(condition).to_have_value('answer("mood") == "bad" and certified("mood")')
                await button(dialog, "A sharp drop").click()
                await expect(preview).to_contain_text(
                    re.compile(r"fired 1 time, from.*22:19:20SPYroc\(close, 5\) = -10")
                )

                await condition.fill("close > 1 and mo")
                await expect(offers.first).to_have_text('answer("mood") == "good"')
                await page.keyboard.press("Escape")
                await condition.fill("100 > sm")
                await expect(offers).to_have_text(["sma(close, 14)"])
                await expect(preview).to_contain_text("unknown name 'sm'")
                await check_accessible(page, "alert-form")
                for key in ("ArrowDown", "Enter"):
                    await page.keyboard.press(key)
                await expect(condition).to_have_value("100 > sma(close, 14)")
                await expect(preview).to_contain_text(re.compile("would not have fired.*It needs 14 bar"))

                address = dialog.get_by_label("Chat or phone")
                for typed, mistake in (("", "Give an address"), (services.urls["discord"], "not allowed discord")):
                    await address.fill(typed)
                    await button(dialog, "Save and test").click()
                    await expect(address).to_have_accessible_description(re.compile(mistake))
                await address.fill(services.urls["ntfy"])
                await button(dialog, "Save and test").click()
                await expect(told).to_contain_text("drop: ✓ Its ntfy took the test.")

                await button(page, "Edit drop").click()
                await address.fill(services.urls["slack"])
                await button(dialog, "Save").click()
                await expect(page.locator("#alerts li")).to_contain_text("SPY · ntfy: 0 delivered · slack: 0 delivered")
                await button(page, "Pause drop").dblclick(delay=200)
                await expect(page.locator("#alerts .tag")).to_have_text("Paused")
                await button(page, "Edit drop").click()
                await dialog.get_by_label("Keep sending to ntfy").uncheck()
                await button(dialog, "Save").click()
                await expect(dialog).to_have_count(0)
                services.replies.append((403, {}))
                for outcome in ("✕ The test did not reach its slack", "drop: ✓ Its slack took the test."):
                    await button(page, "Test drop").click()
                    await expect(told).to_contain_text(outcome)
            assert (await api.ok("GET", "/v1/alerts/drop"))["paused"]
    assert {service: len(texts) for service, texts in services.read.items()} == {"ntfy": 1, "slack": 1}


async def test_the_log_follows_delivery_to_an_https_receiver_whose_secret_is_renewed(
    tmp_path, tiny, visiting, monkeypatch
):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(trusted := tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
    monkeypatch.setattr(webhooks, "_tls_context", webhooks._tls_context.__wrapped__)
    async with (
        receiving(tls) as receiver,
        serving(tmp_path, tiny, allow_webhook=(receiver.host,)) as api,
        visiting(api.url, "/alerts") as page,
    ):
        await api.create()
        dialog, listed, log = page.get_by_role("dialog"), page.locator("#alerts li"), page.locator("#firings tr")
        await button(page, "New alert").click()
        await dialog.locator("summary").click()
        await dialog.get_by_label("Send past firings too").check()
        await fill(dialog, Name="up", Condition="close > 200", Webhook="desk")
        await page.keyboard.press("Enter")
        await expect(dialog.get_by_label("Webhook")).to_have_accessible_description(re.compile("It must be an http"))
        await fill(dialog, Webhook=receiver.url.replace("http", "https"))
        await page.keyboard.press("Enter")
        secret = await page.locator("dialog pre").text_content()
        for _ in range(2):
            await page.keyboard.press("Escape")
        await button(page, "I have saved it").click()
        await expect(listed).to_contain_text("up Activeclose > 200All symbols")

        receiver.status_of = lambda alert: 500
        await api.push("SPY", [record(6, 201)])
        await expect(log).to_contain_text([re.compile("upSPYclose = 201.*= computed✕ Not delivered to its webhook")])
        await expect(page.locator("#stuck")).to_contain_text("The alert “up” cannot deliver")
        await check_accessible(page, "alerts")
        receiver.status_of = lambda alert: 204
        await expect(log).to_contain_text(["✓ Delivered to its webhook"])
        await expect(page.locator("#stuck")).to_be_empty()
        assert receiver.received[-1].verify(secret)["name"] == "up"

        await button(page, "New secret up").click()
        renewed = await page.locator("dialog pre").text_content()
        await button(dialog, "Use this secret").click()
        await expect(page.locator("#told")).to_contain_text("now signs with the new secret")
        await api.push("SPY", [record(7, 100), record(8, 202)])
        await receiver.until_taken(2)
        assert (renewed != secret, receiver.received[-1].verify(renewed)["inputs"]) == (True, {"close": 202})

        await button(page, "New alert").click()
        await fill(dialog, Name="up", Condition="close > 1")
        await page.keyboard.press("Enter")
        await button(page.get_by_role("dialog", name="Replace “up”?"), "Cancel").click()
        await expect(dialog).to_have_count(1)
        await expect(dialog.get_by_label("Condition")).to_have_value("close > 1")
        await button(dialog, "Cancel").click()
        receiver.status_of = lambda alert: 500
        await api.push("SPY", [record(9, 200), record(10, 213)])
        await expect(log.first).to_contain_text(re.compile("close = 213.*Not delivered"))
        for choice in ("Cancel", "Remove"):
            assert (await api.ok("GET", "/v1/alerts/up"))["when"] == "close > 200"
            await button(page, "Remove up").click()
            await button(dialog, choice).click()
        await expect(listed).to_have_count(0)
        await expect(log).to_contain_text(["Not sent to its webhookIts alert was removed", *["✓ Delivered"] * 2])


async def test_an_alert_from_the_form_writes_its_test_and_its_firing_to_a_topic(tmp_path, tiny, kafka, topic, visiting):
    await create_topics(kafka, {topic: 1})
    async with serving(tmp_path, tiny, kafka=kafka) as api, visiting(api.url, "/alerts") as page:
        await api.create()
        await button(page, "New alert").click()
        await (dialog := page.get_by_role("dialog")).locator("summary").click()
        await dialog.get_by_label("Send past firings too").check()
        await fill(dialog, **{"Name": "up", "Condition": "close > 200", "Kafka topic": topic})
        await button(dialog, "Save and test").click()
        await expect(page.locator("#told")).to_contain_text("✓ Its topic took the test.")
        await api.push("SPY", [record(6, 201)])
        await expect(page.locator("#firings tr")).to_contain_text(["✓ Delivered to its topic"])
    async with AIOKafkaConsumer(topic, bootstrap_servers=kafka, auto_offset_reset="earliest") as reader:
        assert [(await reader.getone()).key for _ in range(2)] == [b"sample", b"SPY"]


async def test_the_log_pages_filters_and_gives_a_headline_its_own_time(api, visiting, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_FIRINGS", 2)
    await api.ok("PUT", "/v1/alerts/up", {"when": "close > 200"})
    await api.ok("PUT", "/v1/alerts/word", {"when": 'close < 50 and mentions("rates", "1d") > 0'})
    await api.create()
    await api.ok("PUT", path("SPY", "standing", "news"), NEWS)
    await api.push("SPY", [{"time": START + 370, "text": "Fed holds rates"}, record(7), record(8), record(90, 40)])
    await api.ok("PUT", path("QQQ"), FIRES)
    await api.push("QQQ", [record(*each) for each in enumerate((201, 100, 202, 100, 203))])
    async with visiting(api.url, "/alerts") as page:
        log = page.locator("#firings tr")
        await expect(log).to_contain_text([re.compile("close = 203.*Sent to no address"), "close = 202"])
        await button(page, "Older →").click()
        story = re.compile(
            "Bar of 2023-11-14 23:43:20⚠.*from 108 to 40.*Fed holds ratesHeadline of 2023-11-14 22:19:30"
        )
        await expect(log).to_contain_text(["close = 201", story])
        await expect(button(page, "Older →")).to_be_hidden()
        await button(page, "← Newer").click()
        await expect(log.first).to_contain_text("close = 203")
        await page.get_by_label("Alert", exact=True).select_option("word")
        await page.reload()
        await expect(log).to_contain_text([story])
        await log.get_by_role("button", name="Correct").click()
        await expect(page.get_by_role("dialog")).to_contain_text("Fed holds rates")
        await page.keyboard.press("Escape")
        await page.get_by_label("Symbol", exact=True).select_option("QQQ")
        await expect(page.get_by_text("No firing fits.")).to_be_visible()


async def test_with_redis_and_two_workers_every_page_says_what_fired_and_what_cannot_fire(
    tmp_path, tiny, redis_url, visiting
):
    async with (
        serving(tmp_path, tiny, gateway=False, redis=redis_url),
        serving(tmp_path, tiny, gateway=False, redis=redis_url),
        serving(tmp_path, None, redis=redis_url) as api,
    ):
        await api.ok("PUT", "/v1/questions/last", {"expression": "close"})
        for session_id in ("SPY", "QQQ", "IWM", "DIA"):
            await api.create(session_id)
        await api.ok("PUT", "/v1/alerts/high", {"when": 'value("last") > 200'})
        async with visiting(api.url, "/questions", width=390) as page:
            stuck, dialog, minutes = page.locator("#stuck"), page.get_by_role("dialog"), iter(range(6, 10**6, 2))

            async def announced():
                """The page hears only of firings from after it has begun to listen."""
                await api.push("SPY", [record(minute := next(minutes), 201), record(minute + 1, 100)])
                return await page.locator("#fired").text_content()

            assert (await eventually(announced)).startswith("⚑ high fired on SPY (past)")
            await page.get_by_role("link", name="Alerts", exact=True).click()
            await expect(page.locator("#firings tr").first).to_contain_text('value("last") = 201')
            await expect(page.locator("#alerts .tag")).to_have_text("Active")
            await page.go_back()
            await button(page, "Remove last").click()
            await expect(dialog).to_contain_text("may no longer fire: “high”")
            await button(dialog, "Remove").click()
            for link in await page.get_by_role("navigation").get_by_role("link").all():
                await link.click()
                await expect(stuck).to_contain_text("The alert “high” cannot fire. It reads 'last'")
                await expect(stuck).to_be_in_viewport(ratio=1)
            await stuck.click()
            await expect(page.locator("#alerts .tag")).to_have_text("Cannot fire")
            await check_accessible(page, "phone-stuck")
            await api.ok("PUT", "/v1/questions/last", {"expression": "close"})
            await expect(stuck).to_be_empty()
            for alert, why in (
                ({"when": "close < prev_close"}, "have no calendar"),
                ({"when": "close < 1", "sessions": ["SPX"]}, "None of its symbols"),
            ):
                await api.ok("PUT", "/v1/alerts/high", alert)
                await expect(stuck).to_contain_text(why)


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
