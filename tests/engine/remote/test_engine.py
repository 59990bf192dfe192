"""The job interface on other servers, against stand-ins for vLLM and SGLang."""

import asyncio
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Overtaken, Pin, Priority
from headstart.engine.remote.lanes import Lanes
from headstart.engine.start import engine_for, load_model
from headstart.infra.settings import ModelSettings
from headstart.local.processes import free_port
from headstart.schemas.errors import TooLong, Unavailable, UnusableModel
from headstart.sessions.prompt.branches import Branch
from tests.engine.remote.conftest import BRANCHES, TRUNK, assert_same_readings, read, serving_on
from tests.headstart.lessons.service.test_questions import QUESTION, label_until
from tests.support.api import eventually, path
from tests.support.engines import Sglang, Vllm
from tests.support.models import save_tiny_model
from tests.support.news import NEWS, label_of, wire

WITH_TEXT = (*BRANCHES, Branch((16,), max_tokens=6))


@pytest.fixture(params=[Vllm, Sglang])
def either(request, stack, tiny):
    return stack.enter_context(request.param(tiny).running())


@pytest.fixture
def vllm(stack, tiny):
    return stack.enter_context(Vllm(tiny).running())


async def until_error(engine, words):
    def says():
        error = engine.submit(Job(TRUNK, BRANCHES[2:], Priority.QUERY)).done.exception(60)
        return words in str(error) if words else error is None

    await eventually(says)


def test_readings_are_those_of_our_own_engine_and_no_weights_are_needed(either, engine_on, tiny, tiny_model, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / Path(tiny).name, ignore=shutil.ignore_patterns("*.safetensors"))
    engine = engine_on(either, model=str(folder))
    with Engine(tiny_model) as own:
        expected = read(own, WITH_TEXT)
    assert_same_readings(read(engine, WITH_TEXT), expected, 1e-3)
    either.settings["incremental"] = True
    assert_same_readings(read(engine, WITH_TEXT), expected, 1e-3)
    with pytest.raises(TooLong, match="the engine has 1016"):
        read(engine, trunk=TRUNK * 15)


def test_the_trunk_goes_first_and_then_the_branches_together_by_priority_and_tenant(either, engine_on):
    engine = engine_on(either)
    read(engine)
    bodies, cached = {}, []
    for priority, namespace in zip(Priority, "aab", strict=True):
        either.requests.clear()
        job = engine.submit(Job(TRUNK, [Branch((token,)) for token in range(5, 9)], priority, namespace=namespace))
        job.done.result(60)
        assert [len(each.get("prompt") or each["input_ids"]) for each in either.asked] == [1, 3]
        bodies[priority], cached = either.asked[0], [*cached, job.cached]
    assert sorted(bodies, key=lambda each: bodies[each]["priority"], reverse=either.KIND == "sglang") == list(Priority)
    assert len({each["priority"] for each in bodies.values()}) == 3
    assert cached == [0, len(TRUNK), 0]


async def test_a_cancelled_job_hangs_up_and_an_overtaken_one_is_given_up_but_not_twice_in_a_row(vllm, engine_on):
    engine = engine_on(vllm)
    read(engine)
    vllm.holding = True
    job = engine.submit(Job(TRUNK, BRANCHES, Priority.IDLE))
    await eventually(lambda: vllm.held)
    job.cancel()
    await eventually(lambda: vllm.abandoned)
    vllm.holding = False
    refreshes = (Job(TRUNK, BRANCHES, Priority.REFRESH, Pin("SPY"), overtaken=lambda: True) for _ in range(4))
    errors = [type(engine.submit(each).done.exception(60)) for each in refreshes]
    assert errors == [Overtaken, type(None)] * 2


async def test_a_query_passes_a_refresh_that_is_under_way_and_a_tenant_passes_a_crowd():
    lanes, order = Lanes(lambda: 1), []

    async def work(name, priority, tenant="", steps=1):
        async with lanes.take(Job((), (), priority, tenant=tenant)) as give_way:
            for _ in range(steps):
                await give_way()
                order.append(name)
                await asyncio.sleep(0)

    refreshes = [work(name, Priority.REFRESH, steps=2) for name in "AB"]
    crowd = [work("crowd", Priority.QUERY, "greedy") for _ in range(9)]
    tasks = list(
        map(asyncio.create_task, [*refreshes, work("gone", Priority.QUERY), *crowd, work("quiet", Priority.QUERY)])
    )
    await asyncio.sleep(0)
    tasks[2].cancel()
    await asyncio.wait(tasks)
    assert (order[0], order.index("quiet") < 5, order[-3:], len(order)) == ("A", True, ["A", "B", "B"], 14)


async def test_sessions_are_shared_out_and_each_keeps_to_one_server_while_that_is_up(stack, engine_on, tiny):
    first, second = servers = [stack.enter_context(Vllm(tiny).running()) for _ in range(2)]
    engine = engine_on(*servers)

    def places(pin):
        for each in servers:
            each.requests.clear()
        for session in range(4):
            read(engine, BRANCHES[2:], (20 + session, *TRUNK), pin=pin(session))
        return [{body["prompt"][0][0] - 20 for body in each.asked} & {0, 1, 2, 3} for each in servers]

    assert places(Pin) == places(lambda session: Pin((session, "ahead"))) == places(lambda _: None) == [{0, 2}, {1, 3}]
    first.status = 503
    await eventually(lambda: engine._links[0].problem)
    assert places(Pin) == [set(), {0, 1, 2, 3}]
    second.status = 503
    await until_error(engine, "is not ready")
    engine.check_alive()
    first.status = 200
    await until_error(engine, None)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda scores: {token: score for token, score in scores.items() if token != 140}, "left out the score"),
        (lambda scores: scores | {140: None}, "left out the score"),
        (lambda scores: {token: score + 9 for token, score in scores.items()}, "not log-probabilities"),
        (lambda scores: dict.fromkeys(scores, "high"), "cannot be read"),
    ],
)
def test_a_score_that_is_missing_or_wrong_is_an_error_and_never_a_guess(either, engine_on, change, words):
    engine = engine_on(either)
    read(engine)
    either.changed = change
    with pytest.raises(Unavailable, match=words):
        read(engine)


