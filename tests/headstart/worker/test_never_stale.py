import asyncio

import pytest

from headstart.infra.store.embedded import EmbeddedStore
from headstart.infra.store.redis.store import RedisStore
from headstart.schemas.errors import Unavailable
from tests.support.api import FIRES, path, serving
from tests.support.data import record, records
from tests.support.models import save_tiny_model
from tests.support.stores import commit

STANDING = {"question": "Is it high?", "choices": ["yes", "no"]}


async def test_no_reader_ever_sees_a_version_older_than_an_acknowledged_commit(either_api):
    api, paths = either_api, set()
    await api.create()
    acknowledged = (await api.ok("PUT", path("SPY", "standing", "high"), STANDING))["version"]

    async def write():
        nonlocal acknowledged
        for minute in range(6, 70):
            route, body = ("rollback", 1) if minute % 7 == 0 else ("records", [record(minute)])
            acknowledged = (await api.ok("POST", path("SPY", route), {"records": body}))["version"]
            if minute % 4 == 0:
                await api.ready()

    async def read(query):
        while not writing.done():
            before = acknowledged
            answer = await api.ask(**query)
            assert answer["version"] >= before
            paths.add(answer["path"])

    writing = asyncio.create_task(write())
    await asyncio.gather(writing, *map(read, [{}, {}, STANDING, {"mode": "exact"}, {"mode": "cold"}]))
    assert {"fast", "standing", "cold"} <= paths


@pytest.mark.parametrize("on_redis", [False, True])
async def test_sessions_and_standing_queries_come_back_ready_after_a_restart(tmp_path, tiny, redis_url, on_redis):
    settings = {"redis": redis_url if on_redis else None}
    async with serving(tmp_path, tiny, **settings) as api:
        await api.create()
        await api.ok("PUT", path("SPY", "standing", "high"), STANDING)
        await api.ready()
        before = [await api.ask(), await api.ask(**STANDING)]
    async with serving(tmp_path, tiny, **settings) as api:
        await api.ready()
        for old, new in zip(before, [await api.ask(), await api.ask(**STANDING)], strict=True):
            assert new["gap"] == pytest.approx(old["gap"], abs=1e-3)
            assert new | {"gap": 0, "probabilities": 0} == old | {"gap": 0, "probabilities": 0}


async def test_no_answer_outlives_a_change_of_weights_under_one_name(tmp_path, redis_url):
    answers = []
    for weights in (0, 1):
        async with serving(tmp_path, save_tiny_model(tmp_path / "model", seed=weights), redis=redis_url) as api:
            if not answers:
                await api.create()
            answers.append(await api.ask(max_lag=9))
    assert answers[0]["fingerprint"] != answers[1]["fingerprint"]
    assert answers[0]["gap"] != pytest.approx(answers[1]["gap"], abs=1e-3)


async def test_a_worker_that_lost_its_lease_unawares_answers_from_the_store_again(tmp_path, tiny, redis_url):
    async with serving(tmp_path, tiny, redis=redis_url) as api:
        await api.create()
        other = await RedisStore.open(redis_url)
        await other.release(await other.lease("SPY"))
        lease = await other.acquire("SPY", "http://127.0.0.1:1", 60)
        state = (await other.snapshot("SPY")).checkpoint
        await commit(other, lease, state.changed(version=9))
        await other.release(lease)
        await other.close()
        assert (await api.ask(mode="exact"))["version"] == 9


async def test_a_commit_whose_reply_was_lost_is_neither_forgotten_nor_repeated(api, monkeypatch):
    await api.create()
    commit = EmbeddedStore.commit

    async def landing_unheard(*arguments, **options):
        await commit(*arguments, **options)
        raise Unavailable("the connection broke")

    request = {"method": "POST", "path": path("SPY", "rollback"), "body": {"records": 1}}
    with monkeypatch.context() as patch:
        patch.setattr(EmbeddedStore, "commit", landing_unheard)
        assert (await api.error(**request, headers={"Idempotency-Key": "k"}))[0] == 503
    assert await api.ok(**request, headers={"Idempotency-Key": "k"}) == {"version": 3}
    assert ((await api.ask())["version"], (await api.session())["records"]) == (3, 5)


async def test_two_workers_share_the_sessions_and_one_takes_over(tmp_path, tiny, redis_url):
    async with serving(tmp_path, tiny, redis=redis_url) as staying:
        async with serving(tmp_path, tiny, redis=redis_url) as leaving:
            await leaving.ok("PUT", path("SPY"), FIRES)
            await staying.push("SPY", records(6))
            assert (await staying.ask(mode="exact"))["path"] == "resume"
        await staying.push("SPY", [record(6)])
        assert (await staying.ask())["version"] == 3
