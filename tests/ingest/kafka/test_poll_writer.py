"""Large polls and bursts of symbols hold up nothing else."""

import asyncio
from collections import Counter
from itertools import count

import pytest

from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.store.base import no_room
from headstart.infra.store.embedded import EmbeddedStore
from headstart.ingest.kafka.dispatch import Dispatcher
from headstart.ingest.kafka.poll import Poll, empty_feed
from headstart.ingest.kafka.poll_writer import BURST, PollWriter
from headstart.schemas.records import Headline
from headstart.sessions.state import mutations
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.sessions.state.stories import Story
from tests.ingest.kafka.test_any_way_in import DAY, NOON, STORED, Sessions, messages_of, poll_of


async def test_a_large_message_is_decoded_in_slices():
    turns, records = 0, [{"symbol": "A", "time": NOON + number, "text": "x"} for number in range(5000)]
    sorting = asyncio.create_task(poll_of(messages_of([records])))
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
        poll = await poll_of(messages_of([sent], offset))
        await writer.write(poll, empty_feed(STORED, 0), finish)
    assert (owner.states["OLD"].records, finished, writer.waiting_messages) == (4, [0], 3)
    making.set()
    await done.wait()
    assert (finished, len(owner.states), owner.states["NEW0"].records) == ([0, 1, 2, 3], BURST + 2, 2)
    await store.close()


async def test_a_session_gets_a_broadcast_that_another_worker_read_while_it_was_being_made(tmp_path):
    store = EmbeddedStore(tmp_path)

    async def write(owner, value):
        poll = await poll_of(messages_of([value]))
        await PollWriter(STORED, Subscriptions(store), owner).write(
            poll, empty_feed(STORED, 0), lambda: asyncio.sleep(0)
        )

    class Overtaken(Sessions):
        async def mutate(self, session_id, mutation, key=None):
            if not self.states:
                await write(Sessions(store), {"symbols": ["*"], "time": NOON, "text": "For all", "id": "7"})
            return await super().mutate(session_id, mutation)

    await write(owner := Overtaken(store), {"symbol": "A", "time": NOON, "close": 1})
    (story,) = owner.states["A"].stories
    assert story.keys == Story.of(Headline(time=NOON, text="For all", id="7"), 0).keys
    await store.close()


async def test_a_session_that_is_made_later_or_again_gets_all_the_broadcasts_that_it_would_have_kept(tmp_path):
    store, offsets = EmbeddedStore(tmp_path), count()
    writer = PollWriter(STORED, Subscriptions(store), owner := Sessions(store))

    async def write(*records):
        poll = await poll_of(messages_of([list(records)], next(offsets)))
        await writer.write(poll, empty_feed(STORED, 0), lambda: asyncio.sleep(0))
        assert not poll.unaccounted()

    times = [NOON - 40 * 86_400, *range(NOON - 500, NOON)]
    await write(*({"symbols": ["*"], "time": time, "text": f"News {time}"} for time in times))
    for minute in range(2):
        await write({"symbol": "A", "time": NOON + 60 * minute, "close": 1})
        made = owner.states["A"]
        owner.states["A"] = Checkpoint("A", made.version)
        assert ([story.seconds for story in made.stories], made.records) == (times[1:], 1)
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
    poll = await poll_of(messages_of([sent]))
    writer = PollWriter(STORED, Subscriptions(store), Counting(store))
    await writer.write(poll, empty_feed(STORED, 0), lambda: asyncio.sleep(0))
    assert most == {1000: 4, 1: 20}
    await store.close()


async def test_at_the_limit_the_rest_of_a_burst_is_refused_without_asking_for_each(tmp_path):
    store, asked, done = EmbeddedStore(tmp_path), [], asyncio.Event()

    class Limited(Sessions):
        async def mutate(self, session_id, mutation, key=None):
            asked.append(session_id)
            if len(self.states) >= 10:
                raise no_room(10)
            return await super().mutate(session_id, mutation)

    async def finish():
        done.set()

    sent = [{"symbol": f"S{number}", "time": NOON, "close": 1} for number in range(1000)]
    poll = await poll_of(messages_of([sent]))
    await PollWriter(STORED, Subscriptions(store), Limited(store)).write(poll, empty_feed(STORED, 0), finish)
    await done.wait()
    assert +poll.counts["t:0"] == {"read": 1000, "applied": 10, "dead_lettered": 990}
    assert (len(asked) < 50, poll.problems["t:0", 0]) == (True, [str(no_room(10))])
    await store.close()


@pytest.mark.parametrize(("listed", "made"), [(None, {"A", "B", "C"}), (["A", "D"], {"A", "D"})])
async def test_a_broadcast_makes_the_sessions_that_it_or_its_subscription_names(listed, made):
    first, second, third = ({"symbols": ["*", symbol], "time": NOON, "text": symbol} for symbol in "ABC")
    dispatcher = Dispatcher(STORED.subscription.model_copy(update={"symbols": listed}), DAY)
    poll = await Poll.of(await dispatcher.decode(messages_of([[first, second], third])))
    assert (poll.addressed, len(poll.for_all)) == ({name: [] for name in made}, 3)
