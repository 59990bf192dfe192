import asyncio
from contextlib import suppress

import pytest

from headstart.infra.tasks import background


@pytest.mark.parametrize("endless", [False, True])
async def test_a_task_that_swallows_its_cancellation_is_still_stopped(monkeypatch, endless):
    monkeypatch.setattr(background, "CANCEL_AGAIN_SECONDS", 0.01 if endless else 1000)

    async def work():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        if endless:
            await asyncio.Event().wait()

    task = asyncio.create_task(background.repeat("waiting", work, 1000))
    await asyncio.sleep(0)
    async with asyncio.timeout(30):
        await background.stop(task)
    assert task.cancelled()
