"""Plays an agent's trace against one engine, and times each turn's first token."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import httpx2
import orjson

from headstart.bench.agents.traces import TOOLS, Trace
from headstart.bench.rig import CHAT
from headstart.local.stopwatch import milliseconds_since
from headstart.schemas.errors import Unavailable

MAX_TOKENS = 32
Request = dict[str, Any]


@dataclass(frozen=True)
class Streamed:
    first_ms: float
    total_ms: float
    chunks: list[dict[str, Any]]

    @property
    def usage(self) -> dict[str, Any]:
        usage: dict[str, Any] = self.chunks[-1]["usage"]
        return usage

    @property
    def message(self) -> dict[str, Any]:
        deltas = [choice["delta"] for chunk in self.chunks for choice in chunk["choices"]]
        calls = [call | {"id": "0"} for delta in deltas for call in delta.get("tool_calls", ())]
        return {
            "role": "assistant",
            "content": "".join(each.get("content", "") for each in deltas),
            "tool_calls": calls,
        }

    @property
    def computed(self) -> int:
        return int(
            self.usage["prompt_tokens"] - (self.usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
        )


def stream(http: httpx2.Client, path: str, request: Request) -> Streamed:
    body = orjson.dumps(request | {"temperature": 0, "stream": True, "stream_options": {"include_usage": True}})
    started, first, chunks = time.perf_counter(), None, []
    with http.stream("POST", path, content=body, headers={"Content-Type": "application/json"}) as response:
        if not response.is_success:
            raise Unavailable(f"{response.url} replied {response.status_code}: {response.read().decode()[:300]}")
        for event in httpx2.EventSource(response):
            first = first or milliseconds_since(started)
            chunks += [orjson.loads(event.data)] if event.data != "[DONE]" else []
    return Streamed(first or 0, milliseconds_since(started), chunks)


class Player:
    """It answers the model's own replies, as a real agent would."""

    def __init__(self, http: httpx2.Client, reuse: str, *, warms_up: bool = False) -> None:
        self._http, self._reuse, self._warms_up = http, reuse, warms_up

    def begin(self, trace: Trace) -> None:
        self._trace, self._messages = trace, list(trace.opening)
        self.requests: list[Request] = []

    def play(self, number: int) -> Streamed:
        turn = self._trace.turns[number]
        choice = {"type": "function", "function": {"name": turn.tool}}
        request = {"messages": list(self._messages), "tools": TOOLS, "tool_choice": choice, "max_tokens": MAX_TOKENS}
        self.requests.append(request := request | {"headstart": {"reuse": self._reuse}})
        with ThreadPoolExecutor(1) as thread:
            if self._warms_up and number:
                thread.submit(self._http.post, CHAT, json=request | {"max_tokens": 0})
            _wait_for_tool(self._trace, number)
            reply = stream(self._http, CHAT, request)
        # A call that was malformed came back as text, and its result can then only be the user's.
        role = "tool" if reply.message["tool_calls"] else "user"
        self._messages += [reply.message, {"role": role, "tool_call_id": "0", "content": turn.result}]
        return reply


class PeerPlayer:
    """Gets the token ids of a player's requests, so it spends no time on the template or the tokenizer."""

    def __init__(self, http: httpx2.Client, model: str, leader: Player, ids: Callable[[Request], list[int]]) -> None:
        self._http, self._model, self._leader, self._ids = http, model, leader, ids

    def begin(self, trace: Trace) -> None:
        self._trace = trace

    def play(self, number: int) -> Streamed:
        request = {"model": self._model, "prompt": self._ids(self._leader.requests[number]), "max_tokens": MAX_TOKENS}
        _wait_for_tool(self._trace, number)
        return stream(self._http, "/v1/completions", request)


def _wait_for_tool(trace: Trace, number: int) -> None:
    time.sleep(trace.turns[number - 1].delay_seconds if number else 0)
