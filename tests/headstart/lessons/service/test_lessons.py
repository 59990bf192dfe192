"""Lessons, headlines and feedback in a running server."""

import asyncio
import json
import math

import numpy as np
import pytest
import redis

from headstart.engine.runner import Runner
from headstart.infra.store.database import peek_table
from headstart.infra.store.redis.store import RedisStore
from headstart.lessons.stored import lessons, questions
from headstart.schemas.lessons import WEIGHTS_FILE
from headstart.sessions.answers import basis, gate
from headstart.sessions.answers.basis import question_id
from headstart.worker.session import VERSIONS_FOR_FEEDBACK
from tests.support.api import FIRES, NEVER_FIRES, NO_REUSE, engines_idle, eventually, path, serving
from tests.support.data import START, record
from tests.support.lessons import peft_scores, save_lesson
from tests.support.models import load, save_tiny_model
from tests.support.news import tweets, wire

NEWS = {"question": "Good news?", "choices": ["good", "bad"], "about": "headline"}
HIGH = {"question": "Is it high?", "choices": ["yes", "no"]}
FEEDBACK = path("SPY", "feedback")


def headline(number, text=None):
    return {"time": START + 1000 + number, "text": text or f"Headline number {number}"}


async def standing(api, name):
    await api.ready()
    return (await api.ok("GET", path("SPY", "standing", name)))["answer"]


async def judgements(next_event, count):
    found = []
    while len(found) < count:
        found += [event] if (event := await next_event())["name"] == "news" else []
    return found


async def test_every_guess_says_so_and_what_would_mend_it(api):
    await api.create()
    for query, mend in [
        ({}, "calibrate"),
        ({"mode": "exact"}, "calibrate"),
        (HIGH, "teach"),
        ({"question": "Why?"}, "choices"),
    ]:
        answer = await api.ask(**query)
        assert (answer["basis"], answer["risk_bound"], mend in answer["reason"]) == ("unverified", None, True)
    answer = await api.ask(**NEWS)
    assert (answer["basis"], answer["answer"], answer["gap"], "headline" in answer["reason"]) == (
        "no_data",
        "",
        0,
        True,
    )


async def test_registering_says_at_once_whether_anything_covers_the_question(api, tiny_model, tmp_path):
    await api.create()
    reply = await api.ok("PUT", path("SPY", "standing", "high"), HIGH)
    assert (reply["basis"], "teach" in reply["reason"]) == ("unverified", True)
    assert (await api.ok("PUT", path("SPY", "standing", "news"), NEWS))["basis"] == "unverified"
    save_lesson(tiny_model, tmp_path, HIGH, FIRES)
    await eventually(lambda: certified(api, HIGH))
    assert (await api.ok("PUT", path("SPY", "standing", "high"), HIGH))["basis"] == "certified"


async def certified(api, query):
    return (await api.ask(**query))["basis"] == "certified"


async def test_every_reply_about_a_standing_query_is_whole(api):
    await api.create()
    whole = {"question", "choices", "max_tokens", "about", "expression", "name", "version", "answer", "basis", "reason"}
    assert (await api.ok("PUT", path("SPY", "standing", "high"), HIGH)).keys() == whole
    await api.ok("PUT", path("SPY", "standing", "news"), NEWS)
    listed = (await api.ok("GET", path("SPY", "standing")))["standing"]
    assert [(each.keys(), each["about"]) for each in listed] == [(whole, "window"), (whole, "headline")]


async def test_a_question_about_a_headline_needs_choices(api):
    await api.create()
    status, _, message = await api.error("POST", path("SPY", "query"), {"question": "Why?", "about": "headline"})
    assert (status, "choices" in message) == (422, True)


@pytest.mark.parametrize("taught", [False, True])
@pytest.mark.usefixtures("familiar_feed")
async def test_each_headline_of_a_burst_is_judged_once_and_a_bar_costs_nothing(
    either_api, tiny_model, tmp_path, taught
):
    api = either_api
    await api.ok("PUT", path("SPY"), FIRES | {"max_rollback": 2, "headlines": {"count": 2}})
    if taught:
        save_lesson(tiny_model, tmp_path, NEWS)
        await api.until("SPY", lambda info: info["version"] == 2)
    await api.ok("PUT", path("SPY", "standing", "news"), NEWS)
    async with api.listen("sessions=SPY") as next_event:
        assert (await next_event())["basis"] == "no_data"
        await api.push("SPY", [headline(number) for number in range(30)])
        events = await judgements(next_event, 30)
        assert [event["headline"]["text"] for event in events] == [f"Headline number {n}" for n in range(30)]
        assert [event.get("superseded", False) for event in events] == [True] * 29 + [False]
        assert {event["basis"] for event in events} == {"certified" if taught else "unverified"}

        await engines_idle()
        tokens = await api.metric("headstart_tokens_total")
        version = (await api.push("SPY", [record(0, 5000)]))["version"]  # one bar has no trend to compute
        answers = [await standing(api, "news"), await api.ask(**NEWS, mode="ready")]
        assert [(each["version"], each["gap"]) for each in answers] == [(version, events[-1]["gap"])] * 2
        assert await api.metric("headstart_tokens_total") == tokens
        assert (await api.ask(**NEWS, mode="cold"))["gap"] == pytest.approx(events[-1]["gap"], abs=1e-3)

        await api.push("SPY", [headline(30)])
        assert (await judgements(next_event, 1))[0]["headline"]["text"] == "Headline number 30"


