"""Chats and queries on a server that has a draft model."""

import asyncio
import json
import random

import pytest

from headstart.chat.service.parse import Parse
from tests.headstart.cli.test_commands import run
from tests.support.api import serving
from tests.support.chat import ORDER, user
from tests.support.drafts import always_draft, save_like
from tests.support.models import load, save_tiny_model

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


@pytest.mark.slow
async def test_a_taught_judge_is_certified_and_taken_up(tmp_path, monkeypatch):
    large = save_tiny_model(tmp_path / "large", num_hidden_layers=4, initializer_range=0.05)
    draws, rows = random.Random(0), []
    for number in range(400):
        draft, label = ("rising", "yes") if number % 2 else ("falling", "No")
        rows.append({"question": f"{draws.randrange(999)} {draws.randrange(999)}", "draft": draft, "label": label})
    (file := tmp_path / "drafts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = "--model", large, "--pool-mb", 8, "--data-dir", tmp_path
    assert "Certified on" in (await asyncio.to_thread(run, "teach-judge", file, "--risk", 0.2, *flags)).output
    assert "right so far" in (await asyncio.to_thread(run, "lessons", "list", "--data-dir", tmp_path)).output

    async with serving(tmp_path, large, draft_model=save_like(large, tmp_path / "draft")) as api:
        encode = load(large).tokenizer.encode
        for draft, kept in ("rising", 1), ("falling", 0):

            async def drafting(*_, draft=draft):
                return encode(draft)

            monkeypatch.setattr(Parse, "_draft", drafting)
            _, reply = await chat(api, {"draft": "parse"}, "12 345", max_tokens=9)
            assert reply["headstart"]["draft"] == {
                "drafted_tokens": (count := len(encode(draft))),
                "kept_tokens": kept * count,
                "judge": "taught",
                "reason": None,
            }
