"""The four ways in which a feed reaches a session, each through the product's code, in random batches and with kills.

Each takes records as JSON objects in their order of arrival, and gives a `Result`. The broker is a dictionary, and the
model a rule.
"""

import asyncio
import json
from contextlib import asynccontextmanager
from itertools import count, groupby
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from aiokafka import ConsumerRecord, TopicPartition

from headstart.alerts.rule import Rule
from headstart.backtest import run
from headstart.backtest.setup import Setup
from headstart.infra.kafka.broker import Broker
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.store.embedded import EmbeddedStore
from headstart.ingest.files.context import Hints
from headstart.ingest.files.reader import read_files
from headstart.ingest.kafka import rebuild
from headstart.ingest.kafka.decoded import source_of
from headstart.ingest.kafka.dispatch import Dispatcher
from headstart.ingest.kafka.merge import Lane, Merge
from headstart.ingest.kafka.poll import Poll, empty_feed
from headstart.ingest.kafka.poll_writer import PollWriter
from headstart.ingest.replay import Replay
from headstart.schemas.alerts import Alert
from headstart.schemas.mutations import Append, Feed
from headstart.schemas.profile import Profile
from headstart.schemas.queries import StandingQuery
from headstart.schemas.subscriptions import SubscriptionInfo
from headstart.sessions.state.checkpoint import Checkpoint
from tests.support.core import INTERPRETER, Driven, by_first_word
from tests.support.stores import commit

MAX_FUTURE_SECONDS = 300
FUTURE = 4_070_908_800
PARTITIONS = [TopicPartition(topic, number) for topic in ("news", "prices") for number in (0, 1)]


class Settings(NamedTuple):
    profile: dict
    standing: dict
    alerts: list
    """Their conditions. They are called a0, a1 and so on."""
    cooldown_s: float = 0


class Result(NamedTuple):
    checkpoint: Checkpoint
    answers: dict
    firings: list
    known: list
    """For each firing, the records that the session had been given by then."""


class _Worker:
    """The session's owner. After a commit, the model may judge some stories or all, and the worker may be killed."""

    def __init__(self, settings, draws):
        self.session = Driven(
            settings.alerts, standing=settings.standing, profile=settings.profile, cooldown_s=settings.cooldown_s
        )
        self._draws, self._given, self._known = draws, [], []

    def take(self, mutation, records):
        self._given += records
        self.session.apply(mutation)
        for step in self._draws.choices(["kill", 1, None], k=self._draws.randint(0, 3)):
            self.session.restart() if step == "kill" else self.session.judge(step)
        self._note_firings()
        return self.session.outcome

    def finish(self):
        self.session.judge()
        self._note_firings()
        return Result(self.session.checkpoint, self.session.state.answers.results, self.session.firings, self._known)

    def _note_firings(self):
        self._known += [list(self._given)] * (len(self.session.firings) - len(self._known))


