"""The prompt of a chat, and of the turn after it, both derived from the model's own chat template.

A template that knows no tools, or writes calls in a form that we cannot read, gets them as plain turns.
JSON in a prompt is the standard library's, whose spacing is what templates write and models have learnt.
"""

import json
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from headstart.schemas.chat import ChatRequest, Function, FunctionCall, Message, NamedTool, Tool, ToolCall
from headstart.schemas.errors import InvalidInput, TooLong
from headstart.sessions.chat import tool_calls
from headstart.sessions.prompt.branches import Tokens, shared_length

Turn = dict[str, Any]

# Stands where text that we do not know yet will go. No client can know it.
MARK = f"m{uuid.uuid4().hex}"
LONGEST_TOKEN = 32
# Tokenizing takes hundreds of bytes for each character, so a text that may well be too long is first counted in parts.
USUAL_TOKEN, PART_CHARACTERS = 4, 16_384
# No cut between two parts adds more tokens than this.
TOKENS_A_CUT = 64
# SmolLM2 writes <tool_response> in place of <tool_call> if this names both.
TOOLS_PROMPT = """You can call these tools:
<tools>{tools}</tools>

To call tools, reply only with:
<tool_call>[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]</tool_call>
Once you have their results, answer in plain words."""


class ChatRenderer(Protocol):
    takes_system: bool

    def escape(self, value: Any) -> Any:
        """Disguises the control tokens in any JSON value, so that `encode_rendered` takes them for text."""

    def render(self, turns: Sequence[Turn], tools: Sequence[Turn] = (), *, open_reply: bool = True) -> str:
        """Raises `InvalidInput` if the template refuses the turns."""

    def encode_rendered(self, text: str) -> Tokens: ...


@dataclass(frozen=True)
class ChatPrompt:
    tokens: Tokens
    opening: str
    """The start of a call, where `tool_choice` demands one."""


class Prompter:
    def __init__(self, template: ChatRenderer, max_context: int) -> None:
        self._template, self._max_context = template, max_context

    def prompt(self, request: ChatRequest, trunk: Tokens | None = None) -> ChatPrompt:
        """A stream session's trunk ends inside the first user turn, and the chat goes on from there."""
        messages, tools, within = request.messages, request.offered, trunk is not None
        text, opening = self._render(messages, tools, within), ""
        if request.tool_choice not in ("auto", "none"):
            text, opening = self._begin_call(request, text, within)
        if len(text) > LONGEST_TOKEN * self._max_context:
            raise _too_long(f"{len(text)} characters", self._max_context)
        if len(text) > max(PART_CHARACTERS, USUAL_TOKEN * self._max_context):
            self._refuse_early(text)
        tokens = (trunk or ()) + self._template.encode_rendered(text)
        if not 0 < len(tokens) <= self._max_context:
            raise _too_long(f"{len(tokens)} tokens", self._max_context)
        return ChatPrompt(tokens, opening)

    def envelope(self, request: ChatRequest, text: str, calls: Sequence[ToolCall]) -> Tokens:
        """The next prompt, up to where the tool's result or the user's next words will go.

        The reply is in it as the client will send it back, which may be other tokens than the model wrote.
        """
        reply = Message(role="assistant", content=text, tool_calls=list(calls) or None)
        following = Message(role="tool" if calls else "user", content=MARK, tool_call_id=calls[0].id if calls else None)
        rendered = self._render([*request.messages, reply, following], request.offered, within=False)
        return self._template.encode_rendered(rendered.partition(MARK)[0])

    def _refuse_early(self, text: str) -> None:
        at_least = 0
        for start in range(0, len(text), PART_CHARACTERS):
            at_least += len(self._template.encode_rendered(text[start : start + PART_CHARACTERS])) - TOKENS_A_CUT
            if at_least > self._max_context:
                raise _too_long(f"at least {at_least} tokens", self._max_context)

    def _begin_call(self, request: ChatRequest, plain: str, within: bool) -> tuple[str, str]:
        named = request.tool_choice.function.name if isinstance(request.tool_choice, NamedTool) else None
        call = _calling(FunctionCall(name=named or MARK, arguments=json.dumps({MARK: 0})))
        begun = self._render([*request.messages, call], request.offered, within, open_reply=False).partition(MARK)[0]
        begun = begun.removesuffix('{"').rstrip() if named else begun
        added = begun[shared_length(plain, begun) :]
        return begun, added[start.start() :] if (start := tool_calls.START.search(added)) else added

    def _render(
        self, messages: Sequence[Message], tools: Sequence[Tool], within: bool, *, open_reply: bool = True
    ) -> str:
        template = self._template
        turns, described = template.escape(list(map(_turn, messages))), template.escape(_described(tools))
        if not within and self._knows_tools:
            # Llama 3's, for one, refuses two calls in a turn.
            with suppress(InvalidInput):
                return template.render(turns, described, open_reply=open_reply)
        turns = _as_plain_turns(turns, described)
        if within or not template.takes_system:
            turns = _without_system(turns, MARK * within)
        rendered = template.render(turns, open_reply=open_reply)
        return rendered.partition(MARK)[2] if within else rendered

    @cached_property
    def _knows_tools(self) -> bool:
        tools = _described([Tool(type="function", function=Function(name="probe", description=MARK, parameters={}))])
        call, question = FunctionCall(name="probe", arguments='{"a": 1}'), Message(role="user", content="?")
        result = Message(role="tool", content=MARK * 2, tool_call_id="0")
        with suppress(InvalidInput):
            asked = self._template.render([_turn(question)], tools)
            turns = [_turn(question), _turn(_calling(call))]
            written = self._template.render(turns, tools, open_reply=False)
            written = written[shared_length(asked, written) : written.rfind("}") + 1]
            start = tool_calls.START.search(written)
            readable = start and tool_calls.parse(written[start.start() :], ["probe"]) == ([call], "")
            answered = MARK * 2 in self._template.render([*turns, _turn(result)], tools)
            return bool(MARK in asked and readable and answered and self._template.takes_system)
        return False


