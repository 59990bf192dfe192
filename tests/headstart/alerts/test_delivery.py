import json
import logging
from contextlib import AsyncExitStack
from datetime import datetime, timedelta

import pytest
import redis
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from headstart.alerts import outbox, webhooks
from tests.support.api import FIRES, NEVER_FIRES, eventually, path, serving
from tests.support.data import START, record
from tests.support.lessons import save_lesson
from tests.support.receiver import SECRET
from tests.support.servers import create_topics

NEWS = {"question": "Is this good or bad news?", "choices": ["good", "bad"], "about": "headline"}
PAST = {"deliver_past": True}


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(outbox, "LONGEST_PAUSE_SECONDS", 0.05)


@pytest.fixture
async def api(tmp_path, tiny, receiver, other_receiver):
    async with serving(tmp_path, tiny, allow_webhook=(receiver.host, other_receiver.host)) as api:
        await api.ok("PUT", path("SPY"), FIRES)
        yield api


async def add(api, receiver, name="up", when="close > 100", **fields):
    alert = {"when": when, "webhook": receiver.url, "secret": SECRET} | PAST
    return await api.ok("PUT", f"/v1/alerts/{name}", alert | fields)


async def push(api, *closes, first=0, session="SPY"):
    return await api.push(session, [record(first + at, close) for at, close in enumerate(closes)], wait=False)


async def webhook_status(api, condition, name="up"):
    async def check():
        found = (await api.ok("GET", f"/v1/alerts/{name}"))["deliveries"]["webhook"]
        return found if condition(found) else None

    return await eventually(check)


def closes(alerts):
    return [alert["inputs"]["close"] for alert in alerts]


async def test_a_webhook_is_signed_and_says_why_it_fired_while_the_model_is_stalled(api, receiver, stall):
    made = await api.ok("PUT", "/v1/alerts/drop", {"when": "roc(close, 1) < -2", "webhook": receiver.url} | PAST)
    with stall():
        version = (await push(api, 100, 90, 90, 45, 45))["version"]
        await receiver.until_taken(2)
    first, second = (each.verify(made["secret"]) for each in receiver.received)
    assert first == {
        "kind": "alert",
        "id": receiver.received[0].headers["webhook-id"],
        "name": "drop",
        "session": "SPY",
        "symbol": "SPY",
        "time": "2023-11-14T22:14:20Z",
        "as_of": "2023-11-14T22:14:20Z",
        "version": version,
        "when": "roc(close, 1) < -2",
        "inputs": {"roc(close, 1)": pytest.approx(-10)},
        "basis": "computed",
        "reason": None,
        "headline": None,
        "past": True,
        "text": "SPY: drop fired at 2023-11-14 22:14:20 UTC (computed). roc(close, 1) < -2, with roc(close, 1) = -10.",
    }
    assert (second["inputs"], second["id"] != first["id"]) == ({"roc(close, 1)": -50}, True)
    assert (await webhook_status(api, lambda found: found["delivered"] == 2, "drop"))["pending"] == 0


async def test_what_a_dead_receiver_missed_outlasts_a_restart(tmp_path, tiny, receiver, store_settings):
    receiver.stop()
    settings = store_settings | {"allow_webhook": (receiver.host,)}
    async with serving(tmp_path, tiny, **settings) as api:
        await api.ok("PUT", path("SPY"), FIRES)
        await add(api, receiver)
        await push(api, 101, 99, 102)
        status = await webhook_status(api, lambda found: found["failures"])
        assert (status["pending"], status["last_error"]) == (2, f"cannot post to {receiver.host}: Connection refused")
    await receiver.start()
    async with serving(tmp_path, tiny, **settings) as api:
        await receiver.until_taken(2)
        await push(api, 103, 99, 104, first=3)
        await webhook_status(api, lambda found: found["delivered"] == 3)
    async with serving(tmp_path, tiny, **settings) as api:
        await push(api, 99, 105, first=6)
        assert closes(await receiver.until_taken(4)) == [101, 102, 104, 105]
        kept = (await api.ok("GET", path("SPY", "history?kind=alert")))["answers"]
        assert [each["id"] for each in kept] == [each["id"] for each in receiver.taken]


