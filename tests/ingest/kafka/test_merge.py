"""The rules by which partitions are merged, with no broker."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from headstart.infra.kafka.subscription_tables import SubscriptionFronts
from headstart.infra.store.embedded import EmbeddedStore
from headstart.ingest.kafka import merge as module
from headstart.ingest.kafka import other_workers
from headstart.ingest.kafka.decoded import FIRST, LAST, SECOND
from headstart.ingest.kafka.dispatch import Dispatcher
from headstart.ingest.kafka.merge import Front, Lane, Merge
from headstart.ingest.kafka.other_workers import OtherWorkers
from headstart.ingest.kafka.poll import Poll, empty_feed
from headstart.schemas.records import Bar, Notice
from headstart.schemas.subscriptions import SubscriptionInfo
from headstart.sessions.state.horizon import Horizon
from tests.ingest.kafka.test_any_way_in import DAY, NOON, STORED, messages_of

HELD = 100


@pytest.fixture(autouse=True)
def _little_room(monkeypatch):
    monkeypatch.setattr(module, "HELD_BYTES", HELD * module.RECORD_BYTES)


def bar(second, symbol="A"):
    return {"symbol": symbol, "time": NOON + second, "close": 1}


def headline(second, symbol="A"):
    return {"symbols": [symbol], "time": NOON + second, "text": f"At {second}"}


async def decoded(subscription=STORED.subscription, **topics):
    """Gives each topic's messages, under the name of its one partition."""
    dispatcher = Dispatcher(subscription, DAY)
    return {f"{name}:0": await dispatcher.decode(messages_of(sent, topic=name)) for name, sent in topics.items()}


def merge_of(logs, *, read=False):
    merge = Merge({source: Lane(0) for source in logs})
    for source, lane in merge.lanes.items():
        lane.end = len(logs[source])
        lane.add(logs[source] if read else [])
    return merge


def read_ahead(merge, logs, draws):
    """Fetches come from any partition, in any size."""
    while awaited := merge.awaited():
        source = draws.choice([source for source, lane in merge.lanes.items() if lane in awaited])
        lane = merge.lanes[source]
        lane.add(logs[source][lane.position : lane.position + draws.randint(1, 20)])


def polls_of(logs, seed):
    merge, draws, polls = merge_of(logs), random.Random(seed), []
    while merge.backlog:
        read_ahead(merge, logs, draws)
        assert sum(len(lane.held) for lane in merge.lanes.values()) <= 2 * HELD + 20 * len(logs)
        polls.append(merge.release())
        assert polls[-1]
    for source, log in logs.items():
        assert [each for poll in polls for each in poll if each.source == source] == log
    return polls


def moments(messages):
    """A bar's is its close, and at a tie it comes first."""
    records = [record for each in messages for _, record in each.routes]
    return [(each.time.timestamp() - NOON + 60 * isinstance(each, Bar), not isinstance(each, Bar)) for each in records]


def assert_in_order(batches, but=()):
    kept = [found for batch in batches if (found := [each for each in moments(batch) if each[0] not in but])]
    assert len(kept) > 3
    assert all(max(earlier) <= min(later) for earlier, later in pairwise(kept))


@pytest.mark.parametrize("seed", range(20))
async def test_no_poll_has_a_record_before_one_of_an_earlier_poll(seed):
    draws = random.Random(seed)

    def seconds(count):
        return sorted(draws.sample(range(0, 36_000, 30), count))

    logs = await decoded(
        a=[bar(60 * minute) for minute in range(600)],
        b=[bar(60 * minute, "B") if minute % 7 else "junk" for minute in range(200, 400)],
        news=[headline(second, draws.choice("AB*")) for second in seconds(draws.choice([3, 30, 500]))],
        trades=[{"symbol": "C", "time": NOON + second, "price": 1} for second in seconds(300)],
        empty=[],
    )
    assert_in_order(polls_of(logs, seed))


@pytest.mark.parametrize("seed", range(5))
async def test_a_headline_goes_with_the_message_of_many_bars_that_spans_it(seed, monkeypatch):
    monkeypatch.setattr(module, "HELD_BYTES", 5 * HELD * module.RECORD_BYTES)
    monkeypatch.setattr(module, "UNCONFIRMED", 2)
    logs = await decoded(
        bars=[[bar(60 * minute) for minute in range(start, start + 10)] for start in range(0, 2000, 10)],
        news=[headline(second) for second in range(0, 120_000, 70)],
    )
    merge, draws, polls = merge_of(logs), random.Random(seed), []
    while merge.backlog:
        read_ahead(merge, logs, draws)
        polls.append(merge.release())
    assert_in_order(polls)


