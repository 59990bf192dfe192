"""Tenants on one engine."""

import random

import pytest

from headstart.engine.jobs import Job, Pin, Priority, Skipped
from headstart.engine.scheduler import QUERY_PASSES_IN_A_ROW
from headstart.sessions.prompt.branches import Branch
from tests.engine.test_engine import ASK, Rig, check


def submit(rig, tenant, trunk, branch=ASK, priority=Priority.QUERY, pin=None):
    return rig.engine.submit(Job(tuple(trunk), [branch], priority, pin and Pin(pin), tenant, tenant=tenant))


def flood(rig, count, length, **options):
    return [submit(rig, "greedy", [20 + number] * length, **options) for number in range(count)]


def steps_until(rig, job):
    steps = 0
    while not job.readings[0].done():
        assert rig.engine.step()
        steps += 1
    return steps


def test_a_tenant_behind_a_flood_gets_half_of_the_next_pass_and_what_it_leaves_is_used(tiny_model, tiny):
    for priority in (Priority.QUERY, Priority.REFRESH):
        rig = Rig(tiny_model, pass_tokens=16)
        jobs = flood(rig, 10, 20, priority=priority)
        quiet = submit(rig, "quiet", [10] * 9, priority=priority)
        assert steps_until(rig, quiet) == 2
        assert (rig.passes[0].count(10), list(map(len, rig.passes))) == (8, [16, 16])
        assert set(rig.finish()[:-1]) == {16}
        check(tiny, quiet, *jobs)


def test_more_tenants_than_a_pass_has_tokens_all_have_their_turn(tiny_model):
    rig = Rig(tiny_model, pass_tokens=2)
    for number in range(5):
        submit(rig, f"t{number}", [20 + number] * 50)
    for _ in range(5):
        rig.engine.step()
    assert sorted(token for tokens in rig.passes for token in tokens) == sorted([*range(20, 25)] * 2)


def test_a_flood_that_fills_the_pool_gives_way_to_another_tenants_large_query(tiny_model, tiny):
    rig = Rig(tiny_model, cells=100)
    jobs = [submit(rig, "greedy", [20 + n] * 10, Branch((5,), max_tokens=3 + n % 4)) for n in range(60)]
    rig.engine.step()
    assert rig.held > 80, "alone, it has the whole pool"
    quiet = submit(rig, "quiet", [10] * 90)
    steps_until(rig, quiet)
    assert sum(job.readings[0].done() for job in jobs) < 20
    rig.finish()
    check(tiny, quiet)
    assert (rig.held, [job.readings[0].exception(0) for job in jobs]) == (0, [None] * 60)


def test_a_flood_takes_neither_the_cells_of_another_tenants_session_nor_its_refresh(tiny_model, tiny):
    rig = Rig(tiny_model, cells=100)
    submit(rig, "quiet", [10] * 30, priority=Priority.REFRESH, pin="session")
    rig.finish()
    jobs = flood(rig, 60, 10, branch=Branch((5,), max_tokens=4))
    rig.engine.step()
    refresh = submit(rig, "quiet", [10] * 30 + [11] * 15, priority=Priority.REFRESH, pin="session")
    steps_until(rig, refresh)
    assert (refresh.cached, jobs[-1].readings[0].done()) == (30, False)
    rig.finish()
    check(tiny, refresh)


def test_a_long_query_waits_for_no_refresh_and_shares_only_every_fifth_pass(tiny_model):
    rig = Rig(tiny_model, pass_tokens=16)
    rig.submit([11] * 400, priority=Priority.REFRESH)
    steps_until(rig, rig.submit([10] * 213))
    shared = [0] * QUERY_PASSES_IN_A_ROW + [8]
    assert [tokens.count(11) for tokens in rig.passes] == shared * 3


@pytest.mark.parametrize("seed", range(6))
def test_in_any_mix_of_tenants_every_query_is_answered_and_every_cell_comes_back(tiny_model, tiny, seed):
    draws, rig, jobs = random.Random(seed), Rig(tiny_model, cells=100, pass_tokens=24), []
    for number in range(60):
        tenant, priority = draws.choice("aaabc"), draws.choice([Priority.QUERY, *Priority])
        trunk = [10] * draws.randrange(8) + [20 + number] * draws.choice([1, 5, 30, 85])
        jobs.append(submit(rig, tenant, trunk, priority=priority, pin=draws.choice([None, tenant])))
        if draws.random() < 0.1:
            draws.choice(jobs).cancel()
        for _ in range(draws.randrange(3)):
            rig.engine.step()
    for tenant in "abc":
        rig.engine.forget(tenant)
    # A step that only skips a job runs no pass.
    for _ in range(1000):
        rig.engine.step()
    assert (rig.engine.scheduler.jobs, rig.held) == ([], 0)
    ended = [job for job in jobs if not job.readings[0].cancelled()]
    skipped = [job for job in ended if isinstance(job.readings[0].exception(0), Skipped)]
    assert Priority.QUERY not in {job.priority for job in skipped}
    check(tiny, *(job for job in ended if job not in skipped))
