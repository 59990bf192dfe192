"""What real feeds do to alerts, through a server and a real broker: wrong zones, years of history, open candles."""

import time
from datetime import datetime

import pytest

from tests.ingest.kafka.test_backlogs import write
from tests.ingest.kafka.test_consumer import counted, subscribe
from tests.ingest.kafka.test_isolation import letters_of, rebuilt
from tests.ingest.recognition.test_candles import CANDLES, FINISHED, MARKED, UPDATED
from tests.support.api import eventually, path, serving
from tests.support.receiver import receiving

DAY = 86_400


@pytest.fixture
async def receiver():
    async with receiving() as receiver:
        yield receiver


@pytest.fixture
async def api(tmp_path, tiny, kafka, receiver):
    async with serving(tmp_path, tiny, kafka=kafka, allow_webhook=(receiver.host,)) as api:
        yield api


async def firings(api, session_id="SPY"):
    return (await api.ok("GET", path(session_id, "history?kind=alert")))["answers"]


def seconds(shown):
    return datetime.fromisoformat(shown).timestamp()


@pytest.mark.parametrize("way", ["kafka", "http"])
async def test_a_record_from_a_wrong_zone_is_refused_and_spoils_no_alert(api, receiver, kafka, topic, way):
    now = int(time.time())
    wrong = [{"time": now + 9 * 3600, "close": 80}, {"time": now + 9 * 3600, "text": "Acme is sold"}]
    real = [{"time": now - 60 * (150 - n), "close": 85 if n % 10 == 5 else 100} for n in range(150)]
    alert = {"when": "close < 90", "cooldown_s": 300, "webhook": receiver.url, "deliver_past": True}
    await api.ok("PUT", "/v1/alerts/dip", alert)
    if way == "kafka":
        await write(kafka, topic, wrong + real)
        await subscribe(api, topic, dead_letters=f"{topic}-dead")
        assert +await counted(api, topic, 152) == {"applied": 150, "dead_lettered": 2}
        async with letters_of(kafka, topic) as next_reason:
            reasons = [await next_reason() for _ in wrong]
    else:
        await api.ok("PUT", path("SPY"), {})
        reasons = [(await api.error("POST", path("SPY", "records"), {"records": [each]}))[2] for each in wrong]
        await api.push("SPY", real, wait=False)
    assert all("time zone is probably wrong" in reason for reason in reasons)
    assert sorted(seconds(each["time"]) for each in await receiver.until_taken(15)) == [r["time"] for r in real[5::10]]
    assert (len(await firings(api)), (await api.ask(expression="close"))["value"]) == (15, 100)


async def test_history_from_earliest_pages_nobody_nor_does_its_rebuild_and_a_live_bar_does(api, receiver, kafka, topic):
    now = int(time.time()) // 2 * 2  # a minute's last second would be a bar's end
    await api.ok("PUT", "/v1/alerts/dip", {"when": "close < 90", "webhook": receiver.url})
    await write(kafka, topic, [{"time": now - DAY * (600 - n), "close": 100 if n % 2 else 85} for n in range(562)])
    await subscribe(api, topic, start="earliest")
    assert +await counted(api, topic, 562) == {"applied": 562}
    assert (await rebuilt(api, "SPY"))["state"] == "done"
    await write(kafka, topic, [{"time": now, "close": 80}])
    await eventually(lambda: any(each["inputs"] == {"close": 80} for each in receiver.taken))
    assert [each["past"] for each in await firings(api)] == [True] * 281 + [False]
    assert len(receiver.received) == 1


async def test_an_unfinished_candle_fires_nothing_and_a_candle_stands_at_its_start(api, kafka, topic):
    for name, when in (("spike", "close > 105"), ("up", "close > 100")):
        await api.ok("PUT", f"/v1/alerts/{name}", {"when": when})
    candles = [MARKED["okx"](*candle) for candle in CANDLES]
    klines = [UPDATED["mexc"](start) for start, _ in FINISHED]
    for name, messages, closes in (("okx", candles, [100, 101]), ("mexc", klines, [101, 101])):
        await write(kafka, f"{topic}-{name}", messages)
        await subscribe(api, f"{topic}-{name}", session_id=f"{name}:{{symbol}}")
        assert (await counted(api, f"{topic}-{name}", len(messages)))["applied"] == 2
        listed = (await api.ok("GET", "/v1/sessions"))["sessions"]
        (session_id,) = (each["id"] for each in listed if each["id"].startswith(name))
        bars = (await api.ok("GET", path(session_id, "window")))["bars"]
        assert [seconds(bar["time"]) for bar in bars] == [start for start, _ in FINISHED]
        assert [bar["close"] for bar in bars] == closes
        assert [(each["name"], each["inputs"]) for each in await firings(api, session_id)] == [("up", {"close": 101})]
