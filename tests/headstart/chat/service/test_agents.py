"""What a conversation reuses, what is computed between its turns, and that none of it changes a token."""

import asyncio
import json

import pytest

from headstart.chat.service import chats, completion
from tests.support.api import CONFIG, PATIENCE_SECONDS, calling, engines_idle, eventually, serving
from tests.support.chat import TOOLS, script, user
from tests.support.data import record
from tests.support.models import CHAT_ML, save_tiny_model, tiny_tokenizer

CHAT = "/v1/chat/completions"
CALL = '<tool_call>[{"name":"price","arguments":{"symbol":"SPY"}}]</tool_call>'


async def say(api, messages, conversation=None, reuse="ahead", lookup=True, **request):
    """The reply, its usage, and how many of the prompt's tokens were computed for it."""
    body = {
        "messages": messages,
        "temperature": 0,
        "max_tokens": 8,
        "headstart": {"reuse": reuse, "prompt_lookup": lookup},
    }
    reply = await api.ok("POST", CHAT, body | request, headers={"X-Session-Id": conversation} if conversation else {})
    usage = reply["usage"]
    return (
        reply["choices"][0]["message"],
        usage,
        usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"],
    )


async def idle_tokens_past(api, before):
    async def done():
        return before < await api.metric("headstart_tokens_total", priority="idle")

    await eventually(done)
    await engines_idle()


@pytest.mark.parametrize("conversation", [None, "agent"])
async def test_a_tools_result_costs_its_payload_and_what_follows(api, tiny_model, monkeypatch, conversation):
    script(monkeypatch, tiny_model, CALL)
    costs = {}
    for reuse in ("none", "prefix", "ahead"):
        messages, idle = [user(f"{reuse}?")], await api.metric("headstart_tokens_total", priority="idle")
        called, *_ = await say(api, messages, conversation, reuse, tools=TOOLS, temperature=1, max_tokens=99)
        if reuse == "ahead":
            await idle_tokens_past(api, idle)
        messages += [called, {"role": "tool", "tool_call_id": "0", "content": "512.3"}]
        reply, usage, costs[reuse] = await say(api, messages, conversation, reuse, tools=TOOLS)
        assert reply == (await say(api, messages, reuse="none", tools=TOOLS))[0]
    rest = "512.3\n</tool_response><|im_end|>\n<|im_start|>assistant\n"
    assert (
        costs["ahead"]
        == len(tiny_model.tokenizer.encode_with_control(rest))
        < costs["prefix"]
        < usage["prompt_tokens"] / 3
    )
    assert costs["none"] > 3 * costs["prefix"]


async def test_what_the_model_wrote_is_reused_also_across_rounds(api, tiny_model, monkeypatch):
    monkeypatch.setattr(completion, "ROUND_TOKENS", 3)
    script(monkeypatch, tiny_model, "Overall, the price went up down flat high low")
    reply, usage, _ = await say(api, [user("Well?")], reuse="prefix", temperature=1, max_tokens=99)
    _, following, _ = await say(api, [user("Well?"), reply, user("And?")], reuse="prefix")
    assert following["prompt_tokens_details"]["cached_tokens"] == usage["total_tokens"] - 1


@pytest.mark.parametrize("pause", [0, 600], ids=["slow client", "client that beats the timer"])
@pytest.mark.parametrize("conversation", [None, "agent"])
async def test_after_a_warm_up_the_first_token_needs_no_pass_until_anything_else_is_sent(
    api, stall, monkeypatch, conversation, pause
):
    monkeypatch.setattr(chats, "AFTER_REPLY_SECONDS", pause)
    messages = [user("The whole next entry")]
    expected = [(await say(api, messages, reuse="none", max_tokens=count))[0] for count in (1, 8)]
    assert (await say(api, messages, conversation, max_tokens=0))[0]["content"] == ""
    with stall():
        reply, _, computed = await asyncio.wait_for(say(api, messages, conversation, max_tokens=1), PATIENCE_SECONDS)
    assert (reply, computed) == (expected[0], 0)
    await say(api, messages, conversation, max_tokens=0)
    assert (await say(api, messages, conversation))[::2] == (expected[1], 0)
    await say(api, messages, conversation, max_tokens=0)
    other = [*messages, expected[0], user("Something else")]
    assert (await say(api, other, conversation))[0] == (await say(api, other, reuse="none"))[0]
    # With no X-Session-Id, that other history was another conversation.
    assert (await say(api, messages, conversation))[::2] == (expected[1], 1 if conversation else 0)


