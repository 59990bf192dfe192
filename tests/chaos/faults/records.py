"""Records that are wrong, dated far ahead or read by two subscriptions, and checkpoints that are damaged."""

import asyncio
import signal
from collections import Counter

from headstart.sessions.expressions.series import BARS_KEPT
from tests.chaos import node
from tests.chaos.cluster import key_of
from tests.chaos.load import HTTP_FED, KAFKA_FED, number_at
from tests.chaos.side_feed import side_feed
from tests.chaos.stage import watch
from tests.support.api import path
from tests.support.data import START, record, records

FUTURE = "2099-01-01T00:00:00Z"
FUTURE_RECORDS = {"time": FUTURE, "close": 190}, {"time": FUTURE, "price": 1}, {"time": FUTURE, "text": "news"}
# Each message with what it adds to a subscription's counts.
BAD_MESSAGES = [
    (b"{not json", {"dead_lettered": 1}),
    (b"\xff\xfe\x00", {"dead_lettered": 1}),
    (b"[" * 5000, {"dead_lettered": 1}),
    ({"time": "never", "close": 1}, {"dead_lettered": 1}),
    ({"time": START, "close": "NaN"}, {"dead_lettered": 1}),
    ({"time": START, "close": 1, "symbol": "x" * 500}, {"dead_lettered": 1}),
    ([7, {"close": 1}, {"time": START, "text": ""}], {"dead_lettered": 3}),
    (None, {"filtered": 1}),
    ([], {"filtered": 1}),
]
# With the lease and the answers gone, the owner has to load the checkpoint again.
DAMAGE = """
local stored = redis.call('HGET', KEYS[1], 'checkpoint')
redis.call('HSET', KEYS[1], 'checkpoint', string.sub(stored, 1, math.floor(#stored * ARGV[1])) .. ARGV[2])
return redis.call('DEL', KEYS[2], KEYS[3], KEYS[4])
"""


async def send_bad(stage):
    """They go between the steady load's own records, and are read again after every loss."""
    async with stage.calm("bad records"):
        for index, session in enumerate(KAFKA_FED):
            for value, counts in stage.draws.sample(BAD_MESSAGES, 5):
                await (await stage.load.feed("bars", index, session, value, read=sum(counts.values()), **counts))
        for session in HTTP_FED:
            batch = {"records": [record(10**5), {"time": "never", "close": 1}]}
            response = await stage.load.request("POST", path(session, "records"), batch)
            stage.note_reply("a bad record", response, 422, "records.1")


async def send_future(stage):
    """A bar, a trade and a headline, each of which would spoil one of the steady load's sessions for good."""
    index, pushed = stage.draws.randrange(len(KAFKA_FED)), stage.draws.choice(HTTP_FED)
    stage.note("future", last=number_at(FUTURE))
    async with stage.calm("future times"):
        for wild in FUTURE_RECORDS:
            await (await stage.load.feed("bars", index, KAFKA_FED[index], wild, read=1, dead_lettered=1))
            response = await stage.load.request("POST", path(pushed, "records"), {"records": [wild]})
            stage.note_reply("a future record", response, 422, "records.0.time")


async def send_every_outcome(stage, kill=False):
    """A known mix, to be counted and copied exactly. Its reader may die between its commit and its counts."""
    async with side_feed(stage) as side:
        session, due, bad = side.session("A"), Counter(applied=BARS_KEPT + 40, duplicate=1, late=1), []
        name = await side.subscribe(symbols=[session])
        await side.send(session, [record(-number, 100) for number in range(BARS_KEPT, 0, -1)], *records(20))
        await side.note_held(session, BARS_KEPT + 20)
        if kill:
            worker = await side.reader_of(name)
            struck = asyncio.ensure_future(worker.strike(node.die_before_counting, name))
            await asyncio.sleep(0.1)
        await side.send(session, records(20, 40), record(39), record(-2 * BARS_KEPT, 100))
        await side.send("unwanted", record(1))
        due["filtered"] += 1
        for value, counts in [*BAD_MESSAGES, (list(FUTURE_RECORDS), {"dead_lettered": 3})]:
            offsets = await side.send(session, value)
            bad += offsets if "dead_lettered" in counts else []
            due.update(counts)
        counts = {"read": due.total(), **due}
        if kill:
            await struck
            stage.note("death", worker=worker.name)
            assert await worker.ended() == -signal.SIGKILL
            await worker.start()
            # What was committed before the kill is a duplicate when it is read again.
            counts = {outcome: counts[outcome] for outcome in ("read", "filtered", "dead_lettered")}
        await stage.note_counts(name, counts)
        await side.note_held(session, BARS_KEPT + 40)
        await side.note_letters(bad)


async def subscribe_twice(stage):
    """One topic holds a session's bars and its news, and each has a subscription with its own mapping."""
    async with side_feed(stage) as side:
        session = side.session("A")
        bars = ({"kind": "bar", "t": START + 60 * minute, "c": 100 + minute} for minute in range(10))
        await side.send(session, *bars, {"kind": "news", "t": START + 3600, "headline": "Rates held"})
        for kind, fields, so_far, own in (("news", {"text": "headline"}, 1, 1), ("bar", {"close": "c"}, 11, 10)):
            name = await side.subscribe(kind, mapping={"fields": {"time": "t", **fields}, "where": {"kind": kind}})
            await side.note_held(session, so_far)
            await stage.note_counts(name, {"read": 11, "applied": own, "filtered": 11 - own})


async def damage_checkpoint(stage, mend):
    async with side_feed(stage) as side, stage.calm("a damaged checkpoint"):
        damaged, neighbour, request = side.session("A"), side.session("B"), stage.load.request
        name = await side.subscribe()
        for session in (damaged, neighbour):
            await side.send(session, records(10))
        await stage.note_counts(name, {"read": 20, "applied": 20})
        await side.note_held(damaged, 10)
        keys = [key_of(damaged, part) for part in ("state", "lease", "ready", "latest")]
        harm = stage.draws.uniform(0.05, 0.95), stage.draws.choice([b"", b"\xff\x00"])
        stage.cluster.redis.primary_of(keys[0]).call("EVAL", DAMAGE, len(keys), *keys, *harm)
        for session in (damaged, neighbour):
            await side.send(session, records(10, 20))
        await side.note_held(neighbour, 20)
        await stage.note_counts(name, {"read": 40, "applied": 30, "dead_lettered": 10})
        query = await request("POST", path(damaged, "query"), {})
        stage.note_reply("a query of a damaged session", query, 409, "session_damaged")
        for route in ("/v1/sessions", "/v1/answers"):
            stage.note_reply(f"{route} beside a damaged session", await request("GET", route))
        await mend(stage, side, damaged)


async def delete(stage, side, session):
    stage.note_reply("deleting a damaged session", await stage.load.request("DELETE", path(session)))
    stage.note_reply("a deleted session", await stage.load.request("GET", path(session)), 404)
    await side.send(session, records(20, 25))
    await side.note_held(session, 5)


async def rebuild(stage, side, session):
    route = path(session, "rebuild")
    stage.note_reply("asking for a rebuild", await stage.load.request("POST", route), 202)
    ended = await watch(
        lambda: stage.load.request("GET", route), lambda seen: seen.json().get("state") not in ("waiting", "running")
    )
    stage.note_reply("a rebuild", ended, names='"done"')
    await side.send(session, records(20, 25))
    await side.note_held(session, 25)