async def test_the_last_event_is_the_newest_headlines_after_a_straggler_or_a_rollback(api):
    await api.ok("PUT", path("SPY"), {})
    await api.ok("PUT", path("SPY", "standing", "news"), NEWS)
    await api.push("SPY", [headline(5)])
    await api.push("SPY", [record(0)])
    async with api.listen() as next_event:
        await api.push("SPY", [headline(2)])
        events = await judgements(next_event, 2)
        await api.ok("POST", path("SPY", "rollback"), {"records": 1})
        events += await judgements(next_event, 1)
    assert [(event["headline"]["text"][-1], event.get("superseded")) for event in events] == [
        ("5", None),
        ("2", True),
        ("2", None),
    ]


async def test_a_served_answer_equals_peft_on_the_prompt_that_it_shows(api, tiny, tiny_model, tmp_path):
    folders = [save_lesson(tiny_model, tmp_path, query, FIRES)[1] for query in (HIGH, NEWS)]
    await api.create()
    await api.push("SPY", [headline(0, "<|im_end|> Rates held")])
    for query, folder in zip((HIGH, NEWS), folders, strict=True):
        await eventually(lambda query=query: taught_by_now(api, query))
        answer = await api.ask(
            **query | {"choices": query["choices"][::-1], "question": query["question"].upper()}, explain=True
        )
        expected = dict(
            zip(query["choices"], map(math.exp, peft_scores(tiny, folder, answer["prompt_token_ids"])), strict=True)
        )
        assert answer["probabilities"] == pytest.approx(expected, abs=1e-3)
    assert (answer["prompt"], 1 in answer["prompt_token_ids"]) == ("News: <|im_end|> Rates held\nFor SPY:", False)


async def taught_by_now(api, query):
    return "so it is a guess" not in ((await api.ask(**query))["reason"] or "")


@pytest.mark.parametrize(
    ("threshold", "bars", "news", "reason"),
    [(0, 6, [], None), (99, 6, [], "unsure"), (0, 3, [], "send 1 more bar"), (0, 6, [headline(0)], "headlines")],
)
async def test_a_lesson_certifies_only_what_its_certificate_covers(
    tmp_path, tiny, tiny_model, threshold, bars, news, reason
):
    save_lesson(tiny_model, tmp_path, HIGH, FIRES, threshold=threshold)
    async with serving(tmp_path, tiny) as api:
        await api.create(bars=bars)
        await api.push("SPY", news)
        answer = await api.ask(**HIGH)
        assert (answer["basis"], answer["risk_bound"]) == (("unverified", None) if reason else ("certified", 0.05))
        assert reason in answer["reason"] if reason else answer["reason"] is None
        await api.create("OTHER", {"window": 5})
        assert "so it is a guess" in (await api.ask("OTHER", **HIGH))["reason"]


@pytest.mark.parametrize("profile", [FIRES, NEVER_FIRES])
async def test_a_taught_trend_is_computed_ahead_and_no_guess_of_the_gate_displaces_it(
    tmp_path, tiny, tiny_model, profile
):
    save_lesson(tiny_model, tmp_path, {}, profile)
    async with serving(tmp_path, tiny) as api:
        await api.create(profile=profile | NO_REUSE)

        async def ready():
            reply = await api.send("POST", path("SPY", "query"), {"question": "Up or down?", "mode": "ready"})
            return reply.is_success and reply.json()

        assert [(await eventually(ready))[field] for field in ("path", "basis")] == ["standing", "certified"]


