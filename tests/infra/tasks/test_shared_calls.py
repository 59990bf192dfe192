import asyncio

import pytest

from headstart.infra.tasks.shared_calls import SharedCalls
from tests.support.api import eventually


@pytest.fixture
def calls():
    """Each call of the work waits until its future is set."""
    begun = []

    async def work(key):
        begun.append(future := asyncio.get_running_loop().create_future())
        return key, await future

    return SharedCalls(work), begun


async def test_callers_join_only_a_call_that_has_yet_to_start(calls):
    shared, begun = calls
    early = asyncio.gather(shared("a"), shared("a"))
    await eventually(lambda: begun)
    late = asyncio.gather(*(shared("a") for _ in range(40)))
    begun[0].set_result("old")
    assert await early == [("a", "old")] * 2
    await eventually(lambda: begun[1:])
    begun[1].set_result("new")
    assert (await late, len(begun)) == ([("a", "new")] * 40, 2)


async def test_a_caller_that_hangs_up_or_a_call_that_fails_harms_no_other(calls):
    shared, begun = calls
    leaving, staying, other = (asyncio.create_task(shared(key)) for key in "aab")
    await eventually(lambda: begun[1:])
    leaving.cancel()
    begun[1].set_exception(ZeroDivisionError())
    begun[0].set_result("done")
    assert await staying == ("a", "done")
    with pytest.raises(ZeroDivisionError):
        await other


async def test_closing_cancels_the_call_that_runs_and_the_one_that_waits(calls):
    shared, begun = calls
    running = asyncio.create_task(shared("a"))
    await eventually(lambda: begun)
    waiting = asyncio.create_task(shared("a"))
    await asyncio.sleep(0)
    await shared.close()
    await asyncio.wait([running, waiting])
    assert [each.cancelled() for each in (running, waiting, *begun)] == [True] * 3