async def test_edited_history_and_a_template_that_rewrites_roll_back_to_the_common_prefix(tmp_path):
    folder = save_tiny_model(tmp_path / "model")
    forgetful = "{{ message.content if message.role != 'assistant' or loop.revindex < 3 else 'gone' }}"
    tiny_tokenizer(CHAT_ML.replace("{{ message.content }}", forgetful)).save_pretrained(folder)
    async with serving(tmp_path, folder) as api:
        messages = [user("The start stays as it is. " * 3)]
        for turn in range(4):
            if turn == 3:
                messages[2] = user("Edited")
            reply, usage, computed = await say(api, messages, "agent")
            assert reply == (await say(api, messages, reuse="none"))[0]
            assert not turn or 0 < computed < usage["prompt_tokens"] - 40
            messages += [reply, user(f"Turn {turn}")]


async def test_greedy_text_is_the_same_with_lookup_which_saves_passes(api):
    passes, accepted = {True: 0, False: 0}, 0
    for seed in range(4):
        replies = []
        for lookup in passes:
            before = await api.metric("headstart_pass_seconds_count", priority="query")
            reply, usage, _ = await say(api, [user(f"Go on {seed}")], reuse="none", lookup=lookup, max_tokens=300)
            passes[lookup] += await api.metric("headstart_pass_seconds_count", priority="query") - before
            accepted += usage["completion_tokens_details"]["accepted_prediction_tokens"]
            replies.append(reply)
        assert replies[0] == replies[1]
    assert passes[False] - passes[True] == accepted > 0


@pytest.mark.parametrize("cells", [8000, 700], ids=["room for all", "evicting each other"])
async def test_eight_agents_and_a_live_stream_say_what_each_says_alone_and_give_their_cells_back(tmp_path, tiny, cells):
    async def agent(api, number, **how):
        messages = [{"role": "system", "content": "You are one of eight analysts."}, user(f"I am number {number}.")]
        for turn in range(4):
            messages += [(await say(api, messages, **how, max_tokens=20))[0], user(json.dumps([number, turn] * 3))]
        return messages

    async def feed(api, session_id):
        await api.create(session_id, {"window": 4, "hop": 1})
        answers = []
        for minute in range(6, 18):
            await api.push(session_id, [record(minute, 100 + minute * 37 % 11)], wait=False)
            answers.append((await api.ask(session_id, question="Why?", max_tokens=6))["answer"])
        await api.ok("DELETE", f"/v1/sessions/{session_id}")
        return answers

    async with serving(tmp_path, tiny, cells=cells, conversation_seconds=1) as api:
        alone = [
            await feed(api, "ALONE"),
            *[await agent(api, number, reuse="none", lookup=False) for number in range(8)],
        ]
        agents = (agent(api, number, conversation=f"agent {number}" if number % 2 else None) for number in range(8))
        assert await asyncio.gather(feed(api, "AMONG"), *agents) == alone
        await api.until_metric("headstart_free_cells", cells)


async def test_a_reply_that_is_abandoned_stops_and_leaves_its_conversations_cells(
    split_api, tiny_model, stall, monkeypatch
):
    script(monkeypatch, tiny_model, " up down" * 450)
    body = {
        "messages": [user("A question that is worth keeping")],
        "stream": True,
        "headstart": {"prompt_lookup": False},
    }
    before = await split_api.metric("headstart_tokens_total", priority="query")
    with stall(after=3):
        async with split_api.http.stream("POST", CHAT, json=body, headers={"X-Session-Id": "agent"}) as response:
            await anext(response.aiter_lines())
        await split_api.until_metric("headstart_queries_waiting", 0)
    await engines_idle()
    assert await split_api.metric("headstart_tokens_total", priority="query") - before < 900
    assert (await say(split_api, body["messages"], "agent"))[2] == 1


async def test_agents_share_a_prefix_within_a_tenant_and_never_across(tmp_path, tiny):
    system = {"role": "system", "content": "A long and secret system prompt. " * 3}
    async with (
        serving(tmp_path, tiny, config=CONFIG) as api,
        calling(api.url, "acme") as acme,
        calling(api.url, "zenith") as zenith,
    ):
        await say(acme, [system, user("1")], "same id")
        cached = [
            (await say(each, [system, user("2")], conversation))[1]
            for each, conversation in ((acme, None), (zenith, "same id"))
        ]
    assert [usage["prompt_tokens_details"]["cached_tokens"] > 0 for usage in cached] == [True, False]


async def test_a_warm_up_is_skipped_rather_than_take_a_live_streams_cells(tmp_path, tiny):
    async with serving(tmp_path, tiny, cells=440) as api:
        await api.create(profile={"window": 40, "hop": 1}, bars=40)
        await say(api, long := [user("x" * 370)], max_tokens=0)
        assert (await api.ask(mode="exact"))["path"] == "resume"
        assert (await say(api, long, max_tokens=1))[2] > 370
