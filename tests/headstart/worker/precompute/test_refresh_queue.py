import asyncio

import pytest

from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.tasks.background import stop
from headstart.worker.precompute.refresh_queue import WANTED_IN_A_ROW, RefreshQueue
from tests.support.api import eventually
from tests.support.data import record


async def order_of(refresh_queue, names, weight=1000):
    """Names in capitals are wanted. All are queued behind a full engine."""
    order = []

    async def take(name):
        async with refresh_queue.take(wanted=name.isupper()) as slot:
            order.append(name)
            slot.weigh(weight)
            await asyncio.sleep(0)

    async with (
        refresh_queue.take(wanted=False),
        refresh_queue.take(wanted=False),
        refresh_queue.take(wanted=False),
        refresh_queue.take(wanted=False),
    ):
        tasks = [asyncio.create_task(take(name)) for name in names]
        await asyncio.sleep(0)
        assert order == []
    await asyncio.gather(*tasks)
    return "".join(order)


async def test_wanted_sessions_go_first_and_starve_nobody():
    assert WANTED_IN_A_ROW == 4
    assert await order_of(RefreshQueue(256), "abcABCDEFGHI") == "ABCDaEFGHbIc"


async def test_light_refreshes_make_room_for_more_and_a_cancelled_one_frees_its_place():
    refresh_queue, started = RefreshQueue(100), []

    async def hold(number):
        async with refresh_queue.take(wanted=False) as slot:
            started.append(number)
            slot.weigh(20)
            await asyncio.Event().wait()

    tasks = [asyncio.create_task(hold(number)) for number in range(20)]
    await eventually(lambda: len(started) >= 10)
    assert started == list(range(10))
    tasks[10].cancel()
    tasks[0].cancel()
    await eventually(lambda: started[10:])
    assert started[10:] == [11]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    assert await order_of(refresh_queue, "a") == "a"


async def test_in_a_backlog_an_asked_session_goes_first_and_each_takes_its_newest_version(
    api, stall, clock, monkeypatch
):
    # To an engine as quick as the tests', 60 sessions would be no backlog.
    monkeypatch.setattr("headstart.worker.precompute.refresh_queue.SECONDS_AHEAD", 0)
    names = [f"S{number}" for number in range(60)]
    for name in names:
        await api.create(name)
    await api.ask(names[-1])
    await api.until(names[-1], lambda info: info["usage"] and info["usage"]["consumed"])
    published, publish = [], EmbeddedStore.publish

    async def noting(store, lease, writes):
        published.append((lease.session, writes.version))
        return await publish(store, lease, writes)

    monkeypatch.setattr(EmbeddedStore, "publish", noting)
    with stall():
        for minute in (6, 7):
            for name in names:
                await api.push(name, [record(minute)], wait=False)
    await eventually(lambda: sum(version == 4 for _, version in published) == len(names))
    assert published.index((names[-1], 4)) < published.index((names[-10], 4))
    assert (names[-10], 3) not in published


async def test_a_tenant_with_a_long_queue_keeps_no_other_waiting():
    refresh_queue, order = RefreshQueue(256), []

    async def take(tenant):
        async with refresh_queue.take(wanted=tenant == "a", tenant=tenant):
            order.append(tenant)
            await asyncio.sleep(0)

    await asyncio.gather(*map(take, "a" * 20 + "bb"))
    assert "".join(order[:8]) == "aaaaabab"


@pytest.mark.parametrize(("tokens_per_second", "let_in"), [(0, 4), (20_000, 12), (10**9, 32)])
async def test_a_quicker_engine_gets_more_at_once(tokens_per_second, let_in):
    refresh_queue, inside = RefreshQueue(100, lambda: tokens_per_second), []

    async def wait():
        async with refresh_queue.take(wanted=False) as slot:
            inside.append(slot)
            await asyncio.Event().wait()

    tasks = [asyncio.create_task(wait()) for _ in range(50)]
    await asyncio.sleep(0)
    assert len(inside) == let_in
    await stop(*tasks)


async def test_idle_work_waits_for_the_refreshes_and_only_the_newest_is_done():
    refresh_queue, done = RefreshQueue(100), []
    async with refresh_queue.take(wanted=False):
        for number in range(80):
            refresh_queue.when_idle(number % 40, lambda number=number: done.append(number))
        refresh_queue.when_idle(0, None)
        await asyncio.sleep(0)
        assert done == []
    await eventually(lambda: done == list(range(41, 80)))
