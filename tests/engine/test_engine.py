import math
import threading
from dataclasses import replace

import pytest
import torch

from headstart.chat.rules.sampling import Sampler
from headstart.engine.backends.attention import SCORES_AT_ONCE, Group
from headstart.engine.engine import INTERRUPTIONS_IN_A_ROW, MIN_PASS_TOKENS, Engine
from headstart.engine.jobs import Job, Pin, Priority, Skipped
from headstart.engine.scheduler import IDLE_SECONDS, QUERY_PASSES_IN_A_ROW, QUIET_SECONDS, TIME_SLICE_TOKENS, Scheduler
from headstart.schemas.errors import HeadstartError, TooLong
from headstart.sessions.prompt.branches import Branch
from tests.support.models import assert_equals_fresh, fresh_logits, load, reference

ASK = Branch((5, 6, 7))


class Rig:
    """An engine that is stepped by hand, and the tokens of each of its passes."""

    def __init__(self, model, cells=2000, pass_tokens=512):
        self.pool, self.passes, self.failure = model.runner.pool, [], None
        self.adapters, self.rope = model.runner.adapters, model.runner.rope
        self.meanwhile, self.now = None, 0
        self._run = model.runner.run
        self.engine = Engine(replace(model, runner=self), pass_tokens)
        self.engine.scheduler = Scheduler(cells, lambda: self.now, self.rope)

    def run(self, groups, interrupt):
        self.passes.append([token for group in groups for span in group for token in span.tokens])
        if self.meanwhile:
            self.meanwhile()
        if self.failure:
            raise self.failure
        return self._run(groups, interrupt)

    def submit(self, trunk, branches=(ASK,), priority=Priority.QUERY, pin=None, version=0):
        return self.engine.submit(Job(tuple(trunk), branches, priority, pin and Pin(pin, version)))

    def finish(self):
        self.passes = []
        while self.engine.step():
            pass
        assert self.engine.scheduler.jobs == []
        return [len(tokens) for tokens in self.passes]

    @property
    def held(self):
        budget = self.engine.scheduler.tree.budget
        return budget.total - budget.free


@pytest.fixture
def rig(tiny_model):
    return Rig(tiny_model)


def check(folder, *jobs):
    for job in jobs:
        for branch, reading in zip(job.branches, job.readings, strict=True):
            assert_equals_fresh(folder, job.trunk + branch.tokens, reading.result(0).top_logits)


def test_new_records_header_and_standing_queries_of_many_sessions_take_one_pass(rig, tiny):
    system, branches = [3] * 20, [Branch((token, token + 1)) for token in range(40, 49)]
    for session in (10, 11):
        rig.submit(system + [session] * 30, [], Priority.REFRESH, pin=session)
    assert rig.finish() == [20 + 2 * 30]
    jobs = [rig.submit(system + [each] * 30 + [12] * 4, branches, Priority.REFRESH, each) for each in (10, 11)]
    assert rig.finish() == [2 * (4 + 9 * 2)]
    check(tiny, *jobs)
    assert rig.held == 20 + 2 * 34


@pytest.mark.parametrize("pass_tokens", [3, 512])
def test_what_standing_queries_start_with_is_computed_once(tiny_model, tiny, pass_tokens):
    rig, starts = Rig(tiny_model, pass_tokens=pass_tokens), [(5, 6, 7, 8), (9, 9), (5, 6, 7, 9), (5, 6), (5, 6, 7, 8)]
    branches = [Branch((*start, 2), choices=((3,), (4, 5))) for start in starts]
    job = rig.submit([3] * 20, branches, Priority.REFRESH)
    # 5 6 7 8 and the 9 beside the 8; 9 9; and each branch's last token, and the first of its longer choice.
    assert sum(rig.finish()) == 20 + 5 + 2 + 2 * len(branches)
    check(tiny, job)
    for branch, reading in zip(branches, job.readings, strict=True):
        scores = fresh_logits(tiny, (*job.trunk, *branch.tokens, 4)).log_softmax(-1).numpy()
        assert reading.result(0).scores == pytest.approx([scores[-2, 3], scores[-2, 4] + scores[-1, 5]], abs=1e-3)
    assert rig.held == 0


def test_text_is_generated_after_a_shared_start(rig):
    branches = [Branch((5, 6, 7), max_tokens=6), Branch((5, 6, 8), max_tokens=4)]
    together, apart = rig.submit([3] * 20, branches), [rig.submit([3] * 20, [each]) for each in branches]
    rig.finish()
    assert [each.result(0).generated for each in together.readings] == [
        job.readings[0].result(0).generated for job in apart
    ]


