"""A request in Anthropic's Messages protocol, and its translation into a chat."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from headstart.schemas import chat
from headstart.schemas.base import Count, Number, validated
from headstart.schemas.chat import Echoed, Lenient, Text
from headstart.schemas.notes import Recall


class TextBlock(Echoed):
    type: Literal["text"]
    text: str


class ThinkingBlock(Echoed):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""


class UseBlock(Echoed):
    type: Literal["tool_use"]
    id: str
    name: chat.ToolName
    input: dict[str, Any]


class ResultBlock(Echoed):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Text | None = None
    is_error: bool | None = None


Block = Annotated[TextBlock | ThinkingBlock | UseBlock | ResultBlock, Field(discriminator="type")]


def _as_blocks(given: object) -> object:
    return [{"type": "text", "text": given}] if isinstance(given, str) else given


class Turn(Echoed):
    role: Literal["system", "user", "assistant"]
    content: Annotated[list[Block], BeforeValidator(_as_blocks, str | list[Block])] = Field(
        max_length=4 * chat.MAX_TOOLS
    )

    def as_chat(self) -> Iterator[dict[str, Any]]:
        texts = []
        thoughts = []
        calls = []
        for block in self.content:
            match block:
                case ResultBlock():
                    content = "Error: " * bool(block.is_error) + (block.content or "")
                    yield {"role": "tool", "tool_call_id": block.tool_use_id, "content": content}
                case UseBlock():
                    arguments = json.dumps(block.input, ensure_ascii=False)
                    calls.append({"id": block.id, "function": {"name": block.name, "arguments": arguments}})
                case ThinkingBlock():
                    thoughts.append(block.thinking)
                case TextBlock():
                    texts.append(block.text)
        if texts or calls or self.role == "assistant":
            said = {"content": "\n".join(texts), "reasoning_content": "\n".join(thoughts) or None}
            yield {"role": self.role, **said, "tool_calls": calls or None}


class Tool(Lenient):
    NEUTRAL: ClassVar[dict[str, tuple[object, ...]]] = {"defer_loading": (False,), "allowed_callers": (["direct"],)}
    HARMLESS = ("cache_control", "eager_input_streaming")

    type: Literal["custom"] = "custom"
    name: chat.ToolName
    description: str | None = None
    input_schema: dict[str, Any]
    input_examples: tuple[dict[str, Any], ...] = ()
    strict: bool | None = None

    def as_chat(self) -> dict[str, Any]:
        function = self.model_dump(include={"name", "description", "strict"}) | {"parameters": self.input_schema}
        if self.input_examples:
            examples = json.dumps(self.input_examples, ensure_ascii=False)
            function["description"] = f"{self.description or ''}\nExamples of its input: {examples}".lstrip()
        return {"type": "function", "function": function}


class ToolChoice(Lenient):
    type: Literal["auto", "any", "tool", "none"]
    name: chat.ToolName | None = None
    disable_parallel_tool_use: bool = False


class OutputFormat(chat.NamedSchema):
    type: Literal["json_schema"]


class OutputConfig(Lenient):
    HARMLESS = ("effort",)

    format: OutputFormat | None = None


class Thinking(Lenient):
    # The budget is a target in the protocol too. `max_tokens` bounds the reasoning and the reply together.
    HARMLESS = ("budget_tokens", "display")

    type: Literal["enabled", "adaptive", "disabled"]


class CountRequest(Lenient):
    NEUTRAL: ClassVar[dict[str, tuple[object, ...]]] = {"top_k": (0, -1), "mcp_servers": ([],)}
    HARMLESS = (
        *("metadata", "cache_control", "service_tier", "speed", "inference_geo", "diagnostics"),
        *("user_profile_id", "workspace_id", "context_management"),
    )

    model: str = Field("", description="Any name. `session:ID` asks about that stream session.")
    messages: list[Turn] = Field(min_length=1, max_length=chat.MAX_MESSAGES)
    system: Text = ""
    tools: list[Tool] = Field([], max_length=chat.MAX_TOOLS)
    tool_choice: ToolChoice = ToolChoice(type="auto")
    output_config: OutputConfig = OutputConfig()
    output_format: OutputFormat | None = Field(None, description="The earlier name of `output_config.format`.")
    thinking: Thinking | None = None
    recall: Recall = 0
    headstart: chat.Extras = chat.Extras()

    def as_chat(self) -> chat.ChatRequest:
        """A warm-up that may keep nothing computes nothing, and counts the prompt's tokens."""
        request = self._translated()
        return validated(
            chat.ChatRequest, request | {"max_tokens": 0, "headstart": request["headstart"] | {"reuse": "none"}}
        )

    def _translated(self) -> dict[str, Any]:
        messages = [{"role": "system", "content": self.system}] if self.system else []
        messages += (message for turn in self.messages for message in turn.as_chat())
        extras = self.headstart.model_dump()
        choice = self.tool_choice
        if messages and messages[-1]["role"] == "assistant" and not messages[-1].get("tool_calls"):
            extras["prefill"] = messages.pop()["content"]
        wanted = self.output_config.format or self.output_format
        return {
            "model": self.model,
            "messages": messages,
            "tools": [tool.as_chat() for tool in self.tools],
            "tool_choice": chat.named_tool(choice.name)
            if choice.type == "tool"
            else choice.type.replace("any", "required"),
            "parallel_tool_calls": not choice.disable_parallel_tool_use,
            "response_format": wanted and {"type": "json_schema", "json_schema": {"schema": wanted.value}},
            "reasoning_effort": self.thinking and ("none" if self.thinking.type == "disabled" else "medium"),
            "recall": self.recall,
            "headstart": extras,
        }


class MessagesRequest(CountRequest):
    max_tokens: Count = Field(ge=0)
    stop_sequences: chat.Stops = Field(default_factory=list)
    temperature: Number = 1
    top_p: Number = 1
    stream: bool = False

    def as_chat(self) -> chat.ChatRequest:
        same = self.model_dump(include={"max_tokens", "temperature", "top_p", "stream"})
        return validated(chat.ChatRequest, self._translated() | same | {"stop": self.stop_sequences})


NAMES = {"response_format": "output_config.format", "reasoning_effort": "thinking", "stop": "stop_sequences"}
"""What this protocol calls the parameters of a chat."""
