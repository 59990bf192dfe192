"""A request in OpenAI's Responses protocol, and its translation into a chat."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from headstart.schemas import chat
from headstart.schemas.base import Count, Number, validated
from headstart.schemas.chat import Echoed, Lenient
from headstart.schemas.notes import Recall

# Reasoning goes back as plain text, so there is none to encrypt.
HARMLESS_INCLUDES = {"reasoning.encrypted_content"}


def _joined(content: object) -> object:
    return chat.joined_text(content, ("input_text", "output_text", "reasoning_text"))


Text = Annotated[str, BeforeValidator(_joined)]


class MessageItem(Echoed):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: Text


class CallItem(Echoed):
    type: Literal["function_call"]
    call_id: str
    name: chat.ToolName
    arguments: str


class OutputItem(Echoed):
    type: Literal["function_call_output"]
    call_id: str
    output: Text


class ReasoningItem(Echoed):
    type: Literal["reasoning"]
    content: Text | None = None


def _typed(item: object) -> object:
    return {"type": "message", **item} if isinstance(item, dict) else item


Item = Annotated[
    MessageItem | CallItem | OutputItem | ReasoningItem, Field(discriminator="type"), BeforeValidator(_typed)
]


class FunctionTool(Lenient):
    NEUTRAL: ClassVar[dict[str, tuple[object, ...]]] = {"defer_loading": (False,), "allowed_callers": (["direct"],)}
    HARMLESS = ("output_schema",)

    type: Literal["function"]
    name: chat.ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class NamedFunction(Lenient):
    type: Literal["function"]
    name: chat.ToolName


class TextFormat(chat.NamedSchema):
    type: Literal["text", "json_object", "json_schema"]


class TextOptions(Lenient):
    NEUTRAL: ClassVar[dict[str, tuple[object, ...]]] = {"verbosity": ("medium",)}

    format: TextFormat = TextFormat(type="text")


class ReasoningOptions(Lenient):
    NEUTRAL: ClassVar[dict[str, tuple[object, ...]]] = {"context": ("auto",), "mode": ("standard",)}
    HARMLESS = ("summary", "generate_summary")

    effort: chat.Effort | None = None


def _as_items(given: object) -> object:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _without_harmless(given: object) -> object:
    return [each for each in given if str(each) not in HARMLESS_INCLUDES] if isinstance(given, list) else given


class ResponseRequest(Lenient):
    NEUTRAL: ClassVar[dict[str, tuple[object, ...]]] = {"background": (False,), "truncation": ("disabled",)}
    # The most calls is that of the provider's own tools.
    HARMLESS = (*chat.OPENAI_HARMLESS, "stream_options", "storage_routing", "max_tool_calls")

    model: str = Field("", description="Any name. `session:ID` asks about that stream session.")
    input: Annotated[list[Item], BeforeValidator(_as_items, str | list[Item])] = Field([], max_length=chat.MAX_MESSAGES)
    instructions: str | None = None
    previous_response_id: str | None = Field(None, max_length=200)
    store: bool = True
    tools: list[FunctionTool] = Field([], max_length=chat.MAX_TOOLS)
    tool_choice: Literal["auto", "none", "required"] | NamedFunction = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    max_output_tokens: Count | None = Field(None, ge=0)
    temperature: Number = 1
    top_p: Number = 1
    top_logprobs: Count = 0
    include: Annotated[list[Literal["message.output_text.logprobs"]], BeforeValidator(_without_harmless)] = Field([])
    stream: bool = False
    recall: Recall = 0
    headstart: chat.Extras = chat.Extras()

    def after(self, history: list[chat.Message]) -> list[chat.Message]:
        """Gives the history with the input. Items that follow each other in one reply make one message."""
        messages = list(history)
        reply: dict[str, Any] = {}
        for item in self.input:
            if not (isinstance(item, CallItem | ReasoningItem) or getattr(item, "role", "") == "assistant"):
                messages += [_reply(reply)] if reply else []
                reply = {}
            match item:
                case CallItem():
                    call = chat.FunctionCall(name=item.name, arguments=item.arguments)
                    reply.setdefault("tool_calls", []).append(chat.ToolCall(id=item.call_id, function=call))
                case ReasoningItem():
                    reply["reasoning_content"] = item.content
                case OutputItem():
                    messages.append(chat.Message(role="tool", content=item.output, tool_call_id=item.call_id))
                case MessageItem(role="assistant"):
                    reply["content"] = "\n\n".join(filter(None, [reply.get("content"), item.content]))
                case MessageItem():
                    messages.append(chat.Message(role=item.role, content=item.content))
        return messages + ([_reply(reply)] if reply else [])

    def as_chat(self, messages: list[chat.Message]) -> chat.ChatRequest:
        choice, wanted = self.tool_choice, self.text.format
        named = {"json_schema": wanted.model_dump(exclude={"type"})} if wanted.type == "json_schema" else {}
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        same = "model", "parallel_tool_calls", "temperature", "top_p", "top_logprobs", "stream", "recall", "headstart"
        request = {name: getattr(self, name) for name in same} | {
            "messages": [*system, *messages],
            "tools": [{"type": "function", "function": tool.model_dump(exclude={"type"})} for tool in self.tools],
            "tool_choice": choice if isinstance(choice, str) else chat.named_tool(choice.name),
            "response_format": {"type": wanted.type, **named},
            "reasoning_effort": self.reasoning.effort,
            "max_completion_tokens": self.max_output_tokens,
            "logprobs": bool(self.include or self.top_logprobs),
        }
        return validated(chat.ChatRequest, request)


def _reply(fields: dict[str, Any]) -> chat.Message:
    return validated(chat.Message, {"role": "assistant", **fields})


NAMES = {"messages": "input", "response_format": "text.format", "reasoning_effort": "reasoning.effort"}
"""What this protocol calls the parameters of a chat."""
