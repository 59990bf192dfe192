"""The server that runs the model for --engine dies, and comes back."""

import asyncio
import signal
import time

from tests.chaos.alert_checker import HIGH, close_of
from tests.chaos.load import SESSIONS
from tests.chaos.notes import notes_of
from tests.chaos.stage import watch
from tests.support.api import path
from tests.support.llama_cpp import LlamaServer, write_gguf

KILLS = 2
# Enough for a headline, and for a bar that fires the alerts.
RECORDS_MEANWHILE = 8


async def kill_engine(stage):
    """The workers move to llama.cpp for it, one at a time, and then back to their own engines."""
    weights = write_gguf(stage.cluster.model, stage.cluster.folder / "model.gguf")
    with LlamaServer() as engine:
        await asyncio.to_thread(engine.start, weights)
        await _restart_workers(stage, f"--engine={engine.url}")
        for _ in range(KILLS):
            engine.kill()
            await _outage(stage)
            await asyncio.to_thread(engine.start, weights)
            stage.note("death", worker="the engine")
            await stage.settle("the engine's restart")
            await stage.alerts.check()
        await _restart_workers(stage)


async def _outage(stage):
    """Records and the alert on them must go on, and a query must say why it has no answer."""
    load, start = stage.load, time.monotonic()
    # The next record may have been on its way already.
    first = {session: load.sent[session] + 2 for session in SESSIONS}
    bars = {
        (session, number)
        for session in SESSIONS
        for number in range(first[session], first[session] + RECORDS_MEANWHILE)
    }
    due = {each for each in bars if close_of(each[1]) >= HIGH}

    async def delivered():
        fired = (
            each for each in notes_of(stage.history, "fired") if (each["name"], each["channel"]) == ("high", "webhook")
        )
        return len(due & {(each["session"], each["number"]) for each in fired})

    served = await watch(delivered, lambda count: count == len(due))
    stage.note("served", what="alerts while the engine is down", asked=len(due), served=served)
    for session in SESSIONS:
        stage.note_reply("an expression", await load.request("POST", path(session, "query"), {"expression": "close"}))
        stage.note_reply("the trend", await load.once("POST", path(session, "query"), {}), 503, "the engine at")
    stage.note("outage", at=start, until=time.monotonic(), first=first)


async def _restart_workers(stage, *flags):
    for worker in stage.cluster.workers:
        worker.signal(signal.SIGTERM)
        assert await worker.ended() == 0
        await worker.start(*flags)
    await stage.settle("a change of engine")
