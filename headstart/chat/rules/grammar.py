"""The grammar that holds a reply to a schema, or calls to their tools. It is in llguidance's Lark syntax."""

import json
import re
from collections.abc import Mapping
from typing import Any

from headstart.chat.rules.call_form import CallForm, JsonSchema, Parameters, is_bare_text, properties_of
from headstart.chat.rules.narrowing import DEFINITIONS, is_plain_object, narrowed
from headstart.chat.rules.reasoning import Markers
from headstart.schemas.chat import ChatRequest, NamedTool

MAX_CALLS = 32
# Fixed spacing is forced, and so costs no passes. Nor can a model then write spaces for ever.
OPTIONS = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
ANYTHING = "(?s:.*)"


def json_grammar(schema: JsonSchema) -> str:
    return f"start: {_json(schema)}"


def reply_grammar(
    request: ChatRequest, tools: Parameters, form: CallForm, control: Mapping[str, int], reasoning: Markers | None
) -> str:
    """With `reasoning`, the prompt has opened that, and the model closes it before the rest."""
    rules = _Rules(control)
    choice, schema = request.tool_choice, request.reply_schema
    if isinstance(choice, NamedTool):
        tools = {choice.function.name: tools[choice.function.name]}
    several = request.parallel_tool_calls and not isinstance(choice, NamedTool)
    if request.must_call:
        body = rules.calls(tools, form, form.start, several)
    elif schema is not None:
        body = (
            f"{rules.json(schema)} | {rules.calls(tools, form, form.start, several)}" if tools else rules.json(schema)
        )
    elif form.marker:
        rest = rules.calls(tools, form, form.start.removeprefix(form.marker), several)
        body = f"{rules.without(form.marker)} | {rules.until(form.marker)} {rest}"
    else:
        body = rf"/\s*[^{{\[\s]{ANYTHING}/ | {rules.calls(tools, form, form.start, several)}"
    thought = ""
    if reasoning:
        thought = f"{rules.until(reasoning.end_tag)} {rules.fixed(reasoning.end.partition(reasoning.end_tag)[2])}"
    return "\n".join([f"start: {thought} ({body})", *rules.lines])


class _Rules:
    def __init__(self, control: Mapping[str, int]) -> None:
        self._control = control
        self.lines: list[str] = []

    def json(self, schema: JsonSchema) -> str:
        return self._rule(_json(schema))

    def fixed(self, text: str) -> str:
        spelt = sorted((each for each in self._control if each in text), key=len, reverse=True)
        parts = filter(None, re.split(f"({'|'.join(map(re.escape, spelt)) or '(?!)'})", text))
        return " ".join(f"<[{self._control[part]}]>" if part in spelt else _literal(part) for part in parts)

    def without(self, marker: str) -> str:
        """Any text that does not spell the marker, which a reader could not tell from the token."""
        name = f"TEXT{len(self.lines)}"
        self.lines.append(f"{name}: /{ANYTHING}/ & ~(/{ANYTHING}/ {_literal(marker)} /{ANYTHING}/)")
        return name

    def until(self, marker: str) -> str:
        """Any text, up to and with the marker."""
        if marker in self._control:
            return f"{self.without(marker)} {self.fixed(marker)}"
        return self._rule(f"/{ANYTHING}/ {_literal(marker)}", "[lazy]")

    def calls(self, tools: Parameters, form: CallForm, start: str, several: bool) -> str:
        each = (f"{self.fixed(name + form.after_name)} {self._arguments(form, tools[name])}" for name in tools)
        call = self._rule(" | ".join(each))
        more = f"({self.fixed(form.between)} {call}){{0,{MAX_CALLS - 1}}}" if several and form.between else ""
        return self._rule(f"{self.fixed(start)} {call} {more} {self.fixed(form.end)}")

    def _arguments(self, form: CallForm, schema: JsonSchema) -> str:
        properties = properties_of(schema)
        required = schema.get("required", [])
        tags = form.tags
        if not tags or not is_plain_object(schema) or not all(key.isidentifier() for key in properties):
            return self.json(schema)
        definitions = {key: schema[key] for key in DEFINITIONS if key in schema}
        parts = []
        for key, wanted in properties.items():
            part = f"{self.fixed(tags.before_key + key + tags.after_key)} {self._value(wanted, definitions, form)}"
            parts.append(part if key in required else f"({part})?")
        return " ".join(parts)

    def _value(self, schema: Any, definitions: JsonSchema, form: CallForm) -> str:
        assert form.tags
        closing = form.tags.after_value
        if not is_bare_text(schema):
            return f"{self.json(definitions | (schema if isinstance(schema, dict) else {}))} {self.fixed(closing)}"
        if "enum" in schema:
            choices = (f"{_literal(each)} {self.fixed(closing)}" for each in schema["enum"] if isinstance(each, str))
            return f"({' | '.join(choices)})"
        return f"{self.until(closing.strip())} {self.fixed(closing[len(closing.rstrip()) :])}"

    def _rule(self, body: str, attributes: str = "") -> str:
        name = f"rule{len(self.lines)}"
        self.lines.append(f"{name}{attributes}: {body}")
        return name


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _json(schema: JsonSchema) -> str:
    return "%json " + json.dumps(narrowed(schema) | {"x-guidance": OPTIONS}, ensure_ascii=False)
