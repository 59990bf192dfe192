"""A partition that changes hands, or a subscription that changes, in the middle of a commit, against a real broker."""

import asyncio

from headstart.infra.kafka.broker import Broker
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.tasks.background import in_background
from headstart.ingest.kafka.consumer import Consumer
from headstart.ingest.kafka.feeds import RECONCILE_SECONDS, Feeds
from headstart.schemas.subscriptions import SubscriptionInfo
from tests.ingest.kafka.test_any_way_in import DAY, Sessions
from tests.ingest.kafka.test_topics import write
from tests.support.api import PATIENCE_SECONDS, eventually
from tests.support.data import records


async def test_a_partition_is_given_up_only_once_its_poll_is_counted(tmp_path, kafka, topic, monkeypatch):
    monkeypatch.setattr("headstart.ingest.kafka.consumer.REVOKE_SECONDS", PATIENCE_SECONDS)
    store, begun, go_on = EmbeddedStore(tmp_path), asyncio.Event(), asyncio.Event()

    class Slow(Sessions):
        async def mutate(self, *arguments):
            begun.set()
            await go_on.wait()
            return await super().mutate(*arguments)

    await write(kafka, topic, records(10))
    await (subscriptions := Subscriptions(store)).put(SubscriptionInfo(name=topic, topics=[topic]))
    consumer = Consumer(Broker(kafka), await subscriptions.get(topic), subscriptions, Slow(store), "w", DAY)
    async with in_background(consumer.run()):
        await eventually(begun.is_set)
        asyncio.get_running_loop().call_soon(go_on.set)
        await consumer.on_partitions_revoked([])
        counts = await subscriptions.counts(topic)
    await store.close()
    assert (counts.read, counts.applied) == (10, 10)


async def test_a_change_to_a_subscription_lets_the_commit_under_way_finish(tmp_path, kafka, topic, monkeypatch):
    monkeypatch.setattr("headstart.ingest.kafka.feeds.SETTLE_SECONDS", PATIENCE_SECONDS)
    store, landed, go_on, consuming = EmbeddedStore(tmp_path), asyncio.Event(), asyncio.Event(), asyncio.Event()

    class Slow(Sessions):
        async def mutate(self, *arguments):
            outcome = await super().mutate(*arguments)
            landed.set()
            await go_on.wait()
            return outcome

    async def counted():
        counts = await subscriptions.counts(topic)
        return counts.read and counts

    await write(kafka, topic, records(10))
    await (subscriptions := Subscriptions(store)).put(SubscriptionInfo(name=topic, topics=[topic]))
    consuming.set()
    async with Feeds(Broker(kafka), subscriptions, Slow(store), "w", DAY).running(consuming):
        await eventually(landed.is_set)
        await subscriptions.put(SubscriptionInfo(name=topic, topics=[topic], dead_letters=False))
        await asyncio.sleep(3 * RECONCILE_SECONDS)
        go_on.set()
        counts = await eventually(counted)
    await store.close()
    assert (counts.read, counts.applied) == (10, 10)
