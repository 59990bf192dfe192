"""The form in which a model writes tool calls: the fixed text around their names and arguments."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

from headstart.chat.rules.reasoning import TAG
from headstart.schemas.chat import FunctionCall

JsonSchema = dict[str, Any]
Parameters = Mapping[str, JsonSchema]
"""The schema of each tool's arguments, by the tool's name."""

# Where a form has a call's id. Ours replace the model's.
CALL_ID = "a1b2c3d4e"
PYTHONS = {"True": True, "False": False, "None": None}
_NAME = re.compile(r"\s*([a-zA-Z0-9_.-]+)")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is no JSON")


JSON = json.JSONDecoder(parse_constant=_refuse)


@dataclass(frozen=True)
class ArgumentTags:
    """For forms that write each argument between tags, as Qwen3-Coder's does, and not all as one JSON object."""

    before_key: str
    after_key: str
    after_value: str


@dataclass(frozen=True)
class CallForm:
    """Calls read: `start` NAME `after_name` ARGUMENTS, then `between` NAME… for each further one, then `end`."""

    start: str
    after_name: str
    between: str | None
    end: str
    tags: ArgumentTags | None = None

    @classmethod
    def listed(cls, start: str, end: str) -> "CallForm":
        return cls(start + '[{"name": "', '", "arguments": ', '}, {"name": "', "}]" + end)

    @property
    def marker(self) -> str:
        """The text that sets calls apart from words. Empty if they are bare JSON."""
        if tag := re.match(TAG, self.start):
            return tag[0]
        return "" if self.start.startswith(("{", "[")) else self.start.strip()

    def read(self, text: str, tools: Parameters) -> tuple[list[FunctionCall], str]:
        """Gives the calls with which a text starts, and the rest of it. Raises `ValueError` if they are malformed."""
        calls = []
        at = _past(self.start, text, 0)
        while True:
            if not (name := _NAME.match(text, at)) or name[1] not in tools:
                raise ValueError("no such tool")
            arguments, at = self._arguments(text, _past(self.after_name, text, name.end()), tools[name[1]])
            calls.append(FunctionCall(name=name[1], arguments=arguments))
            following = self.between is not None and _loosely(self.between).match(text, at)
            if not (following and _NAME.match(text, following.end())):
                return calls, text[_past(self.end, text, at) :]
            at = following.end()

    def _arguments(self, text: str, at: int, schema: JsonSchema) -> tuple[str, int]:
        at = len(text) - len(text[at:].lstrip())
        if not self.tags or text.startswith("{", at):
            value, end = JSON.raw_decode(text, at)
            if not isinstance(value, dict):
                raise ValueError("its arguments have no names")
            return text[at:end], end
        tags = self.tags
        arguments = {}
        while opened := _loosely(tags.before_key).match(text, at):
            key_end = text.index(tags.after_key.strip(), opened.end())
            value_start = key_end + len(tags.after_key.strip())
            value_end = text.index(tags.after_value.strip(), value_start)
            value = text[value_start:value_end].removeprefix(_trailing_space(tags.after_key))
            value = value.removesuffix(_trailing_space(tags.after_value[::-1])[::-1])
            key = text[opened.end() : key_end].strip()
            arguments[key] = _typed(value, properties_of(schema).get(key))
            at = value_end + len(tags.after_value.strip())
        return json.dumps(arguments, ensure_ascii=False, allow_nan=False), at


def properties_of(schema: JsonSchema) -> JsonSchema:
    return found if isinstance(found := schema.get("properties"), dict) else {}


def is_bare_text(schema: object) -> bool:
    """Says whether a value between tags is a string as it stands, whatever it looks like."""
    notes = {"type", "description", "title", "default", "examples"}
    return isinstance(schema, dict) and schema.get("type") == "string" and schema.keys() <= notes | {"enum"}


def _typed(value: str, schema: object) -> object:
    if is_bare_text(schema):
        return value
    with suppress(ValueError):
        parsed = PYTHONS[value] if value in PYTHONS else JSON.decode(value)
        if isinstance(parsed, str) or not (isinstance(schema, dict) and schema.get("type") == "string"):
            return parsed
    return value


def _trailing_space(text: str) -> str:
    return text[len(text.rstrip()) :]


@lru_cache(256)
def _loosely(fixed: str) -> re.Pattern[str]:
    """Matches fixed text with any white space, and with any id or none."""
    parts = re.findall(rf"(?:{TAG})?{CALL_ID}|\w+|\S", fixed)
    return re.compile("".join(rf"\s*{_optional_id(part) if CALL_ID in part else re.escape(part)}" for part in parts))


def _optional_id(part: str) -> str:
    return rf"(?:{re.escape(part.removesuffix(CALL_ID))}[\w-]+)?"


def _past(fixed: str, text: str, at: int) -> int:
    if not (found := _loosely(fixed).match(text, at)):
        raise ValueError(f"{fixed!r} is missing")
    return found.end()