async def test_a_retry_has_the_same_id_and_body_and_keeps_the_order(api, receiver):
    statuses = [500, 429, 404]
    receiver.status_of = lambda _: statuses.pop() if statuses else 200
    await add(api, receiver)
    await push(api, 101, 99, 102)
    assert closes(await receiver.until_taken(2)) == [101, 102]
    assert len({(each.headers["webhook-id"], each.body) for each in receiver.received[:4]}) == 1
    status = await webhook_status(api, lambda found: found["delivered"] == 2)
    assert (status["failures"], status["last_error"]) == (3, f"{receiver.host} replied with status 500")
    assert await api.metric("headstart_alert_deliveries_total", channel="webhook", outcome="failed") >= 3


async def test_a_receiver_is_left_alone_for_as_long_as_it_asks_and_for_good_once_it_is_gone(api, receiver, clock):
    receiver.status_of, receiver.more_headers = lambda _: 429, "Retry-After: 120\r\n"
    await api.ok("PUT", path("QQQ"), FIRES)
    await add(api, receiver)
    await push(api, 101)
    await webhook_status(api, lambda found: found["failures"])
    clock.seconds += 119
    await push(api, 101, session="QQQ")
    await webhook_status(api, lambda found: found["pending"] == 2)
    assert len(receiver.received) == 1
    receiver.status_of = lambda _: 410
    clock.seconds += 2
    await webhook_status(api, lambda found: found["abandoned"] == 2)
    calls = len(receiver.received)
    await push(api, 99, 102, first=1)
    status = await webhook_status(api, lambda found: found["abandoned"] == 3)
    assert (len(receiver.received), "status 410" in status["last_error"]) == (calls, True)
    receiver.status_of = lambda _: 204
    await add(api, receiver)
    await push(api, 99, 103, first=3)
    assert closes(await receiver.until_taken(1)) == [103]


async def test_a_sample_is_signed_and_is_not_kept(api, receiver):
    await add(api, receiver)
    assert (await api.ok("POST", "/v1/alerts/up/test"))["outcomes"]["webhook"]["state"] == "delivered"
    assert receiver.received[0].verify()["test"] is True
    assert (await api.ok("GET", "/v1/firings"))["firings"] == []


async def test_a_firing_that_is_always_refused_lets_later_ones_pass(api, receiver):
    receiver.status_of = lambda alert: 400 if closes([alert]) == [101] else 200
    await add(api, receiver)
    await push(api, 101, 99, 102)
    assert closes(await receiver.until_taken(1)) == [102]
    receiver.status_of = lambda _: 200
    assert closes(await receiver.until_taken(2)) == [102, 101]


async def test_a_receiver_that_hangs_delays_no_other(api, receiver, other_receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "REPLY_SECONDS", 10_000)
    receiver.replying.clear()
    await add(api, receiver, "hangs")
    await add(api, other_receiver)
    await push(api, *[101, 99] * 20)
    await other_receiver.until_taken(20)
    assert receiver.taken == []
    receiver.replying.set()
    assert len({alert["id"] for alert in await receiver.until_taken(20)}) == 20


async def test_a_receiver_that_is_too_slow_is_tried_again(api, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "REPLY_SECONDS", 0.1)
    receiver.replying.clear()
    await add(api, receiver)
    await push(api, 101)
    await webhook_status(api, lambda found: "did not reply" in (found["last_error"] or ""))
    monkeypatch.undo()
    receiver.replying.set()
    await webhook_status(api, lambda found: found["delivered"] == 1)


async def test_mending_the_url_redirects_what_waits_and_removing_the_alert_drops_it(api, receiver, other_receiver):
    receiver.stop()
    await add(api, receiver)
    await add(api, receiver, "removed")
    await push(api, 101)
    await webhook_status(api, lambda found: found["failures"])
    await api.ok("DELETE", "/v1/alerts/removed")
    await add(api, other_receiver)
    await api.until_metric("headstart_alerts_pending", 0)
    assert [alert["name"] for alert in other_receiver.taken] == ["up"]


@pytest.mark.parametrize(("limit", "value", "left"), [("MAX_PENDING", 4, 4), ("GIVE_UP_SECONDS", 0, 0)])
async def test_firings_that_are_given_up_are_counted(api, receiver, monkeypatch, limit, value, left):
    receiver.stop()
    await add(api, receiver)
    await push(api, *[101, 99] * 10)
    await webhook_status(api, lambda found: found["pending"] == 10)
    monkeypatch.setattr(outbox, limit, value)
    await push(api, 101, first=20)
    status = await webhook_status(api, lambda found: found["abandoned"] >= 11 - left)
    assert status["pending"] + status["abandoned"] == 11


