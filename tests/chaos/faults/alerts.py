"""A receiver of webhooks that is down or hangs, alone or together with another fault."""

import asyncio
import signal

from headstart.alerts.webhooks import REPLY_SECONDS
from tests.chaos.faults import redis_servers
from tests.chaos.load import SESSIONS
from tests.support.api import eventually

FAILOVERS = {
    "single": redis_servers.fail_over,
    "sentinel": redis_servers.kill_under_sentinel,
    "cluster": redis_servers.kill_in_cluster,
}
# Any so many bars in a row have a high one.
BARS_TO_A_FIRING = 5


async def with_receiver_down(stage, fault):
    """Every session has a firing that waits for delivery when the fault comes."""
    receiver = stage.cluster.receivers["high"]
    receiver.stop()
    await _until_all_have_fired(stage)
    await fault(stage)
    await receiver.start()


async def kill(stage):
    worker = await stage.victim()
    worker.signal(signal.SIGKILL)
    stage.note("death", worker=worker.name)
    await worker.ended()
    await worker.start()


async def fail_over(stage):
    await FAILOVERS[stage.cluster.setup](stage)


async def hang_receiver(stage):
    """It hangs for longer than a worker waits. Meanwhile the other receiver must get its own."""
    hanging, other = (stage.cluster.receivers[name] for name in ("high", "news"))
    async with stage.calm("a receiver that hangs"):
        hanging.replying.clear()
        await _until_all_have_fired(stage)
        before = len(other.received)
        await asyncio.gather(_until_all_have_fired(stage), asyncio.sleep(REPLY_SECONDS))
        stage.note("served", asked=1, served=len(other.received) - before)
        hanging.replying.set()


async def _until_all_have_fired(stage):
    due = {session: stage.load.sent[session] + BARS_TO_A_FIRING for session in SESSIONS}
    await eventually(lambda: all(stage.load.sent[session] >= due[session] for session in SESSIONS))
    await stage.all_answer(beyond=due)
