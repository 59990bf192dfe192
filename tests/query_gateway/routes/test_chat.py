"""OpenAI's protocol, through OpenAI's client."""

import asyncio
import json

import openai
import pytest
import torch

from headstart.chat.rules.prompt import Prompter
from headstart.chat.service import chats
from headstart.engine.model.chat_template import ChatTemplate
from headstart.schemas.chat import ChatRequest
from headstart.schemas.errors import TooLong
from tests.support.api import engines_idle, serving
from tests.support.calls import count_calls
from tests.support.chat import TOOLS, client_of, script, user
from tests.support.models import fresh_logits, tiny_tokenizer

ASK = {"model": "any", "messages": [user("Which way?")]}
CALLS = 'Wait. <tool_call>[{"name": "price", "arguments": {"symbol": "€"}}, {"name": "news", "arguments": {}}]'
FORCED = '<tool_call>[{"name": "news", "arguments": {}}]</tool_call>'


async def both_ways(client, **request):
    """The reply's choice, which must be the same whole and streamed."""

    def gist(completion):
        (choice,) = completion.choices
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or ()]
        tokens = choice.logprobs and [each.token for each in choice.logprobs.content]
        return choice.message.content or "", calls, choice.finish_reason, tokens, completion.usage.completion_tokens

    whole = await client.chat.completions.create(**ASK | request)
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    async for chunk in await client.chat.completions.create(
        **ASK | request, stream=True, stream_options={"include_usage": True}
    ):
        state.handle_chunk(chunk)
    assert gist(state.current_completion_snapshot) == gist(whole)
    return whole.choices[0], gist(whole)


async def test_a_greedy_reply_and_its_logprobs_are_those_of_plain_transformers(either_api, tiny):
    async with client_of(either_api) as client:
        choice, (text, _, reason, _, count) = await both_ways(
            client, temperature=0, max_tokens=12, logprobs=True, top_logprobs=3
        )
        assert [model.id async for model in client.models.list()] == [tiny] == [(await client.models.retrieve(tiny)).id]
    tokenizer = tiny_tokenizer()
    ids = tokenizer.apply_chat_template(ASK["messages"], add_generation_prompt=True)["input_ids"]
    for reported in choice.logprobs.content:
        best = fresh_logits(tiny, ids)[-1].log_softmax(-1).topk(3)
        given = torch.tensor([reported.logprob, *(each.logprob for each in reported.top_logprobs)])
        torch.testing.assert_close(given, best.values[[0, 0, 1, 2]], atol=1e-3, rtol=0)
        ids.append(int(best.indices[0]))
    assert (text, reason, count) == (tokenizer.decode(ids[-12:]), "length", 12)


async def test_a_seed_repeats_a_sample_with_and_without_lookup(api):
    async with client_of(api) as client:
        texts = [
            (await both_ways(client, seed=seed, top_p=0.9, max_completion_tokens=150, extra_body=extra))[1][0]
            for seed, extra in ((1, {}), (1, {"headstart": {"prompt_lookup": False}}), (2, {}))
        ]
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize(
    ("written", "request_", "expected"),
    [
        ("It went up. Then down.", {"stop": "p. T"}, ("It went u", [], "stop")),
        ("", {}, ("", [], "stop")),
        (CALLS, {"tools": TOOLS}, ("Wait.", [("price", {"symbol": "€"}), ("news", {})], "tool_calls")),
        (CALLS, {"tools": TOOLS, "parallel_tool_calls": False}, ("Wait.", [("price", {"symbol": "€"})], "tool_calls")),
        (CALLS, {"tools": TOOLS, "tool_choice": "none"}, (CALLS, [], "stop")),
        (CALLS[:-3], {"tools": TOOLS}, (CALLS[:-3], [], "stop")),
        (FORCED, {"tools": TOOLS, "tool_choice": "required"}, ("", [("news", {})], "tool_calls")),
        (FORCED, {"tools": TOOLS, "tool_choice": TOOLS[1]}, ("", [("news", {})], "tool_calls")),
    ],
)
@pytest.mark.shared_server
async def test_stops_and_tool_calls(api, tiny_model, monkeypatch, written, request_, expected):
    script(monkeypatch, tiny_model, written)
    async with client_of(api) as client:
        choice, gist = await both_ways(client, **request_)
        assert gist[:3] == expected
        # The client's own message object goes back as it is.
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": "1"} for call in choice.message.tool_calls or ()
        ]
        await client.chat.completions.create(model="any", messages=[user("?"), choice.message, *results], max_tokens=1)


