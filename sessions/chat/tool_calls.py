"""Reads tool calls out of a model's text.

Hermes, Qwen   <tool_call>{"name": …, "arguments": {…}}</tool_call>, once for each call
SmolLM2        <tool_call>[{"name": …, "arguments": {…}}, …]</tool_call>
Llama 3        {"name": …, "parameters": {…}}, perhaps after <|python_tag|>; or <function=NAME>{…}</function>
"""

import json
import re
from collections.abc import Collection
from typing import Any, NoReturn

from headstart.schemas.chat import FunctionCall

TAGS = "<tool_call>", "<|python_tag|>", "<function="
# Bare JSON counts only where it is the whole reply.
START = re.compile(r"\A\s*(?=[\[{])|\s*(?=" + "|".join(map(re.escape, TAGS)) + ")")
_OPENING = re.compile(r"\s*(?:<tool_call>|<\|python_tag\|>|<function=(?P<name>[^>]*)>)?\s*")
_CLOSING = re.compile(r"\s*(?:</tool_call>|</function>|;)?\s*")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is no JSON")


_JSON = json.JSONDecoder(parse_constant=_refuse)


def parse(text: str, tools: Collection[str]) -> tuple[list[FunctionCall], str] | None:
    """Takes the text from its first call on. Gives the calls and any words after them, or None if one is malformed."""
    calls, words, tagged = [], [], text.lstrip().startswith(TAGS)
    try:
        while text:
            opening = _match(_OPENING, text)
            value, end = _JSON.raw_decode(text, opening.end())
            if opening["name"] is not None:
                value = {"name": opening["name"], "arguments": value}
            calls += [_call(each, tools) for each in (value if isinstance(value, list) else [value])]
            text = text[end + _match(_CLOSING, text[end:]).end() :]
            if tagged:
                following = START.search(text)
                words.append(text[: (at := following.start() if following else len(text))])
                text = text[at:]
    except (ValueError, RecursionError):
        return None
    return (calls, " ".join(filter(None, words))) if calls else None


def _match(pattern: re.Pattern[str], text: str) -> re.Match[str]:
    found = pattern.match(text)
    assert found, "every part of it is optional"
    return found


def _call(value: Any, tools: Collection[str]) -> FunctionCall:
    if not isinstance(value, dict) or not isinstance(value.get("name"), str) or value["name"] not in tools:
        raise ValueError("no such tool")
    if value.keys() - {"name", "arguments", "parameters", "type", "id"}:
        raise ValueError("its arguments are out of place")
    arguments = value.get("arguments", value.get("parameters", {}))
    if not isinstance(arguments := _JSON.decode(arguments) if isinstance(arguments, str) else arguments, dict):
        raise ValueError("its arguments have no names")
    written = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
    written.encode()  # half of a surrogate pair could not be sent
    return FunctionCall(name=value["name"], arguments=written)