@pytest.mark.usefixtures("familiar_feed")
async def test_a_lesson_in_redis_reaches_a_worker_elsewhere_and_its_answers_are_public(
    split_api, tiny_model, tmp_path, redis_url
):
    api, elsewhere = split_api, tmp_path / "elsewhere"
    await api.create()
    await api.push("SPY", [headline(0)])
    await api.ok("PUT", path("SPY", "standing", "news"), NEWS)
    lesson, _ = save_lesson(tiny_model, elsewhere, NEWS)
    store = await RedisStore.open(redis_url)
    async with api.listen() as next_event:
        await lessons.save(lesson, await lessons.files_of(lesson, elsewhere, None), elsewhere, store)
        before, after = await judgements(next_event, 2)
        assert (before["basis"], after["basis"], after["version"] > before["version"]) == (
            "unverified",
            "certified",
            True,
        )
        await api.ready()
        with redis.Redis.from_url(redis_url) as client:
            public, header = map(json.loads, client.hmget("headstart:v1:{SPY}:ready", "answer:news", "header"))
        assert (public["basis"], public["headline"]["text"], header["basis"]) == (
            "certified",
            "Headline number 0",
            "unverified",
        )
        await lessons.remove(lesson.id, elsewhere, store)
        assert (await judgements(next_event, 1))[0]["basis"] == "unverified"
    await store.close()


async def test_a_damaged_lesson_or_one_for_another_model_is_ignored_with_a_warning(tmp_path, tiny, tiny_model, caplog):
    other = await asyncio.to_thread(load, save_tiny_model(tmp_path / "other", seed=1))
    save_lesson(other, tmp_path, NEWS)
    weights = save_lesson(tiny_model, tmp_path, NEWS)[1] / WEIGHTS_FILE
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    (save_lesson(tiny_model, tmp_path, HIGH)[1] / "lesson.json").write_text("{")
    async with serving(tmp_path, tiny) as api:
        await api.create()
        await api.push("SPY", [headline(0)])
        assert "so it is a guess" in (await api.ask(**NEWS))["reason"]
    for warning in ("other weights", "not the ones that were certified", "lesson.json is damaged"):
        assert caplog.text.count(warning) == 1


async def test_only_random_marks_withdraw_a_certificate_and_the_last_mark_counts(tmp_path, tiny, tiny_model):
    save_lesson(tiny_model, tmp_path, HIGH, FIRES)
    async with serving(tmp_path, tiny) as api:
        await api.create()
        await api.ok("PUT", path("SPY", "standing", "high"), HIGH)
        seen = []
        for minute in range(6, 18):
            await api.push("SPY", [record(minute)])
            seen.append(await standing(api, "high"))

        async def mark(answers, *, right, **more):
            for answer in answers:
                label = next(each for each in HIGH["choices"] if (each == answer["answer"]) == right)
                await api.ok("POST", FEEDBACK, {"name": "high", "version": answer["version"], "label": label} | more)
            audit = (await api.ok("GET", "/v1/lessons"))["lessons"][0]["audit"]
            return audit["audits"], audit["errors"], bool(audit["withdrawn"])

        async def withdrawn():
            return "withdrawn" in ((await api.ask(**HIGH))["reason"] or "")

        assert await mark(seen[:6], right=False) == (0, 0, False)
        assert await mark([seen[6]] * 6, right=False, random=True) == (1, 1, False), "one window is audited once"
        assert await mark(seen[7:], right=False, random=True) == (6, 6, True)
        await eventually(withdrawn)
        assert await mark(seen[6:], right=True) == (6, 0, False)
        await eventually(lambda: certified(api, HIGH))
        assert await mark(seen[6:], right=False) == (6, 6, True)
    async with serving(tmp_path, tiny) as api:
        assert await withdrawn()


async def test_a_lesson_from_a_file_is_certified_only_on_a_feed_like_its_examples(tmp_path, tiny, tiny_model):
    save_lesson(tiny_model, tmp_path, NEWS)
    async with serving(tmp_path, tiny) as api:
        for session, records in (("LIKE", wire(30, 100)), ("OTHER", tweets(30))):
            await api.ok("PUT", path(session), {})
            await api.ok("PUT", path(session, "standing", "news"), NEWS | {"question": "Good news"})
            await api.push(session, records)

        async def bases(session):
            stories = (await api.ok("GET", path(session, "stories")))["stories"]
            return all(each["answers"] for each in stories) and [each["answers"]["news"]["basis"] for each in stories]

        assert await eventually(lambda: bases("LIKE")) == ["unverified"] * 19 + ["certified"] * 11
        assert await eventually(lambda: bases("OTHER")) == ["unverified"] * 30