async def test_what_is_not_supported_is_refused_by_name_in_openais_shape(either_api):
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    async with client_of(either_api) as client:
        for request, name in [
            ({"n": 2}, "n"),
            ({"frequency_penalty": 0.5}, "frequency_penalty"),
            ({"response_format": {"type": "json_object"}, "stop": "}"}, "stop"),
            ({"reasoning_effort": "high"}, "reasoning_effort"),
            ({"extra_body": {"top_k": 3}}, "top_k"),
            ({"temperature": 3}, "temperature"),
            ({"top_logprobs": 2}, "top_logprobs"),
            ({"tool_choice": "required"}, "tool_choice"),
            ({"messages": picture}, "messages.0.content"),
            ({"messages": [user("long " * 1000)], "stream": True}, "messages"),
        ]:
            with pytest.raises(openai.BadRequestError) as refusal:
                await client.chat.completions.create(**ASK | request)
            assert (refusal.value.param, refusal.value.type) == (name, "invalid_request_error")
        assert refusal.value.code == "context_length_exceeded"
        with pytest.raises(openai.NotFoundError):
            await client.chat.completions.create(**ASK | {"model": "session:NOBODY"})
        await client.chat.completions.create(**ASK, n=1, presence_penalty=0.0, user="u", stop=None, max_tokens=1)
        harmless = {"stop": "", "reasoning_effort": "none", "stream_options": {"include_obfuscation": False}}
        await client.chat.completions.create(**ASK, **harmless, max_tokens=1)
    halved = b'{"messages": [{"role": "user", "content": "\\ud800"}]}'
    assert (await either_api.send("POST", "/v1/chat/completions", content=halved)).status_code == 400


async def test_a_chat_about_a_stream_sees_its_current_window_and_leaves_no_trace(either_api):
    api = either_api
    await api.create("BTC/USD")
    before = await api.ask("BTC/USD", question="Which way?!?? Say why", max_tokens=9, explain=True)
    request = {"messages": [user("Which way?!?? Say why")], "temperature": 0, "max_tokens": 9}
    async with client_of(api) as client:
        for naming in ({"model": "session:BTC/USD"}, {"model": "any", "extra_headers": {"X-Session-Id": "BTC/USD"}}):
            reply = await client.chat.completions.create(**request, **naming)
            assert (reply.choices[0].message.content.strip(), reply.headstart["version"]) == (before["answer"], 2)
            assert reply.usage.prompt_tokens == len(before["prompt_token_ids"]) > 2 * 25
            assert reply.usage.prompt_tokens - reply.usage.prompt_tokens_details.cached_tokens < 25
        after = await api.ask("BTC/USD", question="Which way?!?? Say why", max_tokens=9, explain=True)
        assert (after["prompt"], after["version"], after["path"]) == (before["prompt"], 2, "resume")
        await api.ok("POST", "/v1/sessions/BTC%2FUSD/rollback", {"records": 1})
        assert (await client.chat.completions.create(**request, **naming)).headstart["version"] == 3


async def test_a_huge_chat_is_refused_before_most_of_it_is_tokenized(tiny_model, monkeypatch):
    def prompt(text):
        request = ChatRequest(messages=[user(text)])
        return Prompter(ChatTemplate(tiny_model.tokenizer), 32_768).prompt(request)

    encoded = count_calls(monkeypatch, ChatTemplate, "encode_rendered")
    with pytest.raises(TooLong, match="at least"):
        prompt("7" * 1_000_000)
    assert sum(len(text) for _, text in encoded) < 2 * 32_768
    assert 32_000 < len(prompt(" bullish" * 32_700).tokens) <= 32_768, "long tokens are no reason to refuse"


async def test_a_large_chat_gets_the_reply_and_the_envelope_of_a_small_one(tmp_path, tiny, monkeypatch):
    seen = []
    for threshold in (chats.LARGE_REQUEST, 0):
        monkeypatch.setattr(chats, "LARGE_REQUEST", threshold)
        async with serving(tmp_path, tiny) as api, client_of(api) as client:
            first = (await client.chat.completions.create(**ASK, temperature=0, max_tokens=5)).choices[0].message
            await asyncio.sleep(chats.AFTER_REPLY_SECONDS)
            await engines_idle()
            messages = [*ASK["messages"], first, user("Why?")]
            second = await client.chat.completions.create(model="any", messages=messages, temperature=0, max_tokens=5)
            seen.append((first, second.choices, second.usage))
    assert seen[0] == seen[1]