@pytest.mark.parametrize("removed", [False, True])
async def test_a_dropped_firing_never_shows_as_delivered(tmp_path, tiny, receiver, monkeypatch, removed):
    async def delivered():
        firings = (await api.ok("GET", "/v1/firings"))["firings"]
        return not any(each["waiting"] for each in firings) and [each["delivered"] for each in firings]

    receiver.status_of = lambda _: 500
    async with serving(tmp_path, tiny, allow_webhook=(receiver.host,)) as api:
        await api.ok("PUT", path("SPY"), FIRES)
        await add(api, receiver)
        await push(api, 101)
        await webhook_status(api, lambda found: found["failures"])
        with monkeypatch.context() as patch:
            if removed:
                await api.ok("DELETE", "/v1/alerts/up")
            else:
                patch.setattr(outbox, "GIVE_UP_SECONDS", 0)
            assert await eventually(delivered) == [False]
    receiver.status_of = lambda _: 204
    async with serving(tmp_path, tiny, allow_webhook=(receiver.host,)) as api:
        await add(api, receiver)
        await push(api, 99, 102, first=1)
        assert await eventually(delivered) == [True, False]


async def test_only_allowed_hosts_are_called(tmp_path, tiny, receiver, other_receiver):
    async with serving(tmp_path, tiny, allow_webhook=(receiver.host,)) as api:
        await api.ok("PUT", path("SPY"), FIRES)
        for url, due in [(other_receiver.url, 403), (f"http://{receiver.host}@{other_receiver.host}/", 422)]:
            assert (await api.error("PUT", "/v1/alerts/up", {"when": "close > 100", "webhook": url}))[0] == due
        receiver.status_of, receiver.more_headers = lambda _: 307, f"Location: {other_receiver.url}\r\n"
        await add(api, receiver)
        await push(api, 101)
        await webhook_status(api, lambda found: "redirects are not followed" in (found["last_error"] or ""))
    before = receiver.connections
    # The operator has taken the host off the list.
    async with serving(tmp_path, tiny) as api:
        await webhook_status(api, lambda found: "--allow-webhook" in (found["last_error"] or ""))
    assert (receiver.connections, other_receiver.connections) == (before, 0)


async def test_a_secret_is_shown_once_and_never_logged(api, receiver, caplog):
    caplog.set_level(logging.DEBUG, "headstart")
    receiver.status_of = lambda _: 500
    body, key = {"when": "close > 100", "webhook": f"{receiver.url}/private-path"} | PAST, {"Idempotency-Key": "k"}
    secret = (await api.ok("PUT", "/v1/alerts/up", body, headers=key))["secret"]
    assert (await api.ok("PUT", "/v1/alerts/up", body, headers=key))["secret"] == secret
    replies = [await api.ok("PUT", "/v1/alerts/up", body | {"cooldown_s": 1}, headers=each) for each in (key, {})]
    await push(api, 101)
    await webhook_status(api, lambda found: found["failures"])
    replies += [await api.ok("GET", route) for route in ("/v1/alerts", "/v1/alerts/up", path("SPY", "history"))]
    replies += [await api.error("PUT", "/v1/alerts/b", body | {"secret": f"{secret}!"})]
    assert receiver.received[0].verify(secret)
    assert "was not delivered" in caplog.text
    assert secret.removeprefix("whsec_") not in json.dumps(replies) + caplog.text
    assert "private-path" not in caplog.text


async def test_alerts_and_what_waits_outlast_a_loss_of_redis(tmp_path, tiny, redis_url, receiver):
    receiver.stop()
    async with serving(tmp_path, tiny, redis=redis_url, allow_webhook=(receiver.host,)) as api:
        await api.ok("PUT", path("SPY"), FIRES)
        await add(api, receiver)
        await push(api, 101)
        with redis.Redis.from_url(redis_url) as client:
            client.flushall()

        async def restored():
            return (await api.send("GET", "/v1/alerts/up")).is_success

        await eventually(restored)
        await receiver.start()
        assert closes(await receiver.until_taken(1)) == [101]


