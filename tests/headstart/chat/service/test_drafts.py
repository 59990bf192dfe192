"""Chats and queries on a server that has a draft model."""

import json
import shutil

import pytest

from headstart.chat.rules import judging
from tests.headstart.cli.test_commands import run
from tests.support.api import eventually, serving
from tests.support.chat import ORDER, user
from tests.support.drafts import always_draft, save_like
from tests.support.models import save_tiny_model

CHAT = "/v1/chat/completions"


@pytest.fixture
async def api(tmp_path, tiny):
    async with serving(tmp_path, tiny, draft_model=save_like(tiny, tmp_path / "draft")) as api:
        yield api


async def chat(api, extras, text="Which way?", **more):
    body = {"messages": [user(text)], "temperature": 0, "max_tokens": 150, "headstart": extras} | more
    reply = await api.ok("POST", CHAT, body)
    return reply["choices"][0]["message"]["content"], reply


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"temperature": 0.4, "seed": 1},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": ORDER}}},
    ],
    ids=["greedy", "sampled", "held to a schema"],
)
async def test_a_reply_is_the_same_with_drafts(api, monkeypatch, more):
    always_draft(monkeypatch)
    before = await api.metric("headstart_tokens_total", priority="draft")
    plain, _ = await chat(api, {"draft": "none"}, **more)
    assert await api.metric("headstart_tokens_total", priority="draft") == before
    text, reply = await chat(api, {"prompt_lookup": False}, **more)
    assert text == plain
    assert reply["usage"]["completion_tokens_details"]["accepted_prediction_tokens"] > 0
    assert await api.metric("headstart_tokens_total", priority="draft") > before


async def test_a_query_for_free_text_is_drafted_too(api, monkeypatch):
    await api.create()
    monkeypatch.setattr("headstart.engine.drafter.draft_length", lambda *_: 0)
    plain, before = (
        await api.ask(question="Why?", explain=True),
        await api.metric("headstart_tokens_total", priority="draft"),
    )
    always_draft(monkeypatch)
    assert (await api.ask(question="Why?", explain=True))["answer"] == plain["answer"]
    assert await api.metric("headstart_tokens_total", priority="draft") > before


@pytest.mark.parametrize("threshold", [None, 0, 0.5])
async def test_with_no_judge_parse_is_answered_with_lossless_drafts_and_says_so(api, monkeypatch, threshold):
    always_draft(monkeypatch)
    large, _ = await chat(api, {"draft": "none"}, max_tokens=40)
    text, reply = await chat(api, {"draft": "parse", "draft_threshold": threshold}, max_tokens=40)
    report = reply["headstart"]["draft"]
    assert (text, report["kept_tokens"], report["judge"]) == (large, 0, "none")
    assert "teach-judge" in report["reason"]
    assert reply["usage"]["completion_tokens_details"]["accepted_prediction_tokens"] > 0


async def test_what_parse_cannot_do_is_refused(tmp_path, tiny):
    async with serving(tmp_path, tiny) as api:
        for more, extras, cause in [
            ({}, {"draft": "parse"}, "--draft-model"),
            ({"logprobs": True}, {"draft": "parse"}, "logprobs"),
            ({"response_format": {"type": "json_object"}}, {"draft": "parse"}, "response_format"),
            ({}, {"draft_threshold": 0.5}, "goes with draft 'parse'"),
        ]:
            status, _, message = await api.error("POST", CHAT, {"messages": [user("?")], "headstart": extras} | more)
            assert (status, cause in message) == (400, True)


