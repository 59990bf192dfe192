"""No dead letter is lost while its topic refuses writes, against a real broker."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from headstart.infra.kafka import waiting_letters
from headstart.infra.kafka.broker import Broker
from headstart.infra.kafka.subscription_warnings import SubscriptionWarnings
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.kafka.waiting_letters import WaitingLetters
from headstart.infra.store.embedded import EmbeddedStore
from headstart.ingest.kafka import dead_letters
from headstart.ingest.kafka.dead_letters import DeadLetters
from headstart.ingest.kafka.feeds import Feeds
from headstart.local.processes import local_server
from headstart.schemas.errors import Unavailable
from headstart.schemas.subscriptions import SubscriptionInfo
from tests.ingest.kafka.test_any_way_in import DAY, STORED, Sessions, messages_of, poll_of
from tests.ingest.kafka.test_backlogs import until_read, write
from tests.ingest.kafka.test_consumer import counted, subscribe
from tests.support.api import calling, eventually
from tests.support.data import record
from tests.support.servers import create_topics, kafka_admin


@pytest.fixture
async def subscriptions(tmp_path, kafka, topic):
    """Has one, whose dead-letter topic takes no message of the size of a letter."""
    await create_topics(kafka, {f"{topic}-dead": 1}, {"max.message.bytes": "10"})
    subscriptions = Subscriptions(store := EmbeddedStore(tmp_path))
    await subscriptions.put(SubscriptionInfo(name=topic, topics=[topic], dead_letters=f"{topic}-dead"))
    yield subscriptions
    await store.close()


@asynccontextmanager
async def worker(kafka, subscriptions):
    """It ends as at a kill: its tasks are cancelled, and only the store is left."""
    (consuming := asyncio.Event()).set()
    async with Feeds(Broker(kafka), subscriptions, Sessions(subscriptions.store), "w", DAY).running(consuming):
        yield


async def warning_with(subscriptions, topic, text):
    warnings = SubscriptionWarnings(subscriptions.store, await subscriptions.get(topic))

    async def found():
        return next((each for each in await warnings.all() if text in each), None)

    return await eventually(found)


async def letters_once_mended(kafka, topic, count):
    async with kafka_admin(kafka) as admin:
        resource = ConfigResource(ConfigResourceType.TOPIC, f"{topic}-dead", {"max.message.bytes": "1000000"})
        await admin.alter_configs([resource])
    async with AIOKafkaConsumer(f"{topic}-dead", bootstrap_servers=kafka, auto_offset_reset="earliest") as consumer:
        return [json.loads((await eventually(consumer.getone)).value) for _ in range(count)]


async def until_all_clear(subscriptions, topic):
    stored = await subscriptions.get(topic)

    async def all_clear():
        waiting = await WaitingLetters(subscriptions.store, stored).labels()
        return not waiting and not await SubscriptionWarnings(subscriptions.store, stored).all()

    await eventually(all_clear)


async def test_letters_outlast_a_kill_with_a_warning_and_good_records_go_on(tmp_path, tiny, kafka, topic):
    await create_topics(kafka, {f"{topic}-dead": 1}, {"max.message.bytes": "10"})
    arguments = ["serve", "--model", tiny, "--pool-mb", 1, "--data-dir", tmp_path, "--kafka", kafka]
    bad, warning = [f"bad {number}" for number in range(200)], "200 dead letter(s) wait in the store: cannot write to"

    async def until_warned(api, wanted):
        async def check():
            return (warning in (await api.send("GET", f"/v1/subscriptions/{topic}/warnings")).text) == wanted

        await eventually(check)

    await write(kafka, topic, [*bad, record(0)])
    with local_server(arguments) as server:
        async with calling(server.url) as api:
            await subscribe(api, topic, dead_letters=f"{topic}-dead")
            await until_warned(api, True)
            await write(kafka, topic, [record(1)])
            assert +await counted(api, topic, 202) == {"applied": 2, "dead_lettered": 200}
        server.process.kill()
    with local_server(arguments) as server:
        async with calling(server.url) as api:
            await until_warned(api, True)
            assert await letters_once_mended(kafka, topic, 200) == bad
            await until_warned(api, False)


async def test_no_offset_passes_a_letter_for_which_the_store_has_no_room(kafka, topic, subscriptions, monkeypatch):
    monkeypatch.setattr(waiting_letters, "MOST_BYTES", 1)
    async with worker(kafka, subscriptions):
        await write(kafka, topic, ["first"])
        await warning_with(subscriptions, topic, "reading stops")
        await write(kafka, topic, [["second", record(0)]])
        await eventually(subscriptions.store.sessions)
    assert (await subscriptions.counts(topic)).read == 1
    async with worker(kafka, subscriptions):
        assert await letters_once_mended(kafka, topic, 2) == ["first", ["second", record(0)]]
        await until_all_clear(subscriptions, topic)
        assert (await until_read(subscriptions, topic, 3)).dead_lettered == 2


async def test_a_letter_that_the_topic_refuses_does_not_repeat_the_others_and_small_bundles_are_joined(
    tmp_path, monkeypatch
):
    store, taken, refused = EmbeddedStore(tmp_path), [], [b'"2"']

    @asynccontextmanager
    async def producer(*_):
        async def send(letters):
            taken.extend(int(json.loads(each.value)) for each in letters if each.value not in refused)
            if any(each.value in refused for each in letters):
                raise Unavailable("too large")

        yield send

    monkeypatch.setattr(dead_letters, "producer", producer)
    letters, waiting = DeadLetters(Broker("unused"), store, STORED), WaitingLetters(store, STORED)
    for values in ["123", *([str(number)] for number in range(4, 100))]:
        await letters.keep(await poll_of(messages_of(values)), bool)
    for _ in range(5):
        with pytest.raises(Unavailable):
            await letters.forward(lambda: True)
    assert (taken, [each.letters for each in (await waiting.labels()).values()]) == ([1, 3, 1], [3, 96])
    refused.clear()
    forwarding = asyncio.create_task(letters.forward(lambda: True))
    await eventually(lambda: 99 in taken)
    forwarding.cancel()
    with suppress(asyncio.CancelledError):
        await forwarding
    await store.close()
    assert taken[3:] == list(range(2, 100))
