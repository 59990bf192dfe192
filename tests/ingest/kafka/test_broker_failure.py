import asyncio
from contextlib import ExitStack

import pytest

from headstart.infra.kafka.broker import Broker
from headstart.infra.tasks.background import in_background, repeat
from headstart.ingest.kafka.producer import KafkaMessage, producer
from headstart.local.processes import free_port
from headstart.schemas.errors import Unavailable
from tests.support.api import FIRES, PATIENCE_SECONDS, eventually, serving
from tests.support.data import bar, record
from tests.support.servers import kafka_broker


async def test_a_subscription_outlives_its_broker_and_nothing_hangs_on_a_dead_one(tmp_path, tiny, caplog, monkeypatch):
    monkeypatch.setattr("headstart.ingest.kafka.consumer.SILENCE_CHECK_SECONDS", 1)
    port = free_port()
    kafka = f"127.0.0.1:{port}"

    async def start(broker):
        await asyncio.to_thread(broker.enter_context, kafka_broker(tmp_path, port))

    async def feed(api, minute):
        async with producer(Broker(kafka), "bars") as send:
            await send([KafkaMessage(b"SPY", bar(minute).model_dump_json().encode())])
        await api.until("SPY", lambda info: info["records"] == minute + 1)

    with ExitStack() as broker:
        await start(broker)
        async with asyncio.timeout(3 * PATIENCE_SECONDS), serving(tmp_path, tiny, kafka=kafka) as api:
            subscription = {"topics": ["bars"], "profile": FIRES, "output": {"topic": "answers"}}
            await api.ok("PUT", "/v1/subscriptions/bars", subscription)
            await feed(api, 0)
            broker.close()
            await eventually(lambda: f"Kafka at {kafka} is unavailable" in caplog.text)
            await start(broker)
            await feed(api, 1)
            async with producer(Broker(kafka), "bars") as send:
                await send([KafkaMessage(b"QQQ", bar(0).model_dump_json().encode())])
                broker.close()
                await api.push("SPY", [record(2)])
                monkeypatch.setattr("headstart.ingest.kafka.producer.ACKNOWLEDGE_SECONDS", 0.5)
                with pytest.raises(TimeoutError):
                    await send([KafkaMessage(b"QQQ", bar(1).model_dump_json().encode())])
    with pytest.raises(Unavailable, match="cannot write"):
        await feed(api, 3)


async def test_a_stray_cancellation_does_not_end_a_repeating_task():
    rounds = []

    async def work():
        rounds.append(None)
        raise asyncio.CancelledError

    async with in_background(repeat("a task", work, 0)):
        await eventually(lambda: len(rounds) > 1)