def test_a_fall_through_runs_only_its_own_tokens_and_leaves_no_trace(rig):
    first = rig.submit(range(10, 60), pin="s")
    rig.finish()
    second = rig.submit(range(10, 60), pin="s")
    assert (rig.finish(), first.resumed, second.resumed, rig.held) == ([3], False, True, 50)


def test_a_correction_in_the_middle_of_a_prefill_spoils_neither_version(tiny_model, tiny):
    rig = Rig(tiny_model, pass_tokens=8)
    original = rig.submit(range(10, 50), priority=Priority.REFRESH, pin="s")
    rig.engine.step()
    corrected = rig.submit([*range(10, 30), 99, *range(31, 50)], pin="s", version=1)
    rig.finish()
    check(tiny, original, corrected)


def test_the_general_path_attends_to_a_long_context_in_bounded_tiles(tiny, monkeypatch):
    rig, scores, attend = Rig(load(tiny, general=True)), [], Group.attend

    def measuring(group, *given):
        scores.append(group.tokens * sum(group.run_lengths))
        return attend(group, *given)

    monkeypatch.setattr(Group, "attend", measuring)
    job = rig.submit([10 + index % 97 for index in range(1000)], [ASK, Branch((8, 9))])
    assert rig.finish() == [512, 493]
    assert max(scores) < 1.01 * SCORES_AT_ONCE
    check(tiny, job)


def test_the_pool_is_written_in_place(rig):
    addresses = [table.data_ptr() for table in rig.pool.keys + rig.pool.values]
    rig.submit(range(10, 60))
    rig.finish()
    assert [table.data_ptr() for table in rig.pool.keys + rig.pool.values] == addresses


def test_generation_equals_transformers_even_while_its_session_moves_on(rig, tiny):
    trunk, streamed = tuple(range(10, 40)), []
    job = rig.submit(trunk, [Branch(ASK.tokens, max_tokens=20)], pin="s")
    job.sampler = Sampler(on_sample=lambda step: streamed.append(step.token))
    for version in range(1, 30):
        rig.engine.step()
        rig.submit(trunk[:10] + (version,) * 20, priority=Priority.REFRESH, pin="s", version=version)
    rig.finish()
    ids = torch.tensor([trunk + ASK.tokens])
    expected = reference(tiny).generate(ids, max_new_tokens=20, do_sample=False)[0, ids.shape[1] :].tolist()
    assert list(job.readings[0].result(0).generated) == streamed == expected
    assert rig.held == 30


def test_an_answer_that_stops_at_once_is_empty(tiny_model, tiny):
    first = int(fresh_logits(tiny, (10, *ASK.tokens))[-1].argmax())
    rig = Rig(replace(tiny_model, stop_tokens=frozenset([first])))
    job = rig.submit([10], [Branch(ASK.tokens, max_tokens=9)])
    assert (rig.finish(), job.readings[0].result(0).generated, rig.held) == ([4], (), 0)


@pytest.mark.parametrize("pass_tokens", [2, 512])
def test_a_choice_of_several_tokens_scores_their_joint_probability(tiny_model, tiny, pass_tokens):
    rig, prompt = Rig(tiny_model, pass_tokens=pass_tokens), (10, 11, *ASK.tokens)
    choices = ((20,), (21, 22, 23, 24), (20, 25))
    job = rig.submit(prompt[:2], [Branch(ASK.tokens, choices)])
    rig.finish()

    def probability(choice):
        rows = fresh_logits(tiny, prompt + choice).softmax(-1)[len(prompt) - 1 :]
        return math.prod(float(row[token]) for row, token in zip(rows, choice, strict=False))

    short, long, extended = map(probability, choices)
    expected = [math.log(each) for each in (short - extended, long, extended)]
    assert job.readings[0].result(0).scores == pytest.approx(expected, abs=1e-3)


def test_a_query_goes_before_background_work_and_idle_work_comes_last(tiny_model):
    rig = Rig(tiny_model, pass_tokens=32)
    rig.submit([12] * 10, [], Priority.IDLE)
    rig.submit([11] * 64, [], Priority.REFRESH)
    rig.engine.step()
    rig.submit([10] * 4)
    rig.finish()
    assert (rig.passes[0], set(rig.passes[1]), rig.passes[-1]) == ([10] * 4 + [5, 6, 7], {11}, [12] * 10)


