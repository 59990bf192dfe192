"""Reads tool calls out of a model's text: in its own form, or in one that many models fall back on.

Hermes, Qwen   <tool_call>{"name": …, "arguments": {…}}</tool_call>, once for each call
SmolLM2        <tool_call>[{"name": …, "arguments": {…}}, …]</tool_call>
Llama 3        {"name": …, "parameters": {…}}, perhaps after <|python_tag|>; or <function=NAME>{…}</function>
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from headstart.chat.rules.call_form import JSON, CallForm, Parameters
from headstart.chat.rules.turns import OWN_TAGS
from headstart.schemas.chat import FunctionCall

Parsed = tuple[list[FunctionCall], str]
ResponseParser = Callable[[str], list[Any]]
"""Gives the name and the arguments of each call in a text, as a dictionary."""

PLAIN_FORM = CallForm.listed(*OWN_TAGS[:2])
COMMON_TAGS = "<tool_call>", "<|python_tag|>", "<function="
_CLOSING = re.compile(r"\s*(?:</tool_call>|</function>|;)?\s*")


class CallReader:
    def __init__(
        self, tools: Parameters, form: CallForm = PLAIN_FORM, parser: ResponseParser | None = None, exact: bool = False
    ) -> None:
        """An `exact` reader takes the form alone, since that is what a grammar has held to the tools' schemas."""
        self.tools = tools
        self._form = form
        self._parser = parser
        self._exact = exact
        self.tags = tuple(filter(None, (form.marker, *(() if exact else COMMON_TAGS))))
        tagged = "|".join(map(re.escape, self.tags)) or "(?!)"
        # Bare JSON counts only where it is the whole reply.
        bare = "" if exact and form.marker else r"|\A\s*(?=[\[{])"
        self.start = re.compile(rf"\s*(?={tagged}){bare}")
        self._opening = re.compile(rf"\s*(?:<function=(?P<name>[^>]*)>|{tagged})?\s*")

    def parse(self, text: str) -> Parsed | None:
        """Takes a text from its first call on. Gives the calls and any words after them, or None if malformed."""
        for read in (self._in_form, *(() if self._exact else (self._in_common_forms, self._by_parser))):
            with suppress(ValueError, RecursionError):
                if (parsed := read(text))[0]:
                    return parsed
        return None

    def _in_form(self, text: str) -> Parsed:
        calls, words = self._form.read(text, self.tools)
        if self.start.search("." + words) or (words.strip() and not self._form.marker):
            raise ValueError("more follows")
        if not self._exact:
            calls = [self._call(call.model_dump()) for call in calls]
        return calls, words.lstrip()

    def _in_common_forms(self, text: str) -> Parsed:
        calls = list[FunctionCall]()
        words = []
        tagged = text.lstrip().startswith(self.tags)
        while text:
            opening = _match(self._opening, text)
            value, end = JSON.raw_decode(text, opening.end())
            if opening["name"] is not None:
                value = {"name": opening["name"], "arguments": value}
            calls += map(self._call, value if isinstance(value, list) else [value])
            text = text[end + _match(_CLOSING, text[end:]).end() :]
            if tagged:
                following = self.start.search(text)
                words.append(text[: (at := following.start() if following else len(text))])
                text = text[at:]
        return calls, " ".join(filter(None, words))

    def _by_parser(self, text: str) -> Parsed:
        return list(map(self._call, self._parser(text) if self._parser else ())), ""

    def _call(self, value: Any) -> FunctionCall:
        if not isinstance(value, dict) or not isinstance(value.get("name"), str) or value["name"] not in self.tools:
            raise ValueError("no such tool")
        if value.keys() - {"name", "arguments", "parameters", "type", "id"}:
            raise ValueError("its arguments are out of place")
        arguments = value.get("arguments", value.get("parameters", {}))
        if not isinstance(arguments := JSON.decode(arguments) if isinstance(arguments, str) else arguments, dict):
            raise ValueError("its arguments have no names")
        written = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
        written.encode()  # half of a surrogate pair could not be sent
        return FunctionCall(name=value["name"], arguments=written)


def _match(pattern: re.Pattern[str], text: str) -> re.Match[str]:
    found = pattern.match(text)
    assert found, "every part of it is optional"
    return found