async def test_every_worker_knows_a_new_alert_once_it_is_acknowledged(tmp_path, tiny, redis_url, receiver):
    settings, sessions = {"redis": redis_url, "allow_webhook": (receiver.host,)}, [f"S{n}" for n in range(8)]
    async with AsyncExitStack() as stack:
        for _ in range(2):
            await stack.enter_async_context(serving(tmp_path, tiny, gateway=False, **settings))
        api = await stack.enter_async_context(serving(tmp_path, None, redis=redis_url))
        for session in sessions:
            await api.ok("PUT", path(session), FIRES)
        await add(api, receiver, sessions=sessions[1:])
        for session in sessions:
            await push(api, 101, 99, session=session)
        await webhook_status(api, lambda found: found["delivered"] == 7)
        assert sorted(alert["session"] for alert in receiver.taken) == sessions[1:]


async def test_an_alert_on_the_trend_has_it_computed(api, receiver):
    await api.ok("PUT", path("SPY"), NEVER_FIRES)
    await add(api, receiver, when='not certified("trend") and close > 100')
    await push(api, 98, 99, 100, 101)
    (alert,) = await receiver.until_taken(1)
    assert (alert["basis"], alert["inputs"]) == ("unverified", {"close": 101, 'certified("trend")': False})


@pytest.mark.usefixtures("familiar_feed")
async def test_a_fall_on_certified_news_fires_after_a_restart_that_came_before_the_judgement(
    tmp_path, tiny, tiny_model, receiver
):
    save_lesson(tiny_model, tmp_path, NEWS)
    news = {"time": START + 60 * 5 + 1, "text": "Profits fall"}
    async with serving(tmp_path, tiny, allow_webhook=(receiver.host,)) as api:
        await api.ok("PUT", path("SPY"), FIRES)
        await api.ok("PUT", path("SPY", "standing", "news"), NEWS)
        await add(api, receiver, when='roc(close, 5) < -2 and certified("news")')
        await push(api, *[100] * 6)
        await api.ready()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("headstart.worker.precompute.story_judge.wait_for", lambda _: eventually(lambda: False))
            await api.push("SPY", [news, record(6, 97), *(record(minute, 100) for minute in range(7, 99))], wait=False)
    assert receiver.received == []
    async with serving(tmp_path, tiny, allow_webhook=(receiver.host,)):
        (alert,) = await receiver.until_taken(1)
    assert (alert["basis"], alert["headline"]["text"]) == ("certified", "Profits fall")
    assert alert["inputs"] == {"roc(close, 5)": pytest.approx(-3), 'certified("news")': True}


async def test_an_alert_on_a_subscription_goes_to_its_topic_with_the_symbol(tmp_path, tiny, kafka, topic):
    await create_topics(kafka, {topic: 1, f"{topic}.alerts": 1})
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await api.ok("PUT", "/v1/subscriptions/s", {"topics": [topic], "session_id": "{symbol}-1m", "profile": FIRES})
        assert (await api.error("PUT", "/v1/alerts/up", {"when": "close > 100", "topic": topic}))[0] == 422
        alert = {"when": "close > 100", "topic": f"{topic}.alerts", "subscription": "s"}
        await api.ok("PUT", "/v1/alerts/up", alert | PAST)
        await api.ok("PUT", path("pushed"), FIRES)
        await push(api, 101, session="pushed")
        async with AIOKafkaProducer(bootstrap_servers=kafka) as producer:
            await producer.send_and_wait(topic, json.dumps([record(0, 102), record(1, 99)]).encode(), b"SPY")
        async with AIOKafkaConsumer(f"{topic}.alerts", bootstrap_servers=kafka, auto_offset_reset="earliest") as reader:
            (messages,) = (await eventually(lambda: reader.getmany(timeout_ms=200))).values()
    alert = json.loads(messages[0].value)
    assert (messages[0].key, alert["symbol"], alert["inputs"]) == (b"SPY-1m", "SPY", {"close": 102})


async def test_a_past_firing_is_kept_and_streamed_and_pages_nobody(api, receiver):
    created = datetime.fromisoformat((await add(api, receiver, deliver_past=False))["created"])
    async with api.listen("alerts=only") as listener:
        await push(api, 101, 99)
        await api.push("SPY", [{"time": (created + timedelta(seconds=1)).isoformat(), "close": 102}], wait=False)
        assert [(await listener())["past"] for _ in range(2)] == [True, False]
    assert closes(await receiver.until_taken(1)) == [102]
    assert [each["past"] for each in (await api.ok("GET", path("SPY", "history?kind=alert")))["answers"]] == [
        True,
        False,
    ]
    assert [each["past"] for each in (await api.ok("GET", "/v1/firings"))["firings"]] == [False, True]
