"""Replies that keep to a schema, from a model with random weights."""

import json
from typing import Literal

import openai
import pydantic
import pytest

from headstart.schemas.chat import MAX_SCHEMA_CHARACTERS
from tests.support.api import serving
from tests.support.chat import ORDER, anthropic_of, client_of, script, user
from tests.support.models import save_tiny_model
from tests.support.templates import ALWAYS_THINKING

pytestmark = pytest.mark.shared_server

ASK = {"model": "any", "messages": [user("Which way?")]}


class Order(pydantic.BaseModel):
    side: Literal["buy", "sell"]
    urgent: bool


def held_to(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}}


async def test_parse_gives_a_typed_reply_and_typed_arguments(either_api):
    async with client_of(either_api) as client:
        reply = await client.chat.completions.parse(**ASK, response_format=Order)
        assert isinstance(reply.choices[0].message.parsed, Order)
        tools = [openai.pydantic_function_tool(Order)]
        reply = await client.chat.completions.parse(
            **ASK, tools=tools, tool_choice="required", parallel_tool_calls=False
        )
        (call,) = reply.choices[0].message.tool_calls
        assert isinstance(call.function.parsed_arguments, Order)


async def test_a_reply_that_is_cut_short_says_so(api):
    async with client_of(api) as client:
        (choice,) = (await client.chat.completions.create(**ASK, **held_to(ORDER), max_tokens=4)).choices
    assert (choice.finish_reason, choice.message.content[:3]) == ("length", '{"s')


@pytest.mark.own_server
async def test_tokens_that_are_forced_share_a_pass(api):
    fixed = {"status": "a text of many tokens, all of which are known"}
    async with client_of(api) as client:
        before = await api.metric("headstart_pass_seconds_count", priority="query")
        reply = await client.chat.completions.create(**ASK, **held_to({"const": fixed}))
        passes = await api.metric("headstart_pass_seconds_count", priority="query") - before
    assert json.loads(reply.choices[0].message.content) == fixed
    assert passes <= 3 < 30 < reply.usage.completion_tokens


@pytest.mark.parametrize(
    ("inner", "named"),
    [
        ({"type": "array", "uniqueItems": True}, "#/properties/a/uniqueItems"),
        ({"not": {"type": "string"}}, "#/properties/a/not"),
        ({"type": "string", "format": "ticker"}, "#/properties/a/format"),
        ({"$ref": "#/$defs/absent"}, "#/properties/a/$ref"),
        ({"type": "string", "pattern": "(?=a)b"}, "is not supported, at #/properties/a/pattern"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "unsatisfiable, at #/properties/a"),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, "supported, at #/properties/a/oneOf"),
        ({"description": "x" * MAX_SCHEMA_CHARACTERS}, str(MAX_SCHEMA_CHARACTERS)),
    ],
)
async def test_a_schema_that_cannot_be_kept_to_is_refused_with_its_part(api, inner, named):
    schema = {"type": "object", "properties": {"a": inner}, "required": ["a"]}
    tool = {"type": "function", "function": {"name": "f", "parameters": schema, "strict": True}}
    async with client_of(api) as client:
        for request, parameter in ((held_to(schema), "response_format"), ({"tools": [tool]}, "tools")):
            with pytest.raises(openai.BadRequestError) as refusal:
                await client.chat.completions.create(**ASK, **request, stream=True)
            assert refusal.value.param.startswith(parameter)
            assert named in refusal.value.message


async def test_a_forced_tool_that_is_not_strict_may_have_any_schema(api):
    tool = {"type": "function", "function": {"name": "f", "parameters": {"not": {"required": ["a"]}}}}
    async with client_of(api) as client:
        reply = await client.chat.completions.create(**ASK, tools=[tool], tool_choice="required", max_tokens=14)
    assert reply.choices[0].message.content.startswith('<tool_call>[{"name": "f')


async def test_reasoning_has_its_own_field_in_every_protocol(tmp_path, tiny_model, monkeypatch):
    folder = save_tiny_model(tmp_path / "model")
    (tmp_path / "model" / "chat_template.jinja").write_text(ALWAYS_THINKING)
    script(monkeypatch, tiny_model, "It rose.\n</think>\n\nUp.")
    async with serving(tmp_path, folder) as api, client_of(api) as client:
        message = (await client.chat.completions.create(**ASK)).choices[0].message
        assert (message.reasoning_content, message.content) == ("It rose.", "Up.")
        async with client.responses.stream(model="any", input="Which way?") as stream:
            thought, said = (await stream.get_final_response()).output
        assert (thought.content[0].text, said.content[0].text) == ("It rose.", "Up.")
        async with anthropic_of(api) as other, other.messages.stream(**ASK, max_tokens=99) as stream:
            thought, said = (await stream.get_final_message()).content
        assert (thought.thinking, said.text) == ("It rose.", "Up.")
