"""Several sessions get the same records, broadcasts and counts, however these fall into messages, polls and batches."""

import asyncio
import json
from collections import Counter

from aiokafka import ConsumerRecord
from hypothesis import example, given, settings
from hypothesis import strategies as st

from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.store.embedded import EmbeddedStore
from headstart.ingest.kafka.dispatch import Dispatcher
from headstart.ingest.kafka.poll import Poll, empty_feed
from headstart.ingest.kafka.poll_writer import PollWriter
from headstart.schemas.mutations import Append, PutProfile
from headstart.schemas.profile import Profile
from headstart.schemas.subscriptions import StoredSubscription, SubscriptionInfo
from headstart.sessions.state import window
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.horizon import Horizon
from tests.support.data import apply
from tests.support.stores import commit

NOON, FUTURE, DAY = 1710331200, 4070908800, 86400
PROFILE = Profile(window=4, hop=2, max_rollback=40, interval_s=60, headlines={"count": 3})
STORED = StoredSubscription(generation="1", subscription=SubscriptionInfo(name="s", topics=["t"], profile=PROFILE))

times = st.one_of(st.integers(0, 40).map(lambda step: NOON + 15 * step), st.sampled_from([NOON, NOON + 60, FUTURE]))
symbols, prices = st.sampled_from("AB"), st.integers(1, 5)
minutes = times.map(lambda time: time - time % 60)
bars = st.fixed_dictionaries({"symbol": symbols, "time": minutes, "close": prices})
trades = st.fixed_dictionaries(
    {"symbol": symbols, "time": times, "price": prices, "size": st.just(1)}, optional={"id": st.integers(1, 30)}
)
addressees = st.sampled_from([["A"], ["B", "A"], ["*"], ["*", "B"]])
headlines = st.fixed_dictionaries({"symbols": addressees, "time": times, "text": st.sampled_from("xyz")})
junk = st.sampled_from([{"time": NOON}, 7, {"type": "heartbeat"}])
sizes = st.lists(st.integers(1, 8), min_size=1, max_size=5)


def cut(items, lengths):
    parts, start = [], 0
    while start < len(items):
        parts.append(items[start : (start := start + lengths[len(parts) % len(lengths)])])
    return parts


class Sessions:
    """An owner with no model, which keeps its sessions in a real store."""

    def __init__(self, store):
        self.store, self.states = store, {}

    async def mutate(self, session_id, mutation, key=None):
        state, outcome = apply(self.states.get(session_id) or Checkpoint(id=session_id), mutation)
        self.states[session_id] = state
        await commit(self.store, await self.store.acquire(session_id, "me", 60), state)
        return outcome


def messages_of(values, start=0, topic="t"):
    return [
        ConsumerRecord(topic, 0, offset, 0, 0, None, json.dumps(value).encode(), None, 0, 0, ())
        for offset, value in enumerate(values, start)
    ]


async def poll_of(messages):
    return await Poll.of(await Dispatcher(STORED.subscription, DAY).decode(messages))


async def by_kafka(folder, polls):
    store, counts = EmbeddedStore(folder), Counter()
    writer = PollWriter(STORED, Subscriptions(store), owner := Sessions(store))
    for messages in polls:
        poll = await poll_of(messages)
        await writer.write(poll, empty_feed(STORED, 0), lambda: asyncio.sleep(0))
        assert poll.unaccounted() == 0
        counts += poll.counts["t:0"]
    await store.close()
    return owner.states, counts


def by_http(session_id, records, lengths):
    state, _ = apply(Checkpoint(id=session_id), PutProfile(profile=PROFILE))
    for batch in cut(records, lengths):
        if any(record["time"] != FUTURE for record in batch):
            state, outcome = apply(state, Append(records=batch), Horizon.from_now(DAY))
            assert sum(outcome.tally.values()) == len(batch)
    return state


def addressed(session_id, records):
    return [each for each in records if {session_id, "*"} & set(each.get("symbols") or [each["symbol"]])]


def seen(state):
    shown = window.visible(state)
    return shown, window.headlines_beside(shown, state), state.records, state.trading and state.trading.open_bars


@settings(max_examples=60)
@given(st.lists(st.one_of(bars, trades, headlines, junk), max_size=30), sizes, sizes, sizes)
@example([{"symbols": ["*"], "time": NOON, "text": "x"}, {"symbol": "A", "time": NOON, "close": 1}], [1], [1], [1])
def test_any_messages_polls_and_batches_give_the_same_sessions(tmp_path_factory, sent, per_message, per_poll, batch):
    messages = messages_of(cut(sent, per_message))
    # The last poll comes twice, as it does after a crash.
    polls = cut(messages, per_poll)
    split, _ = asyncio.run(by_kafka(tmp_path_factory.mktemp("split"), polls + polls[-1:]))
    whole, counts = asyncio.run(by_kafka(tmp_path_factory.mktemp("whole"), [messages_of([sent])]))
    records = [each for each in sent if isinstance(each, dict) and each.keys() & {"symbol", "symbols"}]
    timely = [each for each in records if each["time"] != FUTURE]
    named = {symbol for each in timely for symbol in each.get("symbols") or [each["symbol"]]} - {"*"}
    assert split.keys() == whole.keys() == named
    for name in named:
        assert seen(split[name]) == seen(whole[name]) == seen(by_http(name, addressed(name, records), batch))
    reached = counts["applied"] + counts["duplicate"] + counts["late"]
    assert reached == sum(len(addressed(name, timely)) for name in named)
    assert counts["read"] == reached + counts["filtered"] + counts["dead_lettered"] >= len(sent)