@pytest.mark.parametrize("profile", [None, {"interval_s": 60}])
async def test_a_bar_stands_at_its_close_and_before_a_headline_of_that_moment(profile):
    subscription = SubscriptionInfo(name="s", topics=["t"], profile=profile)
    logs = await decoded(subscription, news=map(headline, (59, 60, 119, 120)), bars=map(bar, (0, 60, 600)))
    order = [each.source[0] for each in merge_of(logs, read=True).release()]
    assert "".join(order) == "nbnnbnb"


@pytest.mark.parametrize(("step", "refused"), [(60, 1), (DAY, 0)])
async def test_a_bar_of_the_coming_midnight_is_taken_only_from_a_symbol_whose_bars_are_daily(
    step, refused, monkeypatch
):
    midnight = datetime.fromtimestamp(NOON + DAY // 2, UTC)
    monkeypatch.setattr(
        Horizon, "from_now", lambda seconds: Horizon(seconds, midnight - timedelta(seconds=1), midnight)
    )
    sent = [bar(DAY // 2 - back * step) for back in (2, 1, 0)]
    logs = await decoded(SubscriptionInfo(name="s", topics=["t"]), bars=sent)
    assert [each.refused for each in logs["bars:0"]] == [0, 0, refused]


async def test_headlines_of_one_time_leave_in_the_order_in_which_they_were_sent():
    messages = [messages_of([headline(0)], topic=topic)[0] for topic in "abc"]
    for message, sent in zip(messages, (3, 1, 2), strict=True):
        message.timestamp = sent
    logs = {each.source: [each] for each in await Dispatcher(STORED.subscription, DAY).decode(messages)}
    assert [each.source for each in merge_of(logs, read=True).release()] == ["b:0", "c:0", "a:0"]


@pytest.mark.parametrize("wrong", [-(10**8), 10**7])
@pytest.mark.parametrize("topic", ["bars", "news"])
@pytest.mark.parametrize("seed", range(5))
async def test_a_wrongly_dated_record_moves_no_other(topic, wrong, seed):
    sent = {"bars": [bar(60 * minute) for minute in range(600)], "news": list(map(headline, range(0, 36_000, 200)))}
    sent[topic].insert(random.Random(seed).randrange(2, 170), (bar if topic == "bars" else headline)(wrong))
    assert_in_order(polls_of(await decoded(**sent), seed), but=(wrong, wrong + 60))


@pytest.mark.parametrize("order", ["symbol after symbol", "newest first", "shuffled"])
async def test_a_partition_that_is_not_sorted_is_read_to_its_end_in_large_polls(order):
    bars = [bar(60 * minute, symbol) for symbol in "ABCDE" for minute in range(200)]
    if order == "newest first":
        bars.sort(key=lambda each: -each["time"])
    elif order == "shuffled":
        random.Random(0).shuffle(bars)
    logs = await decoded(bars=bars, news=map(headline, range(0, 12_000, 50)))
    assert len(polls_of(logs, 0)) < 100


async def test_a_backlog_that_fits_is_one_poll_in_whatever_order_it_is():
    logs = await decoded(bars=[bar(60 * minute, name) for name in "AB" for minute in range(45)], news=[headline(90)])
    assert len(polls_of(logs, 0)) == 1


@pytest.mark.parametrize(("name", "value"), [("paused", True), ("quiet_seconds", module.PATIENCE_SECONDS), ("end", 0)])
async def test_a_partition_that_is_paused_silent_or_empty_holds_up_nothing(name, value):
    logs = await decoded(bars=[bar(0)], news=[headline(90)])
    merge = merge_of(logs)
    merge.lanes["news:0"].add(logs["news:0"])
    assert (merge.release(), merge.lanes["news:0"].released) == ([], 0)
    setattr(merge.lanes["bars:0"], name, value)
    assert (merge.awaited(), merge.release(), merge.lanes["news:0"].released) == ([], logs["news:0"], 1)


async def test_a_message_that_came_after_the_look_at_the_ends_waits_for_the_next():
    logs = await decoded(news=[headline(0), headline(90)])
    merge = merge_of(logs, read=True)
    merge.lanes["news:0"].end = 1
    assert (merge.release(), merge.lanes["news:0"].released) == (logs["news:0"][:1], 1)


@pytest.mark.parametrize("caught_up", [False, True])
async def test_live_data_passes_a_backlog_unless_that_is_the_one_from_the_start(caught_up):
    logs = await decoded(past=[bar(-(10**6))], live=[bar(-600), bar(0)])
    merge = Merge({source: Lane(0) for source in logs})
    if caught_up:
        merge.release()
    merge.lanes["past:0"].end = 1
    merge.lanes["live:0"].end = 2
    merge.lanes["live:0"].add(logs["live:0"])
    assert merge.release(live_since=(NOON + 600) * SECOND) == []
    assert merge.release(NOON * SECOND, [Front(FIRST)]) == (logs["live:0"] if caught_up else [])


async def test_a_session_gets_one_feed_for_all_partitions_and_a_long_one_is_cut_by_time(monkeypatch):
    logs = await decoded(
        bars=[bar(60 * minute, symbol) for symbol in "BA" for minute in range(100)],
        news=[headline(second, "*" if second % 400 else "A") for second in range(0, 6000, 200)],
    )
    poll = await Poll.of([*logs["news:0"], *logs["bars:0"]])
    (whole,) = poll.feeds("A", empty_feed(STORED, 0))
    assert len(whole.deliveries) == 130
    monkeypatch.setattr("headstart.ingest.kafka.poll.RECORDS_A_FEED", 20)
    feeds = [each.deliveries for each in poll.feeds("A", empty_feed(STORED, 0))]
    assert list(map(len, feeds)) == [20] * 6 + [10]
    assert_in_order([[logs[f"{each.topic}:0"][each.offset] for each in feed] for feed in feeds])


@pytest.fixture
async def fronts(tmp_path):
    store = EmbeddedStore(tmp_path)
    yield SubscriptionFronts(store, STORED)
    await store.close()


async def taking_turns(fronts, logs, seed, after_turn=lambda: None):
    """Each partition has a worker of its own, and they run in any order."""
    draws, polls = random.Random(seed), []
    workers = [(merge_of({name: log}), OtherWorkers(fronts, 1, logs.keys() - {name})) for name, log in logs.items()]
    while any(merge.backlog for merge, _ in workers):
        merge, others = draws.choice(workers)
        read_ahead(merge, logs, draws)
        await others.tell(merge, behind=True)
        if poll := merge.release(fronts=await others.fronts(LAST)):
            polls.append(poll)
            others.note_turn(merge.backlog)
            after_turn()
        await others.tell(merge, behind=bool(merge.backlog))
    return polls


@pytest.mark.parametrize("seed", range(3))
async def test_workers_that_feed_one_session_take_turns_by_time(fronts, seed):
    logs = await decoded(bars=[bar(60 * minute) for minute in range(300)], news=map(headline, range(0, 18_000, 900)))
    assert_in_order(await taking_turns(fronts, logs, seed))


async def test_workers_that_feed_different_sessions_take_no_turns(fronts):
    logs = await decoded(**{name: [bar(60 * minute, name) for minute in range(90)] for name in "AB"})
    assert len(await taking_turns(fronts, logs, 0)) == 2


async def test_turns_grow_if_the_backlog_would_take_too_long(fronts, clock, monkeypatch):
    monkeypatch.setattr(other_workers, "TURNS_A_CHECK", 3)

    def wait_long():
        clock.seconds += 20

    logs = await decoded(a=map(headline, range(0, 4000, 2)), b=map(headline, range(1, 4000, 2)))
    assert len(await taking_turns(fronts, logs, 0, wait_long)) < 400


async def test_a_worker_is_awaited_from_the_assignment_until_it_is_silent_or_has_only_live_data(fronts, clock):
    logs = await decoded(bars=[bar(0)])
    await OtherWorkers(fronts, 1, ["news:0"]).tell(merge_of(logs), behind=False)
    others = OtherWorkers(fronts, 2, ["bars:0"])
    assert await others.fronts(LAST) == [Front(FIRST)]
    await OtherWorkers(fronts, 2, ["news:0"]).tell(merge_of(logs, read=True), behind=True)
    assert await others.fronts(LAST) == [Front(logs["bars:0"][0].first, {"A"})]
    assert await others.fronts(NOON * SECOND) == []
    clock.seconds += other_workers.PATIENCE_SECONDS + 1
    assert await others.fronts(LAST) == []


async def test_a_lane_that_gets_nothing_new_is_ranked_by_a_length_that_another_shows():
    dispatcher, lanes = Dispatcher(STORED.subscription, DAY), {}
    for name, sent in {"first": [bar(0)], "news": [headline(30)], "second": [bar(60)]}.items():
        lanes[name] = lane = Lane(0)
        lane.add(await dispatcher.decode(messages_of(sent, topic=name)))
        lane.end = lane.position
        assert lane.ranks
        await dispatcher.rank_again(lanes.values())
    assert [each.message.topic for each in Merge(lanes).release()] == ["news", "first", "second"]


@pytest.mark.parametrize("header", [b"{", b'{"calendar": "Mars"}', b'{"interval_s": 0}'])
async def test_a_message_with_a_connectors_header_that_is_wrong_is_refused(header):
    message = replace(messages_of([bar(0)])[0], headers=[(Notice.HEADER, header)])
    (found,) = await Dispatcher(STORED.subscription, DAY).decode([message])
    assert (found.routes, found.refused, found.filtered) == ([], 1, 0)
    assert found.problems[0].startswith("the header headstart.source: ")
