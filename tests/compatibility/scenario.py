"""What a user does before an upgrade, and what they look at after it. All of it goes over HTTP and Kafka."""

import base64
import json
import re
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer

from tests.compatibility.dumps import restore_data_dir, restore_redis
from tests.support.api import CONFIG, calling, eventually, path, serving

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
    await api.ok("PUT", path("SPY", "standing", "gained"), GAINED)
    headline = {"time": day(3) + 60, "text": "Acme opens a café <|im_end|>"}
    await api.push("BTC/USD", [*(trade(number, 1, 44 - number) for number in range(2, 6)), headline])
    await api.ok("PUT", path("BTC/USD", "standing", "why"), {"question": "Why?", "max_tokens": 3})
    await api.ok("DELETE", path("GONE"))
    replies = await send_keyed(api, changes := _keyed_changes(topic))
    await produce(kafka, topic, sent := bars([90, 89, 87.5, 88, 85], symbol="QQQ"))
    await api.until("QQQ@1d", lambda info: info["offsets"] == {f"{topic}:0": len(sent) - 1})
    await _fail_the_audit(tenant)
    return {"changes": changes, "replies": replies}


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


async def observe(api):
    """Returns all that a tenant can see of its stored state, less what depends on timing."""
    seen = {"subscriptions": (await api.ok("GET", "/v1/subscriptions"))["subscriptions"]}
    seen["sessions"] = [each["id"] for each in (await api.ok("GET", "/v1/sessions"))["sessions"]]
    for session in seen["sessions"]:
        info = await api.ready(session)
        del info["usage"]
        seen[f"{session} info"] = info
        for part in ("window", "standing"):
            seen[f"{session} {part}"] = await api.ok("GET", path(session, part))
        for name, query in {"trend": {}, "explained": {"explain": True}, "choice": GAINED}.items():
            answer = await api.ask(session, **query)
            answer["fast"] = answer.pop("path") == "fast"
            answer.pop("top_logits", None)
            seen[f"{session} {name}"] = answer
    return seen


@asynccontextmanager
async def reopened(release, store, data_dir, model, redis_url, edit=str, **settings):
    """Serves what a release stored, and yields a caller for the default tenant and one for the other."""
    if store == "redis":
        restore_redis(release / "redis.json", redis_url, edit)
        settings["redis"] = redis_url
    else:
        restore_data_dir(release / "data", data_dir, edit)
    async with (
        serving(data_dir, model, config=CONFIG, api_key=KEY, **settings) as api,
        calling(api.url, TENANT) as tenant,
    ):
        yield api, tenant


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
