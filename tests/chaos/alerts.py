"""Two alerts on the steady load, their receivers, and reads of the sessions' history."""

import json
import math
import random
import time

from aiokafka import AIOKafkaConsumer, TopicPartition

from tests.chaos import alert_checker
from tests.chaos.load import KAFKA_FED, SESSIONS, number_at
from tests.chaos.stage import watch
from tests.support.api import eventually, path
from tests.support.data import START
from tests.support.receiver import SECRET
from tests.support.servers import create_topics

TOPIC = "alerts"
STANDING = {
    "last": {"expression": "close"},
    "news": {"question": "Good or bad?", "choices": ["good", "bad"], "about": "headline"},
}
HIGH = f"close >= {alert_checker.HIGH}"
REFUSED_SHARE = 0.05
# A row is numbered a moment before it is written, so each read starts before the last one did.
OVERLAP_SECONDS = 30
# After a loss, new firings wait behind the repeats of all earlier ones.
DELIVERY_SECONDS = 120


async def history_of(load, session, since=START):
    entries, route, following = [], path(session, f"history?by=published&from={since}"), ""
    while following is not None:
        page = (await load.request("GET", route + following)).raise_for_status().json()
        entries, following = entries + page["answers"], page["next"] and f"&next={page['next']}"
    return entries


class Alerts:
    def __init__(self, stage):
        self._stage, self._load, self._draws = stage, stage.load, random.Random(0)
        self.receivers, self._read_at = stage.cluster.receivers, time.time()
        self._offset = 0

    async def start(self):
        """`high` fires in commits. `news` has the same bars, but waits for the model to judge each headline."""
        stage, load = self._stage, self._load
        await create_topics(stage.cluster.kafka, {TOPIC: 1})
        await self.receivers["side"].start()
        (await load.request("PATCH", "/v1/subscriptions/s", {"standing": STANDING})).raise_for_status()
        await eventually(lambda: len(load.headlines) == len(KAFKA_FED))
        await stage.settle("the first headlines")
        for name, when, sessions, more in (
            ("high", HIGH, SESSIONS, {"topic": TOPIC}),
            ("news", f'{HIGH} and not certified("news")', KAFKA_FED, {}),
        ):
            self.receivers[name].status_of = self._take
            await self.receivers[name].start()
            alert = {"when": when, "sessions": sessions, "webhook": self.receivers[name].url, "secret": SECRET}
            (await load.request("PUT", f"/v1/alerts/{name}", alert | more | {"deliver_past": True})).raise_for_status()
            stage.note("watching", name=name, first={session: load.sent[session] + 3 for session in sessions})
        await self.note_history()

    async def note_history(self):
        since, self._read_at = self._read_at - OVERLAP_SECONDS, time.time()
        for session in KAFKA_FED:
            at, entries = time.monotonic(), await history_of(self._load, session, since)
            answers = [
                [each["version"], number_at(each["as_of"]), each["value"]] for each in entries if each["name"] == "last"
            ]
            fired = [number_at(each["as_of"]) for each in entries if each["name"] == "high"]
            self._stage.note("history", at=at, session=session, answers=answers, fired=fired)

    async def check(self):
        await self.until_delivered()
        await self.note_history()

    async def until_delivered(self):
        """Waits for the firings on all that was sent so far. What is still missing then counts as lost."""
        history, partition = self._stage.history, TopicPartition(TOPIC, 0)
        history.append(wait := {"note": "due", "sent": dict(self._load.sent), "until": math.inf})
        async with AIOKafkaConsumer(bootstrap_servers=self._stage.cluster.kafka) as reader:
            reader.assign([partition])
            reader.seek(partition, self._offset)

            async def missing():
                for message in (await reader.getmany(timeout_ms=500)).get(partition, ()):
                    self._note(json.loads(message.value), "topic")
                    self._offset = message.offset + 1
                return math.inf in alert_checker.undelivered(history).values()

            await watch(missing, lambda found: not found, DELIVERY_SECONDS)
        wait["until"] = time.monotonic()

    def _take(self, alert):
        if self._draws.random() < REFUSED_SHARE:
            return 500
        self._note(alert, "webhook")
        return 204

    def _note(self, alert, channel):
        fields = {name: alert[name] for name in ("name", "session", "id")}
        self._stage.note("fired", channel=channel, number=number_at(alert["as_of"]), **fields)