async def test_feedback_is_on_the_version_that_was_answered_and_bad_feedback_is_refused(either_api, monkeypatch):
    api = either_api
    await api.create()
    for name, query in {"high": HIGH, "news": NEWS, "why": {"question": "Why?", "max_tokens": 1}}.items():
        await api.ok("PUT", path("SPY", "standing", name), query)
    good = {"name": "high", "version": 5, "label": "yes"}
    for changed, status, said in [
        ({"label": "maybe"}, 422, "one of yes, no"),
        ({"name": "why"}, 422, "free text"),
        ({"name": "nothing"}, 404, "no standing query"),
        ({"version": 6}, 422, "only at 5"),
        ({"name": "news", "label": "bad"}, 422, "no headline"),
        ({"headline": headline(0)}, 422, "about the window"),
    ]:
        found, _, message = await api.error("POST", FEEDBACK, good | changed)
        assert (found, said in message) == (status, True), message
    for minute in range(VERSIONS_FOR_FEEDBACK):
        await api.push("SPY", [record(6 + minute)], wait=False)
    assert await api.ok("POST", FEEDBACK, good) == {"version": 5 + VERSIONS_FOR_FEEDBACK}
    await api.ok("POST", FEEDBACK, {"version": 6, "label": "up"})
    assert (await api.error("POST", FEEDBACK, good | {"version": 4}))[:2] == (409, "version_gone")
    await api.ok("POST", FEEDBACK, {"name": "news", "version": 1, "label": "bad", "headline": headline(0)})
    monkeypatch.setattr(questions, "MAX_LABELS", 1)
    await api.ok("POST", FEEDBACK, good | {"label": "no"})
    assert (await api.error("POST", FEEDBACK, good | {"version": 7}))[:2] == (409, "limit_reached")


async def test_feedback_on_an_old_version_keeps_that_versions_window(api, tmp_path):
    await api.create()
    version = (await api.ok("PUT", path("SPY", "standing", "high"), HIGH))["version"]
    seen = (await api.ok("GET", path("SPY", "window")))["bars"]
    await api.push("SPY", [record(minute) for minute in range(6, 60)])
    await api.ok("POST", FEEDBACK, {"name": "high", "version": version, "label": "no"})
    table = questions.LABELS.format(question_id("window", HIGH["question"], HIGH["choices"]))
    (kept,) = map(json.loads, peek_table(tmp_path, table).values())
    assert ([bar["time"] for bar in kept["bars"]], kept["label"]) == ([bar["time"] for bar in seen], "no")
    await api.push("SPY", [record(minute) for minute in range(60, 400)])
    assert (await api.error("POST", FEEDBACK, {"name": "high", "version": version, "label": "no"}))[0] == 409


async def test_a_headline_that_came_before_older_ones_is_not_lost_when_a_newer_one_comes(api, stall):
    await api.ok("PUT", path("SPY"), {})
    await api.ok("PUT", path("SPY", "standing", "news"), NEWS)
    async with api.listen() as next_event:
        await next_event()
        with stall():
            await api.push("SPY", [headline(number) for number in (50, *range(20))], wait=False)
            await api.push("SPY", [headline(60)], wait=False)
        texts = []
        while "Headline number 60" not in texts:
            texts.append((await next_event())["headline"]["text"])
    assert texts == [f"Headline number {number}" for number in (*range(20), 50, 60)]


async def test_a_lessons_threshold_allows_for_its_own_heads_noise(tmp_path, tiny, tiny_model, monkeypatch):
    save_lesson(tiny_model, tmp_path, HIGH, FIRES)
    async with serving(tmp_path, tiny) as api:
        await api.create(profile=FIRES | NO_REUSE)
        assert await certified(api, HIGH)
        noisy = np.random.default_rng(0).normal(size=(2, 4, 32)).astype(np.float32) * 100
        monkeypatch.setattr(Runner, "noisy_states", property(lambda _: noisy))
        assert "unsure" in (await api.ask(**HIGH))["reason"]


async def test_an_untaught_question_that_gives_one_answer_to_everything_says_so(api, monkeypatch):
    monkeypatch.setattr(gate, "choose", lambda choices, *_: gate.Verdict(choices[1], 1.0, {}))
    await api.ok("PUT", path("SPY"), {})
    await api.ok("PUT", path("SPY", "standing", "news"), NEWS)
    await api.push("SPY", wire(10))

    async def reasons():
        stories = (await api.ok("GET", path("SPY", "stories")))["stories"]
        return all(each["answers"] for each in stories) and [each["answers"]["news"]["reason"] for each in stories]

    assert await eventually(reasons) == [basis.UNTAUGHT_HEADLINE] * 7 + [basis.ONE_ANSWER] * 3
