"""The clients. They write and read through the gateways and Kafka alone, and note every call in the history.

Record n of a session is a bar, which moves its version, and a trade with no id. The trades all fall into one
open bar, so its volume adds up their sizes: one that is lost or doubled shows there for good.
"""

import asyncio
import itertools
import json
import random
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from datetime import datetime

import httpx2
from aiokafka import AIOKafkaProducer

from headstart.infra.tasks.background import stop
from tests.chaos.checker import size_of
from tests.chaos.floods import KEY
from tests.support.api import FIRES, NO_REUSE, eventually, path
from tests.support.data import START, record

PARTITIONS = {"bars": 4, "news": 3}
KAFKA_FED, HTTP_FED = ("K0", "K1", "K2", "K3"), ("H0", "H1")
SESSIONS = (*KAFKA_FED, *HTTP_FED)
YEAR = 366 * 86400
PROFILE = FIRES | NO_REUSE | {"interval_s": YEAR, "headlines": {"count": 1}}
TIMEOUT_MS, HANG_SECONDS, PAUSE_SECONDS = 20_000, 30, 0.25


def records_of(number):
    return [record(number, 100 + number * 37 % 11), {"time": 54 * YEAR, "price": 1, "size": size_of(number)}]


def number_at(as_of):
    return round((datetime.fromisoformat(as_of).timestamp() - START) / 60) if as_of else 0


class Load:
    def __init__(self, cluster, history, seed, pause=PAUSE_SECONDS):
        self._cluster, self._history, self._draws = cluster, history, random.Random(seed)
        self._http = httpx2.AsyncClient(
            trust_env=False, timeout=HANG_SECONDS, headers={"Authorization": f"Bearer {KEY}"}
        )
        self._pause_seconds = pause
        self.due, self.in_topic = Counter(), {topic: Counter() for topic in PARTITIONS}
        """What the subscription should have counted, and would count if it read each topic again."""
        self.sent, self.headlines = Counter(), Counter()
        self._producing, self._producer, self._tasks = asyncio.Lock(), None, []

    async def start(self):
        subscription = {"topics": list(PARTITIONS), "profile": PROFILE, "dead_letters": False}
        (await self.request("PUT", "/v1/subscriptions/s", subscription)).raise_for_status()
        await self.connect_producer()
        clients = [self._produce(), *map(self._push, HTTP_FED)]
        for session in SESSIONS:
            clients += [self._ask(session, "auto"), self._ask(session, "exact"), self._look(session)]
        self._tasks = [asyncio.create_task(client) for client in clients]

    async def connect_producer(self):
        if self._producer:
            await self._producer.stop()
        self._producer = AIOKafkaProducer(bootstrap_servers=self._cluster.kafka, enable_idempotence=True)
        await self._producer.start()

    def check_clients(self):
        for task in self._tasks:
            if task.done():
                task.result()

    async def close(self):
        await stop(*self._tasks)
        await self._http.aclose()
        if self._producer:
            await asyncio.wait([asyncio.ensure_future(self._producer.stop())], timeout=5)

    @asynccontextmanager
    async def quiet(self):
        """Nothing more goes to Kafka meanwhile."""
        async with self._producing:
            yield

    async def produce_round(self):
        sending = []
        for index, session in enumerate(KAFKA_FED):
            number = self.sent[session] + 1
            sending.append(await self.feed("bars", index, session, records_of(number), read=2))
            if number % 5 == 0:
                self.headlines[session] += 1
                # Just after this bar's close.
                headline = {"time": START + YEAR + 60 * number + 30, "text": f"news {number}"}
                sending.append(await self.feed("news", (index + 1) % PARTITIONS["news"], session, headline, read=1))
        await asyncio.gather(*sending)
        self.sent.update(KAFKA_FED)

    async def look(self, session):
        def seen(info):
            volume = info["open_bar"]["volume"] if info["open_bar"] else 0
            return {"last": number_at(info["as_of"]), "volume": volume, "records": info["records"]}

        return await self._call("look", session, "GET", path(session), None, seen)

    async def once(self, method, route, body=None):
        return await self._http.request(method, self._cluster.gateways[0].url + route, json=body)

    async def request(self, method, route, body=None):
        """Makes a call that is not part of the history, again and again while the service is unavailable."""

        async def attempt():
            with suppress(httpx2.TransportError):
                response = await self.once(method, route, body)
                if response.status_code != 503:
                    return response
            await asyncio.sleep(0.2)
            return None

        return await eventually(attempt, 2 * HANG_SECONDS)

    async def feed(self, topic, partition, session, value, **counts):
        """Sends to one of the main subscription's topics."""
        self.due.update(counts)
        self.in_topic[topic].update(counts)
        return await self.send(topic, partition, session, value)

    async def send(self, topic, partition, key, value):
        """Gives a future of the acknowledgement. Bytes and None are sent as they are."""
        encoded = value if isinstance(value, bytes | None) else json.dumps(value).encode()
        # Or aiokafka, on meeting a new topic, forgets the leaders of those that it knew from the start.
        self._producer.client.add_topic(topic)
        return await self._producer.send(topic, encoded, key.encode(), partition)

    async def _produce(self):
        while True:
            async with self._producing:
                await self.produce_round()
            await self._pause()

    async def _push(self, session):
        for number in itertools.count(1):
            request = "push", session, "POST", path(session, "records"), {"records": records_of(number)}
            while (
                status := (await self._call(*request, lambda _, n=number: {"last": n}, key=number))["status"]
            ) != 200:
                if status == 404:
                    await self._call("create", session, "PUT", path(session), PROFILE, lambda _: {})
                await self._pause()
            self.sent[session] = number
            await self._pause()

    async def _ask(self, session, mode):
        def seen(answer):
            return {"last": number_at(answer["as_of"]), "path": answer["path"]}

        while True:
            await self._call(
                mode, session, "POST", path(session, "query"), {"mode": mode, "timeout_ms": TIMEOUT_MS}, seen
            )
            await self._pause(1 if mode == "auto" else 2)

    async def _look(self, session):
        while True:
            await self.look(session)
            await self._pause(3)

    async def _pause(self, length=1):
        await asyncio.sleep(self._draws.uniform(0, 2 * length * self._pause_seconds))

    async def _call(self, kind, session, method, route, body, seen, key=None):
        call = {"kind": kind, "session": session, "invoked": time.monotonic()}
        url, headers = (
            self._draws.choice(self._cluster.gateways).url + route,
            {"Idempotency-Key": str(key)} if key else {},
        )
        try:
            response = await self._http.request(method, url, json=body, headers=headers)
            call["status"], reply = response.status_code, response.json()
            call |= {"version": reply["version"], **seen(reply)} if response.is_success else reply
        except httpx2.TimeoutException:
            call["status"] = "hung"
        except httpx2.TransportError:
            call["status"] = "unreachable"
        self._history.append(call | {"done": time.monotonic()})
        return call
