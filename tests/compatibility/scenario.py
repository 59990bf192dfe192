"""What a user does before an upgrade, over HTTP and Kafka. `desk.py` goes on from here."""

import base64
import json
import re

from aiokafka import AIOKafkaProducer

from tests.support.api import eventually, path

STORES = "embedded", "redis"
KEY, TENANT = "root", "acme"
DAY = 86400
# One more would change the reason that is stored for the shut gate, at a moment that nobody can wait for.
AUDITS_TO_SHUT = 5
PROFILE = {"window": 4}
GAINED = {"question": "Did it gain?", "choices": ["yes", "no"]}
# The timer that closes a quiet bar waits for the rest of its interval, so a day's bar outlasts any test.
DAILY = {"window": 4, "interval_s": DAY, "bar_format": "ohlcv", "figures": ["change", "range"], "flat_band": 0.5}


def day(number):
    return 1_699_920_000 + DAY * number


def bars(closes, first=0, **fields):
    return [{"time": day(number), "close": close, **fields} for number, close in enumerate(closes, first)]


def trade(number, second, price):
    return {"time": day(number) + second, "price": price, "size": 5, "id": f"{number}-{second}"}


def _keyed_changes(topic):
    """These are sent before the upgrade and again after it, each under the same idempotency key."""
    subscription = {"topics": [topic], "profile": PROFILE, "standing": {"gained": GAINED}, "session_id": "{symbol}@1d"}
    return [
        ("PUT", path("SPY", "standing", "gained"), GAINED),
        ("POST", path("BTC/USD", "records"), {"records": [{"time": day(5) + 9, "price": 43, "size": 2}]}),
        ("POST", path("SPY", "rollback"), {"records": 1}),
        ("PUT", f"/v1/subscriptions/{topic}", subscription),
    ]


async def send_keyed(api, changes):
    return [await api.ok(*change, headers={"Idempotency-Key": f"key-{n}"}) for n, change in enumerate(changes)]


async def use(api, tenant, kafka, topic):
    """Makes one of everything that is stored, and returns the keyed changes with their replies."""
    for session, profile in {"SPY": PROFILE, "BTC/USD": DAILY, "GONE": PROFILE}.items():
        await api.ok("PUT", path(session), profile)
        await api.push(session, bars([40, 41.5], open=40, high=42, low=39, volume=700))
    await api.push("SPY", bars([41, 42.25, 43, 44.5, 44, 46, 47.75, 12], first=2))
    headline = {"time": day(3) + 60, "text": "Acme opens a café <|im_end|>"}
    await api.push("BTC/USD", [*(trade(number, 1, 44 - number) for number in range(2, 6)), headline])
    await api.ok("PUT", path("BTC/USD", "standing", "why"), {"question": "Why?", "max_tokens": 3})
    await api.ok("DELETE", path("GONE"))
    replies = await send_keyed(api, changes := _keyed_changes(topic))
    await _feed(api, kafka, topic)
    await _fail_the_audit(tenant)
    return {"changes": changes, "replies": replies}


async def _feed(api, kafka, topic):
    """The subscription's alert fires on the last bar. Sessions that it makes later get the headline too."""
    await api.ok("PATCH", f"/v1/subscriptions/{topic}", {"standing": {"last": {"expression": "close"}}})
    await api.ok("PUT", "/v1/alerts/low", {"when": "close < 86", "subscription": topic})
    prices = bars([90, 89, 87.5, 88, 85], symbol="QQQ")
    sent = [*prices[:4], {"symbols": ["*"], "time": day(3) + 60, "text": "Rates stay as they are"}, prices[4]]
    for offset, record in enumerate(sent):
        await produce(kafka, topic, [record])
        await api.until("QQQ@1d", lambda info, offset=offset: info["offsets"] == {f"{topic}:0": offset})
        await api.ready("QQQ@1d")

    async def counted():
        return (await api.ok("GET", f"/v1/subscriptions/{topic}/counts"))["read"] == len(sent)

    await eventually(counted)


async def _fail_the_audit(api):
    """The model takes the minus signs of negative prices for a fall, though these rise."""
    await api.ok("PUT", path("SPY"), PROFILE | {"gate": {"audit_every": 1}})
    await api.push("SPY", bars([-100, -99, -98]))
    for count in range(1, AUDITS_TO_SHUT + 1):
        await api.push("SPY", bars([count - 98], first=count + 2))

        async def audited(count=count):
            return await api.metric("headstart_audits_total", outcome="wrong") == count

        await eventually(audited)
    await api.until("SPY", lambda info: info["shut"])


async def produce(kafka, topic, records):
    async with AIOKafkaProducer(bootstrap_servers=kafka) as producer:
        for record in records:
            await producer.send_and_wait(topic, json.dumps(record).encode())


async def topic_id(folder, topic):
    """Reads the id, in hexadecimal, from the files of a broker that is somewhere below this folder."""

    def written():
        files = folder.glob(f"*/log/{topic}-0/partition.metadata")
        return re.search(r"topic_id: (\S{22})", "".join(file.read_text() for file in files))

    return base64.urlsafe_b64decode((await eventually(written))[1] + "==").hex()
