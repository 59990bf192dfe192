"""Two alerts on the steady load, their receivers, and reads of the sessions' history."""

import asyncio
import json
import random
import time

from aiokafka import AIOKafkaConsumer, TopicPartition

from tests.chaos import alert_checker
from tests.chaos.load import KAFKA_FED, SESSIONS, number_at
from tests.chaos.stage import watch
from tests.support.api import eventually, path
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


class Alerts:
    def __init__(self, stage):
        self._stage, self._load, self._draws = stage, stage.load, random.Random(0)
        self.receivers, self._read_at = stage.cluster.receivers, time.time()

    async def start(self):
        """`high` fires in commits. `news` has the same bars, but waits for the model to judge each headline."""
        stage, load = self._stage, self._load
        await create_topics(stage.cluster.kafka, {TOPIC: 1})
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
            (await load.request("PUT", f"/v1/alerts/{name}", alert | more)).raise_for_status()
            stage.note("watching", name=name, first={session: load.sent[session] + 3 for session in sessions})
        await self.note_history()

    async def note_history(self):
        since, self._read_at = self._read_at - OVERLAP_SECONDS, time.time()
        for session in KAFKA_FED:
            at, entries, route = time.monotonic(), [], path(session, f"history?by=published&from={since}")
            following = ""
            while following is not None:
                page = (await self._load.request("GET", route + following)).raise_for_status().json()
                entries, following = entries + page["answers"], page["next"] and f"&next={page['next']}"
            answers = [
                [each["version"], number_at(each["as_of"]), each["value"]] for each in entries if each["name"] == "last"
            ]
            fired = [number_at(each["as_of"]) for each in entries if each["name"] == "high"]
            self._stage.note("history", at=at, session=session, answers=answers, fired=fired)

    async def until_delivered(self, channel="webhook", look=None):
        """Waits for the firings on all that was sent so far. The checker judges what is still missing then."""
        self._stage.note("due", channel=channel, sent=dict(self._load.sent))

        async def missing():
            await (look() if look else asyncio.sleep(1))
            return list(alert_checker.undelivered(self._stage.history, channel))

        await watch(missing, lambda found: not found)

    async def finish(self):
        await self.until_delivered()
        async with AIOKafkaConsumer(
            bootstrap_servers=self._stage.cluster.kafka, auto_offset_reset="earliest"
        ) as reader:
            reader.assign([TopicPartition(TOPIC, 0)])

            async def read():
                for messages in (await reader.getmany(timeout_ms=1000)).values():
                    for message in messages:
                        self._note(json.loads(message.value), "topic")

            await self.until_delivered("topic", read)

    def _take(self, alert):
        if self._draws.random() < REFUSED_SHARE:
            return 500
        self._note(alert, "webhook")
        return 204

    def _note(self, alert, channel):
        fields = {name: alert[name] for name in ("name", "session", "id")}
        self._stage.note("fired", channel=channel, number=number_at(alert["as_of"]), **fields)
