import pytest

from headstart.engine.runner import Runner
from headstart.sessions.answers.demand import HALF_LIFE_SECONDS
from headstart.worker.precompute import idle_work
from tests.support.api import FIRES, NEVER_FIRES, engines_idle, eventually, path, serving
from tests.support.data import record

QUESTION = {"question": "Is it high?", "choices": ["yes", "no"]}


async def computed_ahead(api, **query):
    response = await api.send("POST", path("SPY", "query"), query | {"mode": "ready"})
    return response.json() if response.is_success else None


async def test_a_repeated_question_is_cached_for_its_version_only(either_api):
    api = either_api
    await api.create(profile=FIRES | {"speculation": {"promoted": 0}})
    first, again = await api.ask(**QUESTION), await api.ask(**QUESTION)
    assert (first["path"], again) == ("resume", first | {"path": "standing"})
    assert (await api.ask(**QUESTION, mode="cold"))["path"] == "cold"
    await api.push("SPY", [record(6)])
    assert (await api.ask(**QUESTION))["path"] == "resume"


async def test_a_cached_trend_serves_every_wording_but_never_displaces_the_gate(api):
    await api.create("SHUT", NEVER_FIRES)
    await api.create("FIRES")
    for session_id in ("SHUT", "FIRES"):
        await api.ask(session_id, mode="exact")
    assert [(await api.ask(each, question="Up or down?"))["path"] for each in ("SHUT", "FIRES")] == ["standing", "fast"]


async def test_a_frequent_question_is_promoted_and_demoted_when_it_cools(either_api, clock):
    api = either_api
    await api.create()
    for _ in range(3):
        await api.ask(**QUESTION)
    await api.until("SPY", lambda info: info["usage"] and info["usage"]["promoted"] == ["Is it high?"])
    await api.push("SPY", [record(6)])
    ahead, exact = await eventually(lambda: computed_ahead(api, **QUESTION)), await api.ask(**QUESTION, explain=True)
    assert (ahead["path"], ahead["version"]) == ("standing", 3)
    assert ahead["probabilities"] == pytest.approx(exact["probabilities"], abs=1e-3)

    def cooled(info):
        clock.seconds += HALF_LIFE_SECONDS
        return info["usage"]["promoted"] == []

    await api.until("SPY", cooled)
    await api.push("SPY", [record(7)])
    assert (await api.ask(**QUESTION))["path"] == "resume"


async def test_the_hit_rate_counts_what_the_gateway_served(either_api):
    api = either_api
    await api.create()
    for minute, queries in enumerate([[{}, {}], [], [QUESTION]], start=6):
        await api.push("SPY", [record(minute)])
        for query in queries:
            await api.ask(**query)
    usage = (await api.until("SPY", lambda info: info["usage"] and info["usage"]["consumed"] == 2))["usage"]
    assert (usage["pre_positions"], usage["hit_rate"], usage["wasted"]) == (4, 0.5, 0.5)


async def pause(api, clock):
    await api.create(profile=FIRES | {"speculation": {"pause_after_s": 1}})
    clock.seconds += 2
    await api.until("SPY", lambda info: info["usage"] and info["usage"]["paused"])
    await engines_idle()
    tokens = await api.metric("headstart_tokens_total")
    await api.push("SPY", [record(6)], wait=False)
    await engines_idle()
    assert (await api.metric("headstart_tokens_total"), (await api.session())["ready_version"]) == (tokens, 2)


async def test_speculation_pauses_when_nobody_asks_and_resumes_at_the_next_query(either_api, clock):
    await pause(either_api, clock)
    assert (await either_api.ask())["version"] == 3
    await either_api.ready()


async def test_a_listener_wakes_a_session_and_keeps_it_awake(either_api, clock):
    await pause(either_api, clock)
    async with either_api.listen("sessions=SPY") as next_event:
        assert (await next_event())["version"] == 3
        clock.seconds += 2
        await either_api.push("SPY", [record(7)], wait=False)
        assert (await next_event())["version"] == 4


@pytest.mark.parametrize(
    ("sessions_ahead", "bars_with_work"), [(idle_work.SESSIONS_AHEAD, range(8, 11)), (0, range(2, 4))]
)
async def test_a_hop_finds_its_window_built_ahead_and_among_many_sessions_only_just(
    api, monkeypatch, sessions_ahead, bars_with_work
):
    monkeypatch.setattr(idle_work, "SESSIONS_AHEAD", sessions_ahead)
    passes, run = [], Runner.run

    def counting(runner, groups, interrupt):
        spans = [span for group in groups for span in group]
        passes.append((sum(len(span.tokens) for span in spans), any(span.wanted.rows for span in spans)))
        return run(runner, groups, interrupt)

    await api.create(profile=FIRES | {"window": 24, "hop": 4}, bars=30)
    monkeypatch.setattr(Runner, "run", counting)
    await engines_idle()
    worked_ahead = 0
    for minute in range(30, 39):
        before = len(passes)
        await api.push("SPY", [record(minute)])
        await engines_idle()
        worked_ahead += not all(answers for _, answers in passes[before:])
    assert worked_ahead in bars_with_work
    one_bar, whole_window = 4, 24 * 4
    assert sum(tokens for tokens, answers in passes if not answers) > 2 * (whole_window - 4 * one_bar)
    assert max(tokens for tokens, answers in passes if answers) < whole_window / 2


async def test_a_pool_that_will_be_too_small_is_reported_at_the_symbols_first_bars(tmp_path, tiny):
    async with serving(tmp_path, tiny, cells=700) as api:
        warnings = []
        for number in range(6):
            await api.ok("PUT", path(f"S{number}"), {})
            warnings.append(
                (await api.ok("POST", path(f"S{number}", "records"), {"records": [record(0)]})).get("warning")
            )
        assert [each is None for each in warnings] == [True] * 4 + [False] * 2
        assert "about 4 of this worker's 6 symbols fit" in warnings[-1]
        for number in range(2):
            await api.ok("DELETE", path(f"S{number}"))
        assert "warning" not in await api.ok("POST", path("S5", "records"), {"records": [record(1)]})


async def test_with_too_few_cells_every_session_still_answers(tmp_path, tiny):
    async with serving(tmp_path, tiny, cells=130) as api:
        before = await api.metric("headstart_pre_positions_total", outcome="skipped")
        for number in range(6):
            await api.ok("PUT", path(f"S{number}"), FIRES)
            await api.push(f"S{number}", [record(minute, 1000 * number + minute) for minute in range(5)], wait=False)
        assert [(await api.ask(f"S{number}"))["version"] for number in range(6)] == [2] * 6
        assert await api.metric("headstart_pre_positions_total", outcome="skipped") > before