def test_background_passes_are_short_only_while_queries_arrive(rig):
    rig.submit([11] * 400, [], Priority.REFRESH)
    assert rig.finish() == [400]
    rig.engine.tokens_per_second = 1
    rig.submit([10])
    rig.submit([12] * 400, [], Priority.REFRESH)
    assert rig.finish()[:2] == [4, MIN_PASS_TOKENS]


def test_a_steady_flow_of_queries_does_not_starve_a_refresh(rig):
    refresh = rig.submit([11] * 8, priority=Priority.REFRESH)
    for _ in range(QUERY_PASSES_IN_A_ROW + 1):
        query = rig.submit([10])
        rig.engine.step()
        assert query.readings[0].done()
    assert refresh.readings[0].done()


def test_no_pass_exceeds_the_budget_and_long_queries_leave_room_for_a_refresh(tiny_model):
    rig = Rig(tiny_model, pass_tokens=32)
    rig.submit([11] * 64, [], Priority.REFRESH)
    rig.submit([10] * 400, [])
    assert max(rig.finish()) == 32
    assert rig.passes[QUERY_PASSES_IN_A_ROW] == [10] * 16 + [11] * 16


@pytest.mark.parametrize("priority", list(Priority))
def test_a_long_prefill_takes_turns_with_those_behind_it(tiny_model, tiny, priority):
    rig = Rig(tiny_model, pass_tokens=16)
    jobs = rig.submit([10] * 1000, priority=priority), rig.submit([11] * 5, priority=priority)
    rig.finish()
    assert [token for tokens in rig.passes for token in tokens].index(11) == TIME_SLICE_TOKENS
    check(tiny, *jobs)


def test_a_query_that_waits_for_cells_does_not_stop_the_one_that_holds_them(tiny_model, tiny):
    rig = Rig(tiny_model, cells=1000, pass_tokens=64)
    jobs = rig.submit([10] * 900), rig.submit([11] * 900)
    rig.finish()
    check(tiny, *jobs)


@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize("priority", [Priority.QUERY, Priority.REFRESH])
def test_an_idle_pass_stops_for_other_work_and_is_done_again(tiny, general, priority):
    rig, arrived = Rig(load(tiny, general=general)), []
    idle = rig.submit([12] * 5, priority=Priority.IDLE)
    rig.meanwhile = lambda: arrived or arrived.append(rig.submit([10], priority=priority))
    assert rig.finish() == [8, 4, 8]
    check(tiny, idle, *arrived)


def test_idle_work_is_not_interrupted_for_ever(rig):
    idle = rig.submit([12] * 5, priority=Priority.IDLE)
    rig.meanwhile = lambda: rig.passes[-1][0] == 12 and rig.submit([10])
    assert rig.finish().count(8) == INTERRUPTIONS_IN_A_ROW + 1
    assert idle.readings[0].done()


def test_a_pre_position_takes_an_idle_sessions_cells_which_are_rebuilt_on_demand(tiny_model, tiny):
    rig = Rig(tiny_model, cells=100)
    for session in (10, 11):
        rig.submit([session] * 45, [], Priority.REFRESH, pin=session)
        rig.finish()
        rig.now += IDLE_SECONDS * 0.6
    newcomer = rig.submit([12] * 45, priority=Priority.REFRESH, pin=12)
    rig.finish()
    live, idle = rig.submit([11] * 45, pin=11), rig.submit([10] * 45, pin=10)
    rig.finish()
    assert (live.resumed, idle.resumed) == (True, False)
    check(tiny, newcomer, idle)


def test_with_one_symbol_too_many_most_stay_cached_and_one_with_no_feed_goes_first(tiny_model):
    rig = Rig(tiny_model, cells=205)

    def cached(symbols):
        jobs = []
        for symbol in symbols:
            jobs.append(rig.submit([symbol] * 20, priority=Priority.REFRESH, pin=symbol))
            rig.finish()
            rig.now += 6
        return sum(job.resumed for job in jobs)

    assert min([cached(range(10, 21)) for _ in range(6)][1:]) >= 8
    rig.now += QUIET_SECONDS
    assert [cached(range(30, 40)) for _ in range(2)] == [0, 10]