def test_a_text_that_breaks_off_is_an_error(vllm, engine_on):
    engine, events = engine_on(vllm), vllm.events
    vllm.events = lambda body: list(events(body))[:2]
    with pytest.raises(Unavailable, match="broke off"):
        read(engine, WITH_TEXT)


async def test_another_model_is_noticed_by_its_name_or_by_its_scores(either, engine_on, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("headstart.engine.remote.engine.PROBE_EVERY_SECONDS", 0.1)
    engine = engine_on(either)
    either.name = "other"
    await until_error(engine, "runs another model: it has 'other'")
    either.name = tiny
    await until_error(engine, None)
    either.folder = save_tiny_model(tmp_path, seed=1)
    await until_error(engine, "runs another model: its scores")


def test_noise_is_measured(vllm, engine_on):
    assert engine_on(vllm).model.runner.gap_noise < 1e-4
    vllm.changed = lambda scores: (
        scores | {(best := max(scores, key=scores.get)): scores[best] - len(vllm.seen) % 3 / 50}
    )
    assert engine_on(vllm).model.runner.gap_noise == pytest.approx(0.04, abs=1e-4)


def test_a_server_or_a_setting_that_does_not_fit_is_refused_by_name(vllm, engine_on, tiny, stack, tmp_path):
    def refusal(*servers, **settings):
        with pytest.raises(UnusableModel) as caught:
            engine_on(*servers or [vllm], **settings)
        return str(caught.value)

    assert "needs --model" in refusal(model=None)
    assert "--draft-model is for our own engine" in refusal(draft_model=tiny)
    assert "cannot be reached" in refusal(SimpleNamespace(url=f"http://127.0.0.1:{free_port()}"))
    for url in ("127.0.0.1:1", "http://me:secret@127.0.0.1:1", "http://127.0.0.1:99999"):
        assert refusal(SimpleNamespace(url=url)).startswith("--engine takes")
    second = stack.enter_context(Vllm(tiny).running())
    second.folder = save_tiny_model(tmp_path, seed=1)
    assert f"{second.url} runs another model" in refusal(vllm, second)
    vllm.key = "secret"
    assert "HEADSTART_ENGINE_KEY" in refusal()
    assert read(engine_on(SimpleNamespace(url=f"{vllm.url}/v1/"), engine_key="secret"))
    vllm.key, vllm.name = None, "other"
    assert "it serves 'other'" in refusal()
    vllm.name, vllm.tokenizer = (
        tiny,
        SimpleNamespace(decode=lambda ids: second.tokenizer.decode([*ids[:-2], *ids[:-3:-1]])),
    )
    assert "does not have the tokenizer" in refusal()


async def test_a_stop_fails_the_jobs_that_are_left_and_logs_nothing(vllm, tiny, caplog):
    with engine_for(await asyncio.to_thread(load_model, ModelSettings(tiny, engine=(vllm.url,)))) as engine:
        read(engine)
        vllm.holding = True
        jobs = [engine.submit(Job(TRUNK, BRANCHES, Priority.QUERY)) for _ in range(40)]
        await eventually(lambda: vllm.held)
    assert {str(job.done.exception(0)) for job in jobs} == {"the engine has stopped"}
    assert [each.message for each in caplog.records if each.name.startswith("headstart")] == []


def test_a_caller_can_step_it(vllm, tiny):
    engine = engine_for(load_model(ModelSettings(tiny, engine=(vllm.url,))))
    job = engine.submit(Job(TRUNK, BRANCHES, Priority.QUERY))
    while engine.step():
        pass
    assert len(job.done.result(0)) == len(BRANCHES)


@pytest.mark.slow
async def test_a_question_about_headlines_is_learnt_from_the_choices_scores_and_certified(stack, tiny, tmp_path):
    server = stack.enter_context(Sglang(tiny).running())

    def scores(prompt, top, named):
        """Untaught, it would call every story bad, since that word has fewer tokens. But it is surer of some."""
        unlikely = "falling" in (text := server.tokenizer.decode(prompt)) and text.endswith(" goo")
        return {token: -20 - unlikely * 3 - sum(prompt) % 7 / 10 for token in (*range(top), *named)}

    server.scores = scores
    async with serving_on(tmp_path, tiny, server.url) as api:
        await api.ok("PUT", QUESTION, NEWS | {"certify": ["bad"], "risk": 0.2})
        await api.ok("PUT", path("ACME"), {})
        await api.push("ACME", wire(700), wait=False)
        await label_until(api, lambda status: status["choices"]["bad"]["certified"])
        answers = []
        for story in wire(30, 700):
            await api.push("ACME", [story], wait=False)
            answers.append((await api.ask("ACME", **NEWS), label_of(story["text"])))
        assert [answer["answer"] for answer, _ in answers] == [label for _, label in answers]
        assert {answer["answer"] for answer, _ in answers if answer["basis"] == "certified"} == {"bad"}
