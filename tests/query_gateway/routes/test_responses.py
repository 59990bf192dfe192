"""OpenAI's Responses protocol, through OpenAI's client."""

import openai
import pytest

from headstart.chat import kept_responses
from tests.query_gateway.routes.test_structured_output import Order
from tests.support.api import CONFIG, serving
from tests.support.chat import ORDER, client_of, script, user
from tests.support.json_schemas import is_valid

ASK = {"model": "any", "input": "Which way?"}
TOOL = {"type": "function", "name": "order", "parameters": ORDER, "strict": True}


async def test_a_reply_is_the_chats_whole_and_streamed(either_api):
    async with client_of(either_api) as client:
        turns = [{"role": "system", "content": "Be brief."}, user("Which way?")]
        chat = await client.chat.completions.create(model="any", messages=turns, temperature=0, max_tokens=9)
        request = ASK | {"instructions": "Be brief.", "temperature": 0, "max_output_tokens": 9}
        whole = await client.responses.create(**request)
        events = [event async for event in await client.responses.create(**request, stream=True)]
    pieces = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert whole.output_text == pieces == events[-1].response.output_text == chat.choices[0].message.content
    assert (whole.status, whole.incomplete_details.reason, events[-1].type) == (
        "incomplete",
        "max_output_tokens",
        "response.incomplete",
    )
    assert (whole.usage.input_tokens, whole.usage.output_tokens) == (chat.usage.prompt_tokens, 9)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    for each in (whole, *events):
        type(each).model_validate(each.to_dict())


async def test_a_tool_loop_goes_on_from_the_previous_response_and_its_cells(either_api):
    async with client_of(either_api) as client:
        choice = {"type": "function", "name": "order"}
        async with client.responses.stream(**ASK, tools=[TOOL], tool_choice=choice) as stream:
            first = await stream.get_final_response()
        (call,) = first.output
        assert is_valid(call.arguments, ORDER)
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "filled"}
        request = {"model": "any", "tools": [TOOL], "temperature": 0, "max_output_tokens": 5}
        named = await client.responses.create(**request, input=[result], previous_response_id=first.id)
        resent = await client.responses.create(**request, input=[user(ASK["input"]), call.to_dict(), result])
    assert (named.output_text, named.usage.input_tokens) == (resent.output_text, resent.usage.input_tokens)
    assert named.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens


@pytest.mark.shared_server
async def test_parse_gives_a_typed_reply(api):
    async with client_of(api) as client:
        assert isinstance((await client.responses.parse(**ASK, text_format=Order)).output_parsed, Order)


async def test_a_response_is_kept_for_its_tenant_until_it_is_deleted_or_displaced(
    tmp_path, tiny, tiny_model, monkeypatch
):
    script(monkeypatch, tiny_model, "Up.")
    monkeypatch.setattr(kept_responses, "SLOTS", 3)

    async def is_kept(client, response):
        try:
            await client.responses.create(**ASK, previous_response_id=response.id, store=False)
        except openai.NotFoundError:
            return False
        return (await client.responses.retrieve(response.id)).output_text == "Up."

    async with serving(tmp_path, tiny, config=CONFIG) as api, client_of(api, "acme") as acme:
        made = [await acme.responses.create(**ASK, store=store) for store in (True, True, True, True, False)]
        await acme.responses.delete(made[2].id)
    async with serving(tmp_path, tiny, config=CONFIG) as api, client_of(api, "acme") as acme:
        assert [await is_kept(acme, each) for each in made] == [False, True, False, True, False]
        async with client_of(api, "zenith") as zenith:
            assert not await is_kept(zenith, made[1])


@pytest.mark.shared_server
async def test_what_would_change_the_answer_is_refused_by_name(api):
    picture = [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]
    async with client_of(api) as client:
        for request, name in [
            ({"tools": [{"type": "web_search"}]}, "tools.0"),
            ({"background": True}, "background"),
            ({"truncation": "auto"}, "truncation"),
            ({"conversation": "c"}, "conversation"),
            ({"reasoning": {"effort": "high"}}, "reasoning.effort"),
            ({"text": {"format": {"type": "json_schema", "name": "n", "schema": {"not": {}}}}}, "text.format"),
            ({"input": picture}, "input.0"),
            ({"input": []}, "input"),
            ({"input": "long " * 1000, "stream": True}, "input"),
        ]:
            with pytest.raises(openai.BadRequestError) as refusal:
                await client.responses.create(**ASK | request)
            assert refusal.value.param.startswith(name)
        harmless = {"include": ["reasoning.encrypted_content"], "metadata": {"a": "b"}, "truncation": "disabled"}
        await client.responses.create(**ASK, **harmless, max_output_tokens=1)


@pytest.mark.shared_server
async def test_a_token_that_is_part_of_a_character_has_logprobs_that_the_client_takes(api, tiny_model, monkeypatch):
    script(monkeypatch, tiny_model, "\N{EGYPTIAN HIEROGLYPH A001}")
    async with client_of(api) as client:
        whole = await client.responses.create(**ASK, include=["message.output_text.logprobs"], top_logprobs=2)
    assert [] in [each.bytes for each in whole.output[0].content[0].logprobs]
    type(whole).model_validate(whole.to_dict())
