"""Anthropic's Messages protocol, through Anthropic's client."""

import json

import anthropic
import pytest

from tests.query_gateway.routes.test_structured_output import Order
from tests.support.api import CONFIG, serving
from tests.support.chat import ORDER, anthropic_of, client_of, script, user
from tests.support.json_schemas import is_valid

ASK = {"model": "any", "messages": [user("Which way?")], "max_tokens": 200}
TOOL = {"name": "order", "input_schema": ORDER, "cache_control": {"type": "ephemeral"}}


async def both_ways(client, **request):
    def gist(message):
        said = [(block.name, block.input) if block.type == "tool_use" else block.text for block in message.content]
        return said, message.stop_reason, message.stop_sequence, message.usage.output_tokens

    whole = await client.messages.create(**ASK | request)
    async with client.messages.stream(**ASK | request) as stream:
        assert gist(await stream.get_final_message()) == gist(whole)
    anthropic.types.Message.model_validate(whole.to_dict())
    return whole, gist(whole)[:3]


async def test_a_reply_and_its_count_are_the_chats(either_api):
    async with client_of(either_api) as other, anthropic_of(either_api) as client:
        turns = [{"role": "system", "content": "Be brief."}, *ASK["messages"]]
        chat = await other.chat.completions.create(model="any", messages=turns, temperature=0, max_tokens=9)
        reply, gist = await both_ways(client, system="Be brief.", max_tokens=9, extra_body={"temperature": 0})
        counted = await client.messages.count_tokens(model="any", messages=ASK["messages"], system="Be brief.")
    assert gist == ([chat.choices[0].message.content], "max_tokens", None)
    assert (
        reply.usage.input_tokens + reply.usage.cache_read_input_tokens
        == counted.input_tokens
        == chat.usage.prompt_tokens
    )


@pytest.mark.parametrize(
    ("written", "request_", "expected"),
    [
        ("Up. Then down.", {}, (["Up. Then down."], "end_turn", None)),
        ("Up. Then down.", {"stop_sequences": [" Then"]}, (["Up."], "stop_sequence", " Then")),
        (
            'Wait. <tool_call>{"name": "order", "arguments": {"size": 1}}',
            {"tools": [TOOL]},
            (["Wait.", ("order", {"size": 1})], "tool_use", None),
        ),
    ],
)
@pytest.mark.shared_server
async def test_why_a_reply_ended(api, tiny_model, monkeypatch, written, request_, expected):
    script(monkeypatch, tiny_model, written)
    async with anthropic_of(api) as client:
        assert (await both_ways(client, **request_))[1] == expected


async def test_a_tool_loop_goes_on_from_the_cells_of_its_first_turn(api):
    async with anthropic_of(api) as client:
        first = await client.messages.create(**ASK, tools=[TOOL], tool_choice={"type": "tool", "name": "order"})
        (use,) = first.content
        assert is_valid(json.dumps(use.input), ORDER)
        result = user([{"type": "tool_result", "tool_use_id": use.id, "content": "filled"}])
        turns = [*ASK["messages"], {"role": "assistant", "content": first.content}, result]
        second = await client.messages.create(model="any", messages=turns, tools=[TOOL], max_tokens=1)
    assert second.usage.cache_read_input_tokens >= first.usage.input_tokens + first.usage.cache_read_input_tokens


@pytest.mark.shared_server
async def test_what_anthropics_own_tools_send_is_taken_and_the_model_sees_a_tools_examples(api):
    more = {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}, "output_config": {"effort": "low"}}
    async with anthropic_of(api) as client:
        plain, shown = [
            (await client.beta.messages.create(**ASK | {"max_tokens": 1}, tools=[tool], **more)).usage
            for tool in (TOOL, TOOL | {"input_examples": [{"size": 1}]})
        ]
    assert shown.input_tokens + shown.cache_read_input_tokens > plain.input_tokens + plain.cache_read_input_tokens


async def test_the_tool_runner_goes_on_without_a_thread(api):
    @anthropic.beta_async_tool
    async def news() -> str:
        """Gives the news."""
        return "None."

    async with anthropic_of(api) as client:
        choice = {"type": "tool", "name": "news"}
        runner = client.beta.messages.tool_runner(**ASK, tools=[news], tool_choice=choice, max_iterations=2)
        first, second = [message.usage async for message in runner]
    assert second.cache_read_input_tokens >= first.input_tokens + first.cache_read_input_tokens


@pytest.mark.shared_server
async def test_a_thread_is_refused_by_its_code_whatever_else_is_wrong(api):
    for more, details in [({"thread": {}}, {"error_code": "thread_unsupported_request"}), ({}, None)]:
        async with anthropic_of(api) as client:
            with pytest.raises(anthropic.BadRequestError) as refused:
                await client.messages.create(**ASK, extra_body={"top_p": "high", **more})
        assert refused.value.body["error"].get("details") == details


@pytest.mark.shared_server
async def test_parse_gives_a_typed_reply(api):
    async with anthropic_of(api) as client:
        assert isinstance((await client.messages.parse(**ASK, output_format=Order)).parsed_output, Order)


@pytest.mark.shared_server
async def test_a_last_message_of_the_assistant_is_continued(api):
    async with anthropic_of(api) as client:
        begun = [*ASK["messages"], {"role": "assistant", "content": "Overall, the price went"}]
        reply = await client.messages.create(model="any", messages=begun, max_tokens=1, extra_body={"temperature": 0})
    assert reply.content[0].text in (" up", " down")


async def test_keys_and_refusals_are_in_anthropics_form(tmp_path, tiny):
    picture = [user([{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}])]
    async with serving(tmp_path, tiny, config=CONFIG) as api:
        async with anthropic_of(api, "wrong") as client:
            with pytest.raises(anthropic.AuthenticationError) as refusal:
                await client.messages.create(**ASK)
            assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == (
                "error",
                "authentication_error",
            )
        async with anthropic_of(api, "acme") as client:
            for request, name in [
                ({"extra_body": {"top_k": 3}}, "top_k"),
                ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "thinking"),
                ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "tools.0"),
                ({"messages": picture}, "messages.0.content"),
            ]:
                with pytest.raises(anthropic.BadRequestError) as refusal:
                    await client.messages.create(**ASK | request)
                error = refusal.value.body["error"]
                assert (error["type"], error["message"][: len(name)]) == ("invalid_request_error", name)
            await client.beta.messages.create(**ASK | {"max_tokens": 1}, metadata={"user_id": "u"}, betas=["any"])
