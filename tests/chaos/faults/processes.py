"""Workers, gateways and clients that die, stall or hang up."""

import asyncio
import json
import signal

from headstart.ingest.kafka.consumer import POLL_INTERVAL_MS
from headstart.worker.peers import LEASE_SECONDS
from tests.chaos import node
from tests.chaos.floods import KEY
from tests.chaos.load import SESSIONS


async def kill_at(stage, step, when):
    worker = await stage.victim(step)
    await worker.strike(node.signal_at, step, when, signal.SIGKILL)
    stage.note("death", worker=worker.name)
    assert await worker.ended() == -signal.SIGKILL
    if stage.draws.random() < 0.5:
        await stage.all_answer()
    await worker.start()


async def pause_at(stage, step):
    """It wakes up in the middle of a step that it no longer has the right to take."""
    worker = await stage.victim(step)
    await worker.strike(node.signal_at, step, "before", signal.SIGSTOP)
    stage.note("death", worker=worker.name)
    await asyncio.gather(stage.all_answer(), asyncio.sleep(LEASE_SECONDS + 2))
    worker.signal(signal.SIGCONT)


async def rebalance(stage):
    worker = await stage.victim()
    worker.signal(signal.SIGTERM)
    stage.note("death", worker=worker.name)
    assert await worker.ended() == 0
    await asyncio.sleep(stage.draws.uniform(0, 3))
    await worker.start()


async def kill_gateway(stage):
    gateway = stage.draws.choice(stage.cluster.gateways)
    gateway.close()
    await gateway.start()


async def stall_model(stage):
    seconds = POLL_INTERVAL_MS / 1000 + 2
    await (await stage.victim()).strike(node.stall, seconds)
    await asyncio.sleep(seconds)


async def exhaust_memory(stage):
    await (await stage.victim()).strike(node.exhaust_memory, stage.draws.randint(1, 8))


async def hang_up(stage):
    async def one(session, route, body, share):
        port = int(stage.draws.choice(stage.cluster.gateways).url.rpartition(":")[2])
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        head = f"POST /v1/sessions/{session}/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        writer.write(f"{head}Authorization: Bearer {KEY}\r\n\r\n{body[: round(len(body) * share)]}".encode())
        await asyncio.sleep(stage.draws.uniform(0, 0.2))
        writer.transport.abort()

    text = {"question": "Why?", "max_tokens": 500}
    requests = [
        ("query", json.dumps(text), 1),
        ("query", json.dumps(text | {"stream": True}), 1),
        ("query", json.dumps({"min_version": 2**62}), 1),
        ("records", json.dumps({"records": [{"time": 0, "price": 1}]}), 0.5),
    ]
    await asyncio.gather(*(one(session, *request) for session in SESSIONS for request in requests * 2))