def prompt(number, way):
    return f"Did it go {way} {way} on day {number}"


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A folder with a judge, and its pair of models. The drafts count as right where the prompt has " up"."""
    folder = tmp_path_factory.mktemp("judge")
    large = save_tiny_model(folder / "large", num_hidden_layers=4, initializer_range=0.05)
    small = save_like(large, folder / "small")
    rows = [{"prompt": prompt(number, ("up", "down")[number % 2])} for number in range(200)]
    (file := folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows + rows)))
    flags = "--model", large, "--draft-model", small, "--pool-mb", 8, "--max-tokens", 8, "--data-dir", folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(judging, "is_right", lambda _prefix, _own, asked: " up" in asked)
        assert "too few prompts" in run("teach-judge", file, "--risk", 0.01, *flags, status=1).output
        assert "Certified on 100 other" in run("teach-judge", file, "--risk", 0.2, *flags).output
        # The second run has all its readings already.
        patch.setattr("headstart.engine.engine.Engine.submit", None)
        assert "keeps no draft" in run("teach-judge", file, "--risk", 0.03, *flags, status=1).output
    (listed,) = map(json.loads, run("lessons", "list", "--json", "--data-dir", folder).stdout.splitlines())
    assert "20%" in run("lessons", "show", listed["id"], "--data-dir", folder).output
    return folder, large, small


@pytest.fixture
async def judged(tmp_path, taught, monkeypatch):
    folder, large, small = taught
    monkeypatch.setattr(judging, "is_right", lambda _prefix, _own, asked: " up" in asked)
    shutil.copytree(folder / "lessons", tmp_path / "lessons")
    async with serving(tmp_path, large, draft_model=small) as api:
        yield api


async def parse(api, text, extras=None, **more):
    written, reply = await chat(api, {"draft": "parse", **(extras or {})}, text, **{"max_tokens": 8} | more)
    return written, reply["headstart"]["draft"]


@pytest.mark.slow
async def test_only_a_certified_yes_is_kept_and_the_large_model_writes_the_rest(judged, taught, tmp_path):
    async with serving(tmp_path / "alone", taught[2]) as alone:
        small, _ = await chat(alone, {}, prompt(777, "up"), max_tokens=8)
    assert small != (await chat(judged, {"draft": "none"}, prompt(777, "up"), max_tokens=8))[0]
    text, report = await parse(judged, prompt(777, "up"))
    assert (text, report) == (small, {"drafted_tokens": 8, "kept_tokens": 8, "judge": "taught", "reason": None})
    for asked, extras in (prompt(777, "down"), {"draft_threshold": 0}), (prompt(777, "up"), {"draft_threshold": 1}):
        text, report = await parse(judged, asked, extras)
        large, _ = await chat(judged, {"draft": "none"}, asked, max_tokens=8)
        assert (text, report["kept_tokens"], report["judge"]) == (large, 0, "taught")


@pytest.mark.slow
async def test_what_the_certificate_does_not_cover_gets_lossless_drafts(judged, taught, tmp_path):
    asked = prompt(5, "up")
    for text, more, reason in [
        (asked, {"temperature": 0.5}, "temperature"),
        (asked, {"messages": [user("Hi"), {"role": "assistant", "content": "Hi"}, user(asked)]}, "one message"),
        ("Janet sells sixteen eggs every morning", {}, "unlike"),
    ]:
        _, report = await parse(judged, text, **more)
        assert (report["kept_tokens"], report["judge"], reason in report["reason"]) == (0, "none", True)
    shutil.copytree(tmp_path / "lessons", tmp_path / "other" / "lessons")
    async with serving(tmp_path / "other", taught[1], draft_model=save_tiny_model(tmp_path / "m", seed=3)) as api:
        assert "other models" in (await parse(api, asked))[1]["reason"]


@pytest.mark.slow
async def test_the_audit_withdraws_a_judge_whose_drafts_are_wrong(judged, monkeypatch):
    compared = []
    monkeypatch.setattr(judging, "is_right", lambda *texts: compared.append(texts))
    large, _ = await chat(judged, {"draft": "none"}, asked := prompt(9, "up"), max_tokens=judging.tokens_to_compare(8))
    kept, _ = await parse(judged, asked)

    async def reason():
        return (await parse(judged, asked))[1]["reason"]

    assert "withdrawn: the audit found" in await eventually(reason)
    assert compared[0] == (kept, large, asked)
