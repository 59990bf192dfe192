"""Records that come late, swapped, repeated and corrected, and a worker that dies in a burst of headlines."""

import asyncio
import signal

from tests.chaos import node, timeline_checker
from tests.chaos.alert_checker import close_of
from tests.chaos.alerts import HIGH, STANDING, history_of
from tests.chaos.load import number_at
from tests.chaos.side_feed import side_feed
from tests.chaos.stage import watch
from tests.support.api import FIRES, eventually, path
from tests.support.data import START, headline_records, record

BARS, LATEST, REPEATS = 24, 12, 8
# The window shows every bar.
PROFILE = FIRES | {"window": BARS + 1, "interval_s": 60, "headlines": {"count": 1}}
BURST = 200


async def send_in_disorder(stage, kill=False):
    """A feed of bars and a feed of trades, each with headlines, and each sent to Kafka and over HTTP."""
    async with side_feed(stage) as side:
        sessions = {side.session(f"{way}-{kind}"): (way, kind) for way in ("kafka", "http") for kind in _PRICES}
        await side.subscribe(profile=PROFILE, standing=STANDING)
        await side.watch("high", HIGH, sessions)
        await side.watch("news", f'{HIGH} and not certified("news")', sessions)
        news = headline_records(range(0, 60 * BARS, 200), stage.draws)
        left = {}
        for session, (way, kind) in sessions.items():
            await _begin(side, session, way, news[0])
            left[session] = _batches([*_PRICES[kind](), *news[1:]], stage.draws)
        dying = stage.draws.choice(list(sessions)) if kill else None
        while left:
            session = stage.draws.choice(list(left))
            await _SEND[sessions[session][0]](side, session, left[session].pop(0))
            if session == dying and len(left[session]) < 3:
                dying = None
                worker = await eventually(lambda session=session: stage.cluster.owner_of(session))
                worker.signal(signal.SIGKILL)
                stage.note("death", worker=worker.name)
                await worker.ended()
                await worker.start()
            if not left[session]:
                del left[session]
        await asyncio.gather(*(_note_timeline(stage, side, session, news, BARS) for session in sessions))


async def kill_in_a_burst(stage, way):
    """The owner dies with some of the stories judged, just before or just after it stores more."""
    async with side_feed(stage) as side:
        # The model sees the symbol, and with this one its answers vary.
        session = f"SPY@{side.session('A')}"
        first, *burst = headline_records(range(BURST + 1), stage.draws)
        name = await side.subscribe(profile=PROFILE, standing=STANDING)
        await side.watch("bad", 'answer("news") == "bad"', [session])
        await _begin(side, session, way, first)
        if way == "kafka":
            # Its prices say which worker it belongs to.
            await side.send(session, record(0, close_of(0)))
            reader = await side.reader_of(name)
            await eventually(lambda: stage.cluster.owner_of(session) is reader)
        worker = await eventually(lambda: stage.cluster.owner_of(session))
        when, judged = stage.draws.choice(["before", "after"]), stage.draws.randint(BURST // 4, BURST // 2)
        struck = asyncio.ensure_future(worker.strike(node.die_while_judging, session, judged, when))
        await asyncio.sleep(0.1)
        await _SEND[way](side, session, burst)
        await struck
        stage.note("death", worker=worker.name)
        assert await worker.ended() == -signal.SIGKILL
        await worker.start()
        await _note_timeline(stage, side, session, [first, *burst], 0)


def _bars():
    return [record(number, close_of(number), volume=3 * number) for number in range(1, BARS + 1)]


def _trades():
    """Only a bar's last trade can be high. One more closes the last bar."""
    trades = [
        {"time": START + 60 * number + second, "price": price, "size": number, "id": 100 * number + second}
        for number in range(1, BARS + 1)
        for second, price in ((0, 90), (10, 91), (30, close_of(number)))
    ]
    return [*trades, {"time": START + 60 * (BARS + 5), "price": 90}]


def _batches(records, draws):
    """Delays each record by some places, repeats some, and sends some bars with a wrong close first."""
    ordered = sorted(records, key=lambda each: each["time"])
    places = [(place + draws.uniform(0, LATEST), each) for place, each in enumerate(ordered)]
    for place, each in draws.sample(places, REPEATS):
        places.append((place + draws.uniform(0, LATEST), each))
        places += [(place - draws.uniform(1, LATEST), each | {"close": 90})] if "close" in each else []
    arriving, batches = [each for _, each in sorted(places, key=lambda pair: pair[0])], []
    while arriving:
        batches.append(arriving[: (size := draws.randint(1, 8))])
        del arriving[:size]
    return batches


async def _begin(side, session, way, headline):
    """Every bar then has a story before it."""
    if way == "http":
        await side.create(session, PROFILE, STANDING)
    await _SEND[way](side, session, [headline])
    await side.note_held(session, 1)


async def _note_timeline(stage, side, session, news, bars):
    async def look():
        window = (await stage.load.request("GET", path(session, "window"))).raise_for_status().json()["bars"]
        rows = await history_of(stage.load, session)
        came = [each for each in side.receiver.taken if each["session"] == session]
        return {
            "session": session,
            "sent_bars": [[number, close_of(number), 3 * number] for number in range(1, bars + 1)],
            "bars": [[n, bar["close"], bar["volume"]] for bar in window if 0 < (n := number_at(bar["time"])) <= bars],
            "sent_stories": [each["text"] for each in news],
            "judged": [[row["headline"]["text"], row["answer"]] for row in rows if _is_judgement(row)],
            "came": [[each["name"].rpartition("-")[2], _subject_of(each), each["id"]] for each in came],
        }

    stage.note("timeline", **await watch(look, lambda seen: not timeline_checker.violations(seen)))


def _is_judgement(row):
    return row["kind"] == "answer" and row["name"] == "news" and "headline" in row


def _subject_of(firing):
    return firing["headline"]["text"] if firing["name"].endswith("-bad") else number_at(firing["as_of"])


_PRICES = {"bars": _bars, "trades": _trades}
_SEND = {
    "kafka": lambda side, session, batch: side.send(session, batch),
    "http": lambda side, session, batch: side.push(session, batch),
}