def test_when_cells_are_short_a_pre_position_is_skipped_and_evicts_nothing(tiny_model):
    rig = Rig(tiny_model, cells=100)
    rig.submit([10] * 60, priority=Priority.REFRESH, pin="live")
    second = rig.submit([11] * 60, priority=Priority.REFRESH, pin="other")
    rig.finish()
    assert isinstance(second.readings[0].exception(0), Skipped)
    query = rig.submit([10] * 60)
    assert (rig.finish(), query.resumed) == ([3], True)


def test_pre_positions_wait_for_cells_that_will_come_back(tiny_model, tiny):
    rig = Rig(tiny_model, cells=100)
    jobs = [rig.submit([token] * 10, [Branch((5,) * 40)], Priority.REFRESH, token) for token in range(10, 15)]
    rig.finish()
    check(tiny, *jobs)


def test_work_done_ahead_gives_way_to_a_pre_position(tiny_model, tiny):
    rig = Rig(tiny_model, cells=100)
    rig.submit([10] * 80, [], Priority.IDLE, pin="ahead")
    rig.finish()
    job = rig.submit([11] * 60, priority=Priority.REFRESH)
    rig.finish()
    check(tiny, job)


def test_idle_sessions_cannot_lock_a_query_out(tiny_model, tiny):
    rig = Rig(tiny_model, cells=100)
    for session in (10, 11):
        rig.submit([session] * 45, [], Priority.REFRESH, pin=session)
    rig.finish()
    jobs = [rig.submit([token] * 50) for token in (12, 13, 14)]
    rig.finish()
    check(tiny, *jobs)


def test_what_can_never_fit_is_refused_at_once(tiny_model):
    with pytest.raises(TooLong, match="pool has 100"):
        Rig(tiny_model, cells=100).submit([10] * 98)
    with pytest.raises(TooLong, match="model has 1024"):
        Rig(tiny_model).submit([10] * 1000, [Branch((5,), max_tokens=50)])


def test_a_cancelled_query_frees_its_cells_and_spares_its_sessions(rig):
    job = rig.submit(range(10, 40), [Branch((5,), max_tokens=100)], pin="s")
    rig.engine.step()
    job.cancel()
    assert (rig.finish(), rig.held) == ([], 30)
    rig.submit([9], pin="s")
    rig.engine.forget("s")
    rig.finish()
    assert rig.held == 0


def test_a_failed_pass_fails_its_jobs_and_nothing_else(rig, tiny):
    rig.failure = MemoryError("out of memory")
    failed = rig.submit(range(10, 40), pin="s")
    rig.finish()
    assert isinstance(failed.readings[0].exception(0), HeadstartError)
    rig.failure = None
    again = rig.submit(range(10, 40), pin="s")
    rig.finish()
    check(tiny, again)


def test_the_model_runs_on_a_thread_of_its_own(tiny_model):
    threads = []
    with Engine(tiny_model) as engine:
        job = Job((10,), [Branch((5,), max_tokens=1)], Priority.QUERY)
        job.sampler = Sampler(on_sample=lambda _: threads.append(threading.current_thread().name))
        engine.submit(job).readings[0].result(60)
    assert threads == ["engine"]


def test_jobs_submitted_together_share_a_pass_and_are_done_with_all_their_readings(rig, tiny):
    branches = (Branch((5, 6), max_tokens=3), ASK)
    jobs = [Job((first, 11, 12), branches, Priority.REFRESH) for first in (20, 21, 22)]
    ahead = Job((30, 31), (), Priority.IDLE)
    rig.engine.submit_all([*jobs, ahead])
    rig.engine.step()
    assert {20, 21, 22} <= set(rig.passes[0])
    assert [each.done() for each in (jobs[0].done, *jobs[0].readings, ahead.done)] == [False, False, True, False]
    rig.finish()
    check(tiny, *jobs)
    assert [job.done.result(0) for job in jobs] == [[each.result(0) for each in job.readings] for job in jobs]
    assert ahead.done.result(0) == []


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("error", [None, Skipped()])
def test_a_job_that_ends_early_keeps_the_readings_that_it_had(rig, watched, error):
    job = rig.submit((10, 11), (Branch((5, 6), max_tokens=3), ASK))
    assert not (watched and job.readings[0].done())
    rig.engine.step()
    if error:
        job.fail(error)
    job.cancel()
    for future in (job.done, job.readings[0]):
        assert future.exception(0) is error if error else future.cancelled()
    assert job.readings[1].result(0).top_logits
    assert (rig.finish(), rig.held) == ([], 0)