def by_http(records, settings, draws, _folder):
    """A client sends a batch again if it got no reply."""
    worker = _Worker(settings, draws)
    for batch in _batches(records, draws, max(6, len(records) // 8)):
        for _ in range(draws.choice([1, 1, 2])):
            worker.take(Append.model_validate({"records": batch}), batch)
    return worker.finish()


def by_kafka(records, settings, draws, folder):
    async def read():
        async with _subscribed(records, settings, draws, folder) as kafka:
            await kafka.consume(len(kafka.messages))
            return kafka.worker.finish()

    return asyncio.run(read())


def by_rebuild(records, settings, draws, folder):
    """The subscription has read none of the messages, or some, or all."""

    async def read():
        async with _subscribed(records, settings, draws, folder) as kafka:
            await kafka.consume(draws.choice([0, draws.randint(0, len(kafka.messages))]))
            await kafka.rebuild()
            return kafka.worker.finish()

    return asyncio.run(read())


def by_back_test(records, settings, draws, folder):
    """A file may have its newest row first, and has one from the future. What was known at a firing is left open."""
    paths = []
    for name, rows in groupby(sorted(records, key=_topic_of), _topic_of):
        rows = list(rows)
        times = [row["time"] for row in rows]
        if "close" not in rows[0] and (times == sorted(times, reverse=True) or draws.random() < 0.3):
            rows = sorted(rows, key=lambda row: row["time"])[:: -1 if len(set(times)) > 1 else 1]
        rows.insert(draws.randint(0, len(rows)), rows[0] | {"time": FUTURE})
        paths.append(folder / f"{name}.jsonl")
        paths[-1].write_text("\n".join(json.dumps(row | {"symbol": "SPY"}) for row in rows))
    profile = Profile(window=4, **settings.profile)
    standing = {name: StandingQuery(**query) for name, query in settings.standing.items()}
    rules = [Rule(f"a{n}", Alert(when=when, cooldown_s=settings.cooldown_s)) for n, when in enumerate(settings.alerts)]
    answerer = SimpleNamespace(
        interpreter=INTERPRETER,
        read_stories=lambda _state, _plan, owed: [(each, dict.fromkeys(of, by_first_word(each))) for each, of in owed],
    )
    notes = []
    replay = Replay(*read_files(paths, Hints(max_future_seconds=MAX_FUTURE_SECONDS), notes.append, profile.interval_s))
    assert sum("skipped 1 (dated more than 300 s ahead" in note for note in notes) == len(paths)
    with patch.object(run, "RECORDS_A_JUDGED_COMMIT", draws.randint(1, max(6, len(records) // 8))):
        (ran,) = run.run_all(replay, Setup(profile, standing, rules), answerer, {}, lambda _: None)
    answers = {name: results[-1] for name, results in ran.answers.items()}
    return Result(ran.state, answers, [each.firing for each in ran.fired], [None] * len(ran.fired))


WAYS = {"http": by_http, "kafka": by_kafka, "rebuild": by_rebuild, "back-test": by_back_test}


@asynccontextmanager
async def _subscribed(records, settings, draws, folder):
    subscriptions = Subscriptions(store := EmbeddedStore(folder))
    profile = {"window": 4, **settings.profile}
    await subscriptions.put(
        SubscriptionInfo(name="s", topics=["news", "prices"], profile=profile, standing=settings.standing)
    )
    try:
        yield _Kafka(subscriptions, await subscriptions.get("s"), records, _Worker(settings, draws), draws)
    finally:
        await store.close()


class _Kafka:
    """Two topics of two partitions. Records of one time share a partition, which keeps their order."""

    def __init__(self, subscriptions, stored, records, worker, draws):
        self._subscriptions, self._stored, self._records, self._draws = subscriptions, stored, records, draws
        self.worker, self.messages, self._logs = worker, [], {source_of(each): [] for each in PARTITIONS}
        sent_at = count()
        for partition, alike in groupby(records, _partition_of):
            for batch in _batches(list(alike), draws, 3):
                log, value = self._logs[source_of(partition)], json.dumps(batch).encode()
                log.append(ConsumerRecord(*partition, len(log), next(sent_at), 0, b"SPY", value, None, 0, 0, ()))
                self.messages.append(log[-1])

    async def mutate(self, _session_id, mutation, key=None):
        if not isinstance(mutation, Feed):
            return self.worker.take(mutation, self._records)
        messages = (self._logs[source_of(each)][each.offset] for each in mutation.deliveries)
        return self.worker.take(mutation, [record for each in messages for record in json.loads(each.value)])

    async def consume(self, until):
        """Messages come as it reads. After a kill it starts from offsets that are a poll or more behind."""
        draws, most = self._draws, max(6, until // 8)
        sent, resume, merge = 0, dict.fromkeys(self._logs, 0), None
        while not merge or sent < until or merge.backlog:
            if not merge or draws.random() < 0.1:
                merge = Merge({source: Lane(offset) for source, offset in resume.items()})
                dispatcher = Dispatcher(self._stored.subscription, MAX_FUTURE_SECONDS)
                writer = PollWriter(self._stored, self._subscriptions, self)
            sent = min(until, sent + draws.choice([1, draws.randint(0, most), 5 * most]))
            for source, lane in merge.lanes.items():
                lane.end = sum(message.timestamp < sent for message in self._logs[source])
                fetched = self._logs[source][lane.position : lane.end][: draws.randint(0, most)]
                lane.add(await dispatcher.decode(fetched))
            await dispatcher.rank_again(merge.lanes.values())
            poll = await Poll.of(merge.release())
            await writer.write(poll, empty_feed(self._stored, 0), lambda: asyncio.sleep(0))
            assert (poll.unaccounted(), poll.problems) == (0, {})
            if draws.random() < 0.7:
                resume = {source: lane.released for source, lane in merge.lanes.items()}

    async def rebuild(self):
        store, positions = self._subscriptions.store, {}
        await commit(store, await store.acquire("SPY", "me", 60), self.worker.session.checkpoint)

        async def fetch(_consumer, rooms, _wait_ms):
            polled = {}
            for partition in rooms:
                log = self._logs[source_of(partition)]
                polled[partition] = log[positions[partition] :][: self._draws.randint(0, max(6, len(log) // 8))]
                positions[partition] += len(polled[partition])
            return polled

        @asynccontextmanager
        async def topics(_broker):
            yield SimpleNamespace(partitions=_later(lambda _: PARTITIONS), ids=_later(lambda _: {}))

        consumer = SimpleNamespace(
            start=_later(lambda: None),
            assign=lambda _: None,
            seek=positions.__setitem__,
            position=_later(positions.get),
            beginning_offsets=_later(lambda partitions: dict.fromkeys(partitions, 0)),
            end_offsets=_later(lambda partitions: {each: len(self._logs[source_of(each)]) for each in partitions}),
        )
        broker = {"fetch": fetch, "Topics": topics, "new_consumer": lambda *_, **__: consumer}
        with patch.multiple(rebuild, close_consumer=_later(lambda _: None), **broker):
            rebuilder = rebuild.Rebuilder(Broker("unused"), self._subscriptions, self, "me", MAX_FUTURE_SECONDS)
            assert await rebuilder._rebuild("SPY") == len(self._records)


def _later(function):
    async def called(*arguments):
        return function(*arguments)

    return called


def _topic_of(record):
    return "news" if "text" in record else "prices"


def _partition_of(record):
    return TopicPartition(_topic_of(record), record["time"] // 60 % 2)


def _batches(records, draws, most):
    start = 0
    while start < len(records):
        yield records[start : (start := start + draws.randint(1, most))]
