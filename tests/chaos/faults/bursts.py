"""Too many symbols, many listeners at once, and a tenant that takes all it can."""

import asyncio
from contextlib import closing, suppress

from headstart.bench.robustness.large_inputs import chat
from tests.chaos.cluster import MAX_SESSIONS
from tests.chaos.connections import Connection, status_of
from tests.chaos.floods import FLOODS, GREEDY_KEY, KEY, flooding, upload
from tests.chaos.load import HANG_SECONDS, SESSIONS
from tests.chaos.side_feed import side_feed
from tests.support.api import FIRES, path
from tests.support.data import record

MESSAGES, SYMBOLS = 10, 1000
LISTENERS, WATCHED = 100, 60


async def many_symbols(stage):
    async with side_feed(stage) as side, stage.calm("a burst of symbols"):
        name, healthy = await side.subscribe(dead_letters=False), side.session("healthy")
        await side.send(healthy, record(0))
        await side.note_held(healthy, 1)
        for turn in range(1, MESSAGES + 1):
            burst = [record(0, symbol=side.session(f"{turn}-{number}")) for number in range(SYMBOLS)]
            await side.send(healthy, burst, record(turn))
        await side.note_held(healthy, MESSAGES + 1)
        await stage.note_counts(name, {"read": MESSAGES * (SYMBOLS + 1) + 1})
        stage.note("limit", limit=MAX_SESSIONS, sessions=len(await side.sessions()))


async def many_listeners(stage):
    """They come together to the worker that is a gateway too, and each needs every session's current answer."""

    async def listen():
        with closing(await Connection.open(stage.cluster.workers[0].url, KEY, "GET /v1/events")) as listener:
            with suppress(TimeoutError):
                async with asyncio.timeout(HANG_SECONDS):
                    return await listener.status() == 200 and await listener.answers(due) == due
            return False

    async with side_feed(stage) as side, stage.calm("a burst of listeners"):
        name, due = await side.subscribe(), WATCHED + len(SESSIONS)
        bars = [record(minute, symbol=side.session(number)) for number in range(WATCHED) for minute in range(2)]
        await side.send("any", bars)
        await stage.note_counts(name, {"read": len(bars), "applied": len(bars)})
        served = await asyncio.gather(*(listen() for _ in range(LISTENERS)))
        stage.note("served", what="listeners", asked=LISTENERS, served=sum(served))


async def greedy_tenant(stage, flood):
    """Beside the steady load, the default tenant chats, listens and uploads at the gateway that is flooded."""
    url, session = stage.draws.choice(stage.cluster.gateways).url, f"uploads{next(stage.numbers)}"
    requests = [
        ("POST /v1/chat/completions", chat("Hello", 4)),
        ("GET /v1/events", b""),
        (f"POST {path(session, 'records')}", upload(2000)),
    ]

    async def succeeds(request, body):
        with suppress(TimeoutError):
            return await asyncio.wait_for(status_of(url, KEY, request, body), HANG_SECONDS) == 200
        return False

    (await stage.load.request("PUT", path(session), FIRES)).raise_for_status()
    async with flooding(url, GREEDY_KEY, FLOODS[flood]) as statuses, stage.calm(f"another tenant's {flood}"):
        await asyncio.sleep(1)
        served = await asyncio.gather(*(succeeds(*request) for request in requests))
    stage.note("served", what=f"requests beside {flood}", asked=len(served), served=sum(served), flood=dict(statuses))
    (await stage.load.request("DELETE", path(session))).raise_for_status()
