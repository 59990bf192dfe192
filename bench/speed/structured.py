"""Structured output: whether it is valid, what it costs, and what a later turn computes in each protocol."""

import json
import statistics
import time
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import jsonschema_rs

from headstart.bench.rig import CHAT, Rig, Tables
from headstart.bench.speed.varied_schemas import varied_schemas

Json = dict[str, Any]
MAX_TOKENS, TIMED_TOKENS = 256, 64
STORY = "Describe a day at the stock exchange, in several paragraphs."
# Nothing of the long text is forced, so every token pays for a mask.
ESSAY = {"type": "object", "properties": {"text": {"type": "string", "minLength": 2000}}, "required": ["text"]}
SIDE = {"enum": ["buy", "sell", "hold"]}
ORDER = {
    "symbol": {"enum": ["SPY", "QQQ"]},
    "side": SIDE,
    "quantity": {"type": "integer", "minimum": 1, "maximum": 999},
}
ORDERS = {"type": "array", "items": {"type": "object", "properties": ORDER, "required": list(ORDER)}, "minItems": 8}
BRIEFING = "You advise a trading desk. Be brief, and give no figure that you were not given. " * 20


def measure(rig: Rig, schemas: int, rounds: int, advance: Callable[[], object]) -> Tables:
    return {
        "Decoding": _costs(rig, rounds),
        "A second turn": _later_turns(rig),
        "Varied schemas": [_validity(rig, schemas, advance)],
    }


def _chat(rig: Rig, text: str, schema: Json | None, **more: Any) -> Json:
    """Unlike `Rig.chat`, it leaves the temperature at the server's default."""
    wanted = schema and {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    return rig.post(CHAT, {"messages": [_user(text)], "response_format": wanted, **more})


def _per_token(rig: Rig, schema: Json | None) -> tuple[float, float]:
    """Gives the milliseconds and the passes that a token takes, beyond the first."""
    costs, passes_so_far = [], partial(rig.metric, "headstart_pass_seconds_count", priority="query")
    for length in (1, 1, TIMED_TOKENS):
        passes, started = passes_so_far(), time.perf_counter()
        reply = _chat(rig, STORY, schema, max_tokens=length, temperature=0, headstart={"prompt_lookup": False})
        milliseconds = 1000 * (time.perf_counter() - started)
        costs.append((milliseconds, passes_so_far() - passes, reply["usage"]["completion_tokens"]))
        rig.settle()
    milliseconds, passes, tokens = (whole - first for first, whole in zip(*costs[1:], strict=True))
    return milliseconds / max(1, tokens), passes / max(1, tokens)


def _validity(rig: Rig, count: int, advance: Callable[[], object]) -> Json:
    found = Counter({"schemas": count, "valid": 0, "invalid": 0, "cut at max_tokens": 0})
    for seed, schema in enumerate(varied_schemas(count)):
        (choice,) = _chat(rig, "Describe a trade, as JSON.", schema, max_tokens=MAX_TOKENS, seed=seed)["choices"]
        if choice["finish_reason"] == "length":
            found["cut at max_tokens"] += 1
        else:
            found["valid" if is_valid(choice["message"]["content"], schema) else "invalid"] += 1
        advance()
    return dict(found)


def is_valid(text: str, schema: Json) -> bool:
    """JSON's numbers have no bounds, so they are not read as floats."""
    try:
        return jsonschema_rs.validator_for(schema, validate_formats=True).is_valid(
            json.loads(text, parse_float=Decimal)
        )
    except ValueError:
        return False


def _costs(rig: Rig, rounds: int) -> list[Json]:
    kinds = {"free": None, "one long string": ESSAY, "a list of orders": ORDERS}
    timed = [{name: _per_token(rig, schema) for name, schema in kinds.items()} for _ in range(rounds)]
    return [
        {
            "reply": name,
            "ms a token": statistics.median(each[name][0] for each in timed),
            "over free": statistics.median(each[name][0] / each["free"][0] for each in timed),
            "passes a token": timed[0][name][1],
        }
        for name in kinds
    ]


def _later_turns(rig: Rig) -> list[Json]:
    def row(protocol: str, before: int, prompt: int, cached: int) -> Json:
        return {"protocol": protocol, "prompt": prompt, "new tokens": prompt - before, "computed": prompt - cached}

    first, second = (_user(f"Chat. {BRIEFING}"), _user("And why is that?"))
    one = rig.post(CHAT, {"messages": [first], "max_tokens": 16, "temperature": 0})
    two = rig.post(CHAT, {"messages": [first, one["choices"][0]["message"], second], "max_tokens": 1})["usage"]
    rows = [
        row("chat", one["usage"]["total_tokens"], two["prompt_tokens"], two["prompt_tokens_details"]["cached_tokens"])
    ]

    one = rig.post("/v1/responses", {"input": f"Responses. {BRIEFING}", "max_output_tokens": 16, "temperature": 0})
    two = rig.post("/v1/responses", {"input": [second], "previous_response_id": one["id"], "max_output_tokens": 1})
    cached = two["usage"]["input_tokens_details"]["cached_tokens"]
    rows.append(row("responses", one["usage"]["total_tokens"], two["usage"]["input_tokens"], cached))

    first = _user(f"Messages. {BRIEFING}")
    one = rig.post("/v1/messages", {"messages": [first], "max_tokens": 16, "temperature": 0})
    turns = [first, {"role": "assistant", "content": one["content"]}, second]
    two = rig.post("/v1/messages", {"messages": turns, "max_tokens": 1})["usage"]
    cached = two["cache_read_input_tokens"]
    return [*rows, row("messages", sum(one["usage"].values()), two["input_tokens"] + cached, cached)]


def _user(text: str) -> Json:
    return {"role": "user", "content": text}