def _too_long(length: str, max_context: int) -> TooLong:
    return TooLong(
        f"messages: the prompt has {length}, and the model's context or the KV pool holds {max_context} tokens"
    )


def _calling(function: FunctionCall) -> Message:
    return Message(role="assistant", tool_calls=[ToolCall(id="0", function=function)])


def _described(tools: Sequence[Tool]) -> list[Turn]:
    return [tool.model_dump(exclude_none=True) for tool in tools]


def _turn(message: Message) -> Turn:
    """Templates take a call's arguments as an object."""
    turn = message.model_dump(exclude_none=True)
    turn |= {"role": message.role.replace("developer", "system"), "content": message.content or ""}
    for call in turn.get("tool_calls", ()):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(call["function"]["arguments"])
            json.dumps(parsed, ensure_ascii=False).encode()  # half of a surrogate pair stays escaped
            call["function"]["arguments"] = parsed
    return {key: value for key, value in turn.items() if value != []}


def _as_plain_turns(turns: Sequence[Turn], tools: Sequence[Turn]) -> list[Turn]:
    plain: list[Turn] = []
    for before, turn in zip([None, *turns], turns, strict=False):
        role, content = turn["role"], turn["content"]
        if calls := [call["function"] for call in turn.get("tool_calls", ())]:
            content += f"<tool_call>{json.dumps(calls, ensure_ascii=False)}</tool_call>"
        if role == "tool":
            role, content = "user", f"<tool_response>\n{content}\n</tool_response>"
        if role == "user" and before and before["role"] == "tool":
            content = f"{plain.pop()['content']}\n{content}"
        plain.append({"role": role, "content": content})
    if tools:
        listed = json.dumps(list(tools), ensure_ascii=False)
        own = [plain.pop(0)["content"]] if plain[0]["role"] == "system" else []
        plain.insert(0, {"role": "system", "content": "\n\n".join([*own, TOOLS_PROMPT.format(tools=listed)])})
    return plain


def _without_system(turns: Sequence[Turn], lead: str) -> list[Turn]:
    """System text joins the first user turn, after `lead`."""
    texts = [turn["content"] for turn in turns if turn["role"] == "system"]
    rest = [turn for turn in turns if turn["role"] != "system"]
    if rest and rest[0]["role"] == "user":
        texts.append(rest.pop(0)["content"])
    return [{"role": "user", "content": lead + "\n\n".join(texts)}, *rest]
