"""Lossless drafts, and the one pass that judges all of a draft's prefixes."""

import pytest

from headstart.chat.rules.sampling import Sampler, Sampling
from headstart.chat.rules.speculation import Acceptance
from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Priority
from headstart.engine.runner import Runner
from headstart.schemas.errors import UnusableModel
from headstart.sessions.prompt.branches import Branch
from tests.engine.test_engine import Rig
from tests.support.calls import count_calls
from tests.support.drafts import always_draft, save_like
from tests.support.models import assert_equals_fresh, load, save_tiny_model, swap_two_tokens


@pytest.fixture(scope="module")
def pair(tiny, tmp_path_factory):
    return load(tiny, draft_model=save_like(tiny, tmp_path_factory.mktemp("draft")))


def written(model, sampling, *, drafts, pass_tokens=None):
    engine, jobs = Engine(model, pass_tokens), []
    for first in (10, 11, 12):
        sampler = Sampler(sampling, acceptance=Acceptance() if drafts else None)
        trunk = tuple(range(first, 40 * first - 360))
        jobs.append(engine.submit(Job(trunk, [Branch((5,), max_tokens=40)], Priority.QUERY, sampler=sampler)))
    passes = sum(iter(engine.step, False))
    assert engine.scheduler.tree.budget.free == engine.scheduler.tree.budget.total
    return [job.readings[0].result(0).generated for job in jobs], passes, [job.sampler for job in jobs]


@pytest.mark.parametrize("pass_tokens", [None, 5])
@pytest.mark.parametrize("sampling", [Sampling(), Sampling(0.5, 0.9, seed=3)], ids=["greedy", "sampled"])
def test_drafts_change_no_token_and_save_passes(pair, monkeypatch, sampling, pass_tokens):
    always_draft(monkeypatch)
    plain, plain_passes, _ = written(pair, sampling, drafts=False, pass_tokens=pass_tokens)
    texts, passes, samplers = written(pair, sampling, drafts=True, pass_tokens=pass_tokens)
    assert texts == plain
    assert 0 < sum(each.accepted for each in samplers) < sum(each.drafted for each in samplers)
    assert pass_tokens or passes < plain_passes


def test_nothing_is_drafted_while_it_does_not_pay(pair, monkeypatch):
    monkeypatch.setattr("headstart.engine.drafter.draft_length", lambda *_: 0)
    runs = count_calls(monkeypatch, Runner, "run")
    assert [each.drafted for each in written(pair, Sampling(), drafts=True)[2]] == [0, 0, 0]
    assert {id(runner) for runner, *_ in runs} == {id(pair.runner)}


@pytest.mark.parametrize("general", [False, True])
def test_one_pass_gives_the_verdicts_of_a_pass_for_each_prefix(tiny, general):
    rig, trunk = Rig(load(tiny, general=general)), tuple(range(10, 110))
    judge, cuts = Branch((5, 6, 7), ((8,), (9, 4))), [23, 24, 61, 100]
    job = rig.engine.submit(Job(trunk, [judge] * len(cuts), Priority.QUERY, after=cuts))
    assert rig.finish() == [len(trunk) + len(cuts) * judge.cells]
    for cut, reading in zip(cuts, job.readings, strict=True):
        alone = rig.submit(trunk[:cut], [judge])
        rig.finish()
        assert reading.result(0).scores == pytest.approx(alone.readings[0].result(0).scores, abs=1e-4)
        assert_equals_fresh(tiny, trunk[:cut] + judge.tokens, reading.result(0).top_logits)
    assert rig.held == 0


def test_a_pair_that_does_not_fit_is_refused_with_the_reason(tiny, tmp_path):
    swap_two_tokens(other := save_tiny_model(tmp_path, seed=1))
    for draft, reason in (other, "tokenizers differ, as in the token '\\^'"), (tiny, "same model"), ("./no", "no such"):
        with pytest.raises(UnusableModel, match=f"as a draft model for .*{reason}"):
            load(tiny, draft_model=draft)
