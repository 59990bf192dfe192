"""A chat's messages as the turns that templates take, and as they are rewritten for templates that take less.

JSON in a prompt is the standard library's, whose spacing is what templates write and models have learnt.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from headstart.schemas.base import digest
from headstart.schemas.chat import Message, Tool

Turn = dict[str, Any]

OWN_TAGS = "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"
# SmolLM2 writes <tool_response> in place of <tool_call> if this names both.
TOOLS_PROMPT = """You can call these tools:
<tools>{tools}</tools>

To call tools, reply only with:
<tool_call>[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]</tool_call>
Once you have their results, answer in plain words."""
# Stands before an opening greeting, for templates that insist on the user's speaking first.
FIRST_WORDS = "..."
SHORT_ID = 9


def described(tools: Sequence[Tool]) -> list[Turn]:
    return [tool.model_dump(exclude_none=True, exclude={"function": {"strict"}}) for tool in tools]


def turn_of(message: Message) -> Turn:
    """Gives a message as templates take it, with each call's arguments as an object."""
    turn = message.model_dump(exclude_none=True)
    turn |= {"role": message.role.replace("developer", "system"), "content": message.content or ""}
    for call in turn.get("tool_calls", ()):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(call["function"]["arguments"])
            json.dumps(parsed, ensure_ascii=False).encode()  # half of a surrogate pair stays escaped
            call["function"]["arguments"] = parsed
    return {key: value for key, value in turn.items() if value != []}


def with_short_ids(turns: Sequence[Turn]) -> list[Turn]:
    """Shortens the calls' ids. Mistral's templates take only nine letters or digits."""

    def short(turn: Turn) -> Turn:
        if calls := turn.get("tool_calls"):
            return turn | {"tool_calls": [call | {"id": digest(call["id"])[:SHORT_ID]} for call in calls]}
        return (
            turn | {"tool_call_id": digest(turn.get("tool_call_id", ""))[:SHORT_ID]} if turn["role"] == "tool" else turn
        )

    return list(map(short, turns))


def with_calls_as_text(turns: Sequence[Turn], start: str, end: str) -> list[Turn]:
    def written(turn: Turn) -> Turn:
        if not (calls := [call["function"] for call in turn.get("tool_calls", ())]):
            return turn
        return {"role": turn["role"], "content": turn["content"] + start + json.dumps(calls, ensure_ascii=False) + end}

    return list(map(written, turns))


def as_plain_turns(turns: Sequence[Turn], tools: Sequence[Turn]) -> list[Turn]:
    """For a template that knows no tools. They go into the system message, and their results into user turns."""
    plain: list[Turn] = []
    for before, turn in zip([None, *turns], with_calls_as_text(turns, *OWN_TAGS[:2]), strict=False):
        role, content = turn["role"], turn["content"]
        if role == "tool":
            role = "user"
            content = f"<tool_response>\n{content}\n</tool_response>"
        if role == "user" and before and before["role"] == "tool":
            content = f"{plain.pop()['content']}\n{content}"
        thought = {key: turn[key] for key in turn.keys() & {"reasoning_content"}}
        plain.append({"role": role, "content": content, **thought})
    if tools:
        listed = json.dumps(list(tools), ensure_ascii=False)
        own = [plain.pop(0)["content"]] if plain[0]["role"] == "system" else []
        plain.insert(0, {"role": "system", "content": "\n\n".join([*own, TOOLS_PROMPT.format(tools=listed)])})
    return plain


def without_system(turns: Sequence[Turn], lead: str) -> list[Turn]:
    """Moves the system text into the first user turn, after `lead`."""
    texts = [turn["content"] for turn in turns if turn["role"] == "system"]
    rest = [turn for turn in turns if turn["role"] != "system"]
    if rest and rest[0]["role"] == "user":
        texts.append(rest.pop(0)["content"])
    return [{"role": "user", "content": lead + "\n\n".join(texts) or FIRST_WORDS}, *rest]


def with_one_system(turns: Sequence[Turn]) -> list[Turn]:
    texts = [turn["content"] for turn in turns if turn["role"] == "system"]
    first = [{"role": "system", "content": "\n\n".join(texts)}] if texts else []
    return first + [turn for turn in turns if turn["role"] != "system"]


def alternating(turns: Sequence[Turn]) -> list[Turn]:
    """Gives one system message at most, and then the user and the assistant by turns, the user first."""
    merged: list[Turn] = []
    for turn in with_one_system(turns):
        before = merged[-1] if merged else {"role": "system"}
        if turn["role"] == before["role"] in ("user", "assistant") and "tool_calls" not in before:
            turn = turn | {"content": "\n\n".join(filter(None, [merged.pop()["content"], turn["content"]]))}
        elif turn["role"] == "assistant" and before["role"] == "system":
            merged.append({"role": "user", "content": FIRST_WORDS})
        merged.append(turn)
    return merged
