"""Finds out what a model's chat template can do, by having it write sample conversations."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from headstart.chat.rules.call_form import CALL_ID, ArgumentTags, CallForm
from headstart.chat.rules.reasoning import TAG, Markers
from headstart.chat.rules.tool_calls import CallReader, ResponseParser
from headstart.chat.rules.turns import Turn
from headstart.schemas.errors import InvalidInput
from headstart.sessions.prompt.branches import Tokens, shared_length

NAME = "sample_tool"
QUESTION = "sample question"
REPLY = "sample reply"
RESULT = "sample result"
PURPOSE = "sample use"
TEXTS = {"key_one": "value_one", "key_two": "value_two"}
MIXED = {"count": 7, "flag": True, "key_one": "7", "list": [1, "two"]}
_TYPES = {"count": "integer", "flag": "boolean", "key_one": "string", "key_two": "string", "list": "array"}
SCHEMA = {"type": "object", "properties": {key: {"type": kind, "description": key} for key, kind in _TYPES.items()}}
TOOLS = [{"type": "function", "function": {"name": NAME, "description": PURPOSE, "parameters": SCHEMA}}]
ASKED = {"role": "user", "content": QUESTION}
_CALL = re.compile(f"(.*?){NAME}(.*?){'(.*?)'.join(word for pair in TEXTS.items() for word in pair)}(.*)", re.DOTALL)


class ChatRenderer(Protocol):
    takes_system: bool
    reasoning: Markers | None
    control: Mapping[str, int]
    """The control tokens, by their spelling."""
    response_parser: ResponseParser | None

    def escape(self, value: Any) -> Any:
        """Disguises the control tokens in any JSON value, so that `encode_rendered` takes them for text."""

    def render(
        self, turns: Sequence[Turn], tools: Sequence[Turn] = (), *, open_reply: bool = True, thinking: bool = False
    ) -> str:
        """Raises `InvalidInput` if the template refuses the turns."""

    def encode_rendered(self, text: str, *, continued: bool = False) -> Tokens: ...


@dataclass(frozen=True)
class Dialect:
    form: CallForm | None
    """None if the template knows no tools, or writes calls that we cannot read."""
    writes_calls: bool
    """Granite 3's template presents tools and their results, and leaves the calls to the caller."""
    keeps_later_system: bool

    @classmethod
    def of(cls, template: ChatRenderer) -> "Dialect":
        form, writes_calls = None, False
        with suppress(InvalidInput, ValueError):
            asked = template.render([ASKED], TOOLS)
            result = {"role": "tool", "content": RESULT, "tool_call_id": CALL_ID}
            answered = template.render([ASKED, _calling(TEXTS), result], TOOLS)
            if PURPOSE in asked and RESULT in answered and template.takes_system:
                writes_calls = TEXTS["key_one"] in answered
                form = _written_form(template) if writes_calls else _announced_form(template, asked)
        return cls(form, writes_calls, _keeps_later_system(template))


def _calling(*arguments: Mapping[str, Any]) -> Turn:
    calls = [{"id": CALL_ID, "type": "function", "function": {"name": NAME, "arguments": each}} for each in arguments]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _keeps_later_system(template: ChatRenderer) -> bool:
    first, second = ({"role": "system", "content": text} for text in (PURPOSE, RESULT))
    with suppress(InvalidInput):
        written = template.render([first, ASKED, {"role": "assistant", "content": REPLY}, second, ASKED])
        return PURPOSE in written and RESULT in written
    return False


def _announced_form(template: ChatRenderer, asked: str) -> CallForm | None:
    named = (tag for tag in re.findall(TAG, asked) if tag in template.control and "call" in tag.lower())
    return CallForm.listed(tag, "") if (tag := next(named, None)) else None


def _written_form(template: ChatRenderer) -> CallForm | None:
    def after_question(reply: Turn) -> str:
        return template.render([ASKED, reply], TOOLS, open_reply=False).partition(QUESTION)[2]

    header, _, closing = after_question({"role": "assistant", "content": REPLY}).partition(REPLY)

    def written(*arguments: Mapping[str, Any]) -> str:
        if not (text := after_question(_calling(*arguments))).startswith(header.rstrip()):
            raise ValueError("calls are no part of a reply")
        return text.removeprefix(header.rstrip()).strip().removesuffix(closing.strip()).rstrip()

    if not (parts := _CALL.fullmatch(one := written(TEXTS))) or not parts[1] or one.count(NAME) > 1:
        return None
    start, to_key, after_key, to_second_key, _, rest = parts.groups()
    after_name, tags, end = _around_arguments(to_key, after_key, to_second_key, rest)
    between = None
    # Llama 3's template, for one, refuses two calls in a turn.
    with suppress(InvalidInput):
        gap, second, _ = written(TEXTS, TEXTS)[len(one) - len(end) :].partition(NAME)
        between = gap if gap and second else None
    if between and not after_question(_calling(TEXTS)).rstrip().endswith(closing.strip()):
        # Such a turn ends in a token of its own, which is not the calls'.
        end = end[: end.rfind(">", 0, shared_length(end, between)) + 1]
    form = CallForm(start, after_name, between, end, tags)
    sample = written(MIXED)
    parsed = CallReader({NAME: SCHEMA}, form, template.response_parser).parse(sample)
    return form if parsed and [json.loads(call.arguments) for call in parsed[0]] == [MIXED] else None


def _around_arguments(to_key: str, after_key: str, to_second: str, rest: str) -> tuple[str, ArgumentTags | None, str]:
    """Splits the text around two arguments into what stands before them all, around each, and after them all."""
    if "{" in to_key and "}" in rest:
        return to_key[: to_key.rindex("{")], None, rest[rest.index("}") + 1 :]
    shared = to_key[len(to_key) - shared_length(to_key[::-1], to_second[::-1]) :]
    before_key = shared[shared.index("<") :]
    after_value = to_second.removesuffix(before_key)
    if not (after_value.strip() and after_key.strip() and rest.startswith(after_value)):
        raise ValueError("the arguments have no tags")
    tags = ArgumentTags(before_key, after_key, after_value)
    return to_key.removesuffix(before_key), tags, rest.removeprefix(after_value)
