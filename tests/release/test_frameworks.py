"""Agent frameworks at their defaults, on the real model. Each gets only the URL, the key and a model's name.

The model is too small to choose well. So each framework's own settings demand one call, and then withdraw the tool.
"""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

import agents
import anthropic
import mcp
import openai
import pydantic
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from headstart.client import Client
from tests.release.conftest import Shell
from tests.support.data import records

KEY, MODEL = "a-key-for-these-tests", "any"
QUESTION = "What is the price of SPY?"
asked = []


class Call(pydantic.BaseModel):
    side: Literal["buy", "sell", "hold"]
    urgent: bool


class Price(pydantic.BaseModel):
    """Gives the last price of a symbol."""

    symbol: Literal["SPY", "QQQ"]


def price(symbol: Literal["SPY", "QQQ"]) -> str:
    """Gives the last price of a symbol."""
    asked.append(symbol)
    return "501.25"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ExitStack() as stack:
        shell = Shell(folder := tmp_path_factory.mktemp("frameworks"), stack)
        shell.use(Path(sys.executable).parent, folder / "data")
        shell.variables["HEADSTART_API_KEY"] = KEY
        shell.start("headstart serve", until="ready at")
        yield shell


@pytest.fixture(autouse=True)
def _environment(server, monkeypatch):
    asked.clear()
    for name, value in {"OPENAI_BASE_URL": f"{server.url}/v1", "ANTHROPIC_BASE_URL": server.url}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.replace("BASE_URL", "API_KEY"), KEY)
    # Or the Agents SDK would send its traces to OpenAI.
    agents.set_tracing_disabled(True)


def test_openais_chat():
    messages, tools = [{"role": "user", "content": QUESTION}], [openai.pydantic_function_tool(Price)]
    with openai.OpenAI() as client:
        parse = client.chat.completions.parse
        called = parse(model=MODEL, messages=messages, tools=tools, tool_choice="required").choices[0].message
        messages.append(called)
        for call in called.tool_calls:
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": price(call.function.parsed_arguments.symbol)}
            )
        assert asked
        assert isinstance(parse(model=MODEL, messages=messages, response_format=Call).choices[0].message.parsed, Call)


def test_openais_responses():
    with openai.OpenAI() as client:
        tools = [openai.pydantic_function_tool(Price)]
        first = client.responses.parse(model=MODEL, input=QUESTION, tools=tools, tool_choice="required")
        results = [
            {"type": "function_call_output", "call_id": call.call_id, "output": price(call.parsed_arguments.symbol)}
            for call in first.output
        ]
        second = client.responses.parse(model=MODEL, input=results, previous_response_id=first.id, text_format=Call)
    assert asked
    assert isinstance(second.output_parsed, Call)


def test_anthropics_tool_runner_and_typed_result():
    request = {"model": MODEL, "max_tokens": 500, "messages": [{"role": "user", "content": QUESTION}]}
    with anthropic.Anthropic() as client:
        tools, choice = [anthropic.beta_tool(price)], {"type": "tool", "name": "price"}
        runner = client.beta.messages.tool_runner(**request, tools=tools, tool_choice=choice, max_iterations=2)
        assert [message.stop_reason for message in runner] == ["tool_use"] * 2
        assert asked
        assert isinstance(client.messages.parse(**request, output_format=Call).parsed_output, Call)


async def test_the_agents_sdk():
    demanding = agents.ModelSettings(tool_choice="required")
    tools = [agents.function_tool(price, is_enabled=lambda *_: not asked)]
    agent = agents.Agent(name="desk", model=MODEL, tools=tools, output_type=Call, model_settings=demanding)
    assert isinstance((await agents.Runner.run(agent, QUESTION)).final_output, Call)
    assert asked
    streamed = agents.Runner.run_streamed(agents.Agent(name="desk", model=MODEL, output_type=Call), QUESTION)
    assert [event async for event in streamed.stream_events()]
    assert isinstance(streamed.final_output, Call)


@pytest.mark.parametrize("provider", ["openai", "openai-chat", "anthropic"])
async def test_pydantic_ai(provider):
    def first_the_price(context):
        return {"tool_choice": ["price"]} if not asked else {}

    agent = pydantic_ai.Agent(f"{provider}:{MODEL}", output_type=Call)
    assert isinstance((await agent.run(QUESTION)).output, Call)
    tools = [pydantic_ai.Tool(price, prepare=lambda _, definition: None if asked else definition)]
    agent = pydantic_ai.Agent(f"{provider}:{MODEL}", tools=tools, output_type=Call, model_settings=first_the_price)
    assert isinstance((await agent.run(QUESTION)).output, Call)
    assert asked


def test_langchain():
    model, look_up = ChatOpenAI(model=MODEL), tool(price)
    messages = [HumanMessage(QUESTION)]
    messages.append(called := model.bind_tools([look_up], tool_choice="any").invoke(messages))
    messages += map(look_up.invoke, called.tool_calls)
    assert asked
    assert isinstance(model.with_structured_output(Call).invoke(messages), Call)
    # LangChain asks again whenever it gets several results, and a small model then repeats them without end.
    agent = create_agent(ChatOpenAI(model=MODEL, model_kwargs={"parallel_tool_calls": False}), response_format=Call)
    assert isinstance(agent.invoke({"messages": [HumanMessage(QUESTION)]})["structured_response"], Call)


async def test_an_mcp_client(server):
    with Client(server.url, KEY) as client:
        client.put_session("SPY")
        client.push("SPY", sent := records(6))
    started = mcp.StdioServerParameters(command="headstart", args=["mcp"], env=server.variables)
    async with mcp.Client(started) as assistant:
        (listed,) = (await assistant.call_tool("list_sessions", {})).structured_content["sessions"]
        found = (
            await assistant.call_tool("compute", {"session": listed["id"], "expression": "close"})
        ).structured_content
    assert (found["value"], found["basis"]) == (sent[-1]["close"], "computed")
