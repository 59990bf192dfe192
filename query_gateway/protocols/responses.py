"""A reply in OpenAI's Responses protocol."""

import itertools
import time
from typing import Any

from fastapi import Response

from headstart.cluster.responses import json_response
from headstart.query_gateway.http.errors import openai_error
from headstart.query_gateway.protocols.framing import ChatFraming, own_fields, typed_event
from headstart.schemas.chat import ToolCall
from headstart.schemas.chat_results import ChatResult, Delta, TokenLogprob
from headstart.schemas.errors import HeadstartError
from headstart.schemas.responses import ResponseRequest

Item = dict[str, Any]

ECHOED = {
    *("instructions", "max_output_tokens", "parallel_tool_calls", "previous_response_id", "reasoning", "store"),
    *("temperature", "text", "tool_choice", "tools", "top_logprobs", "top_p"),
}
PARTS = {"reasoning": "reasoning_text", "message": "output_text"}
ID_PREFIXES = {"reasoning": "rs", "message": "msg"}


class ResponseFraming(ChatFraming):
    def __init__(self, response_id: str, request: ResponseRequest) -> None:
        self._key = response_id.removeprefix("resp_")
        head = {"id": response_id, "object": "response", "created_at": int(time.time()), "metadata": {}}
        self._head = head | request.model_dump(include=ECHOED, exclude_none=True)
        self._numbers = itertools.count()
        self._model: str | None = None
        self._index = -1
        self._open: str | None = None
        self._text = ""
        self._tokens: list[TokenLogprob] = []

    def body(self, result: ChatResult) -> dict[str, Any]:
        output = [self._item("reasoning", result.reasoning)] if result.reasoning else []
        if result.text or not result.tool_calls:
            output.append(self._item("message", result.text, result.logprobs))
        usage = result.usage
        cut = result.finish_reason == "length"
        return self._response(result.model, "incomplete" if cut else "completed") | {
            "output": output + [_call_item(call) for call in result.tool_calls],
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": usage.prompt_tokens_details.model_dump() | {"cache_write_tokens": 0},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.completion_tokens_details.reasoning_tokens},
                "total_tokens": usage.total_tokens,
            },
            **own_fields(result),
        }

    def whole(self, result: ChatResult) -> Response:
        return json_response(self.body(result))

    def written(self, piece: Delta) -> bytes:
        events = []
        if self._model is None:
            self._model = piece.model
            begun = self._response(piece.model, "in_progress")
            events += [self._event("created", response=begun), self._event("in_progress", response=begun)]
        for kind, text in (("reasoning", piece.reasoning), ("message", piece.text)):
            if text:
                events += self._start(kind)
                self._text += text
                logprobs = {"logprobs": _dumped(piece.logprobs)} if kind == "message" else {}
                events.append(self._part_event(f"{PARTS[kind]}.delta", delta=text, **logprobs))
        self._tokens += piece.logprobs
        return b"".join(events)

    def ended(self, result: ChatResult) -> bytes:
        events = [] if result.tool_calls else self._start("message")
        events += self._close()
        for index, item in enumerate(map(_call_item, result.tool_calls), self._index + 1):
            place = {"item_id": item["id"], "output_index": index}
            arguments = item["arguments"]
            events += [
                self._event(
                    "output_item.added", output_index=index, item=item | {"arguments": "", "status": "in_progress"}
                ),
                self._event("function_call_arguments.delta", **place, delta=arguments),
                self._event("function_call_arguments.done", **place, arguments=arguments, name=item["name"]),
                self._event("output_item.done", output_index=index, item=item),
            ]
        body = self.body(result)
        return b"".join([*events, self._event(body["status"], response=body)])

    def error(self, error: HeadstartError) -> bytes:
        """Writes an error event, with the `error` field that makes OpenAI's client raise."""
        detail = openai_error(error)["error"]
        told = {name: detail[name] for name in ("code", "message", "param")}
        return typed_event("error", sequence_number=next(self._numbers), **told, error=detail)

    def _start(self, kind: str) -> list[bytes]:
        if self._open == kind:
            return []
        events = self._close()
        self._index += 1
        self._open = kind
        self._text = ""
        item = self._item(kind, "")
        empty = item | {"content": [], "status": "in_progress"}
        events.append(self._event("output_item.added", output_index=self._index, item=empty))
        return [*events, self._part_event("content_part.added", part=item["content"][0])]

    def _close(self) -> list[bytes]:
        if not (kind := self._open):
            return []
        item = self._item(kind, self._text, self._tokens)
        logprobs = {"logprobs": _dumped(self._tokens)} if kind == "message" else {}
        events = [
            self._part_event(f"{PARTS[kind]}.done", text=self._text, **logprobs),
            self._part_event("content_part.done", part=item["content"][0]),
            self._event("output_item.done", output_index=self._index, item=item),
        ]
        self._open = None
        return events

    def _item(self, kind: str, text: str, logprobs: list[TokenLogprob] | None = None) -> Item:
        item: Item = {"type": kind, "id": f"{ID_PREFIXES[kind]}_{self._key}", "status": "completed"}
        part: Item = {"type": PARTS[kind], "text": text}
        if kind == "reasoning":
            return item | {"summary": [], "content": [part]}
        return item | {
            "role": "assistant",
            "content": [part | {"annotations": [], "logprobs": _dumped(logprobs or [])}],
        }

    def _response(self, model: str, status: str) -> dict[str, Any]:
        return self._head | {"model": model, "status": status, "output": [], "error": None, "incomplete_details": None}

    def _part_event(self, name: str, **fields: Any) -> bytes:
        item_id = f"{ID_PREFIXES[self._open or '']}_{self._key}"
        return self._event(name, item_id=item_id, output_index=self._index, content_index=0, **fields)

    def _event(self, kind: str, /, **fields: Any) -> bytes:
        return typed_event(f"response.{kind}", sequence_number=next(self._numbers), **fields)


def _call_item(call: ToolCall) -> Item:
    ids = {"id": f"fc_{call.id.removeprefix('call_')}", "call_id": call.id}
    return {"type": "function_call", **ids, **call.function.model_dump(), "status": "completed"}


def _dumped(logprobs: list[TokenLogprob]) -> list[dict[str, Any]]:
    """Gives log-probabilities in this protocol, which has no null for the bytes of a part of a character."""
    dumped = [each.model_dump() for each in logprobs]
    for each in (each for token in dumped for each in (token, *token["top_logprobs"])):
        each["bytes"] = each["bytes"] or []
    return dumped
