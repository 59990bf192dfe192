"""Sessions are the same however their records fall into messages, polls and batches, and by whichever way they come."""

import asyncio
import json
from collections import Counter
from types import SimpleNamespace

from hypothesis import example, given, settings
from hypothesis import strategies as st

from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.subscriptions import Subscriptions
from headstart.ingest.files.context import Hints
from headstart.ingest.files.reader import read_files
from headstart.ingest.kafka.dispatch import Dispatcher
from headstart.ingest.kafka.poll import empty_feed
from headstart.ingest.kafka.poll_writer import BURST, PollWriter
from headstart.ingest.replay import Replay
from headstart.schemas.mutations import Append, PutProfile
from headstart.schemas.profile import Profile
from headstart.schemas.sessions import Checkpoint
from headstart.schemas.subscriptions import StoredSubscription, SubscriptionInfo
from headstart.sessions.state import mutations, window
from headstart.sessions.state.horizon import Horizon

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
        state, outcome = mutations.apply(self.states.get(session_id) or Checkpoint(id=session_id), mutation)
        self.states[session_id] = state
        await self.store.commit(await self.store.acquire(session_id, "me", 60), state)
        return outcome


def messages_of(values, start=0):
    return [
        SimpleNamespace(topic="t", partition=0, offset=offset, key=None, value=json.dumps(value).encode(), headers=())
        for offset, value in enumerate(values, start)
    ]


async def by_kafka(folder, polls):
    store, counts = EmbeddedStore(folder), Counter()
    writer = PollWriter(STORED, Subscriptions(store), owner := Sessions(store))
    for messages in polls:
        poll = await Dispatcher(STORED.subscription, DAY).sort(messages)
        await writer.write(poll, empty_feed(STORED, 0), lambda: asyncio.sleep(0))
        assert poll.unaccounted() == 0
        counts += poll.counts["t:0"]
    await store.close()
    return owner.states, counts


def by_http(session_id, records, lengths):
    state, _ = mutations.apply(Checkpoint(id=session_id), PutProfile(profile=PROFILE))
    for batch in cut(records, lengths):
        if any(record["time"] != FUTURE for record in batch):
            state, outcome = mutations.apply(state, Append(records=batch), None, Horizon.from_now(DAY))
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


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.integers(0, 15), prices), min_size=1, max_size=20), st.sampled_from([1, -1]), sizes, st.data()
)
def test_a_file_gives_the_sessions_that_its_rows_give_by_kafka_and_http(tmp_path_factory, ticks, step, lengths, data):
    rows = [
        {"symbol": "A", "time": NOON + 15 * tick, "price": price, "size": 1, "id": number}
        for number, (tick, price) in enumerate(sorted(ticks, key=lambda tick: tick[0]), 5)
    ]
    # Oldest or newest first, with those of one moment in any order, and one from the future anywhere.
    rows = sorted(data.draw(st.permutations(rows)), key=lambda row: step * row["time"])
    rows.insert(data.draw(st.integers(0, len(rows))), rows[0] | {"time": FUTURE, "id": 99})
    folder = tmp_path_factory.mktemp("file")
    (file := folder / "trades.jsonl").write_text("\n".join(map(json.dumps, rows)))

    async def replayed():
        replay = Replay(*read_files([file], Hints(max_future_seconds=DAY), notes.append))
        return [record async for batch in replay.batches(None) for _, record in batch]

    notes = []
    from_file = by_http("A", asyncio.run(replayed()), [5000])
    from_kafka, _ = asyncio.run(by_kafka(folder, cut(messages_of(rows), lengths)))
    assert seen(from_file) == seen(from_kafka["A"]) == seen(by_http("A", rows, lengths))
    assert any("skipped 1 (dated more than 86400 s ahead" in note for note in notes)


async def test_a_large_message_is_decoded_in_slices():
    turns, records = 0, [{"symbol": "A", "time": NOON + number, "text": "x"} for number in range(5000)]
    sorting = asyncio.create_task(Dispatcher(STORED.subscription, DAY).sort(messages_of([records])))
    while not sorting.done():
        turns += 1
        await asyncio.sleep(0)
    assert turns >= 25
    assert len(sorting.result().addressed["A"]) == 5000


async def test_a_burst_of_new_symbols_holds_up_no_session_that_exists_and_no_offset_passes_it(tmp_path):
    store, making, finished = EmbeddedStore(tmp_path), asyncio.Event(), []

    class Slow(Sessions):
        async def mutate(self, session_id, mutation, key=None):
            if session_id != "OLD":
                await making.wait()
            return await super().mutate(session_id, mutation)

    writer = PollWriter(STORED, Subscriptions(store), owner := Slow(store))
    burst = [f"NEW{number}" for number in range(BURST + 1)]
    done = asyncio.Event()
    for offset, names in enumerate([["OLD"], [*burst, "OLD"], ["NEW0", "OLD"], ["OLD"]]):

        async def finish(offset=offset):
            finished.append(offset)
            if offset == 3:
                done.set()

        sent = [{"symbol": name, "time": NOON + 60 * offset, "close": 1} for name in names]
        poll = await Dispatcher(STORED.subscription, DAY).sort(messages_of([sent], offset))
        await writer.write(poll, empty_feed(STORED, 0), finish)
    assert (owner.states["OLD"].records, finished, writer.waiting_messages) == (4, [0], 3)
    making.set()
    await done.wait()
    assert (finished, len(owner.states), owner.states["NEW0"].records) == ([0, 1, 2, 3], BURST + 2, 2)
    await store.close()


async def test_a_session_gets_a_broadcast_that_another_worker_read_while_it_was_being_made(tmp_path):
    store = EmbeddedStore(tmp_path)

    async def write(owner, value):
        poll = await Dispatcher(STORED.subscription, DAY).sort(messages_of([value]))
        await PollWriter(STORED, Subscriptions(store), owner).write(
            poll, empty_feed(STORED, 0), lambda: asyncio.sleep(0)
        )

    class Overtaken(Sessions):
        async def mutate(self, session_id, mutation, key=None):
            if not self.states:
                await write(Sessions(store), {"symbols": ["*"], "time": NOON, "text": "For all"})
            return await super().mutate(session_id, mutation)

    await write(owner := Overtaken(store), {"symbol": "A", "time": NOON, "close": 1})
    assert [each.text for each in owner.states["A"].headlines] == ["For all"]
    await store.close()


async def test_large_feeds_go_a_few_at_a_time_and_small_ones_together(tmp_path):
    store, under_way, most = EmbeddedStore(tmp_path), Counter(), Counter()

    class Counting(Sessions):
        async def mutate(self, session_id, mutation, key=None):
            under_way[size := mutations.size(mutation)] += 1
            most[size] = max(most[size], under_way[size])
            outcome = await super().mutate(session_id, mutation)
            under_way[size] -= 1
            return outcome

    counts = [1000] * 8 + [1] * 20
    sent = [{"symbol": f"S{n}", "time": NOON, "close": 1} for n, count in enumerate(counts) for _ in range(count)]
    poll = await Dispatcher(STORED.subscription, DAY).sort(messages_of([sent]))
    writer = PollWriter(STORED, Subscriptions(store), Counting(store))
    await writer.write(poll, empty_feed(STORED, 0), lambda: asyncio.sleep(0))
    assert most == {1000: 4, 1: 20}
    await store.close()
