"""A reply in Anthropic's Messages protocol."""

import uuid
from typing import Any

import orjson
from fastapi import Response

from headstart.cluster.responses import json_response
from headstart.query_gateway.http.errors import anthropic_error
from headstart.query_gateway.protocols.framing import ChatFraming, own_fields, typed_event
from headstart.schemas.chat import ToolCall
from headstart.schemas.chat_results import ChatResult, Delta
from headstart.schemas.errors import HeadstartError

STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
# Clients send back only thinking that has one. Nothing checks it.
SIGNATURE = "unsigned"


class MessageFraming(ChatFraming):
    def __init__(self) -> None:
        self._head = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
        self._index = -1
        self._open: str | None = None
        self._begun = False

    def whole(self, result: ChatResult) -> Response:
        content = [_block("thinking", result.reasoning)] if result.reasoning else []
        content += [_block("text", result.text)] if result.text else []
        # As they were written, since a number may be beyond a float or 64 bits.
        content += (_use(call, orjson.Fragment(call.function.arguments)) for call in result.tool_calls)
        body = self._head | {"model": result.model, "content": content, "usage": _final_usage(result)}
        return json_response(body | _stop(result) | own_fields(result))

    def written(self, piece: Delta) -> bytes:
        events = []
        if not self._begun:
            self._begun = True
            empty: dict[str, Any] = {"model": piece.model, "content": [], "stop_reason": None, "stop_sequence": None}
            usage = _usage(piece.prompt_tokens, piece.cached_tokens, 0)
            events.append(typed_event("message_start", message=self._head | empty | {"usage": usage}))
        for kind, text in (("thinking", piece.reasoning), ("text", piece.text)):
            if text:
                events += [] if self._open == kind else [self._start(_block(kind, ""))]
                events.append(self._delta({"type": f"{kind}_delta", kind: text}))
        return b"".join(events)

    def ended(self, result: ChatResult) -> bytes:
        events = []
        for call in result.tool_calls:
            events.append(self._start(_use(call, {})))
            events.append(self._delta({"type": "input_json_delta", "partial_json": call.function.arguments}))
        last = typed_event("message_delta", delta=_stop(result), usage=_final_usage(result), **own_fields(result))
        return b"".join([*events, self._close(), last, typed_event("message_stop")])

    def error(self, error: HeadstartError) -> bytes:
        return typed_event("error", error=anthropic_error(error)["error"])

    def _start(self, block: dict[str, Any]) -> bytes:
        closed = self._close()
        self._index += 1
        self._open = block["type"]
        return closed + typed_event("content_block_start", index=self._index, content_block=block)

    def _delta(self, delta: dict[str, Any]) -> bytes:
        return typed_event("content_block_delta", index=self._index, delta=delta)

    def _close(self) -> bytes:
        return typed_event("content_block_stop", index=self._index) if self._open else b""


def _block(kind: str, text: str) -> dict[str, Any]:
    return {"type": kind, kind: text} | ({"signature": SIGNATURE} if kind == "thinking" else {})


def _use(call: ToolCall, arguments: object) -> dict[str, Any]:
    return {"type": "tool_use", "id": call.id, "name": call.function.name, "input": arguments}


def _stop(result: ChatResult) -> dict[str, Any]:
    sequence = result.stopped_at if result.finish_reason == "stop" else None
    return {
        "stop_reason": "stop_sequence" if sequence else STOP_REASONS[result.finish_reason],
        "stop_sequence": sequence,
    }


def _final_usage(result: ChatResult) -> dict[str, int]:
    usage = result.usage
    return _usage(usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens)


def _usage(prompt: int, cached: int, output: int) -> dict[str, int]:
    """Counts tokens as this protocol does: the input leaves out what was cached."""
    cache = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": 0}
    return {"input_tokens": prompt - cached, **cache, "output_tokens": output}
