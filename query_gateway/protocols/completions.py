"""A reply in OpenAI's chat protocol."""

import time
import uuid
from functools import partial
from typing import Any

import orjson
from fastapi import Response
from fastapi.sse import format_sse_event

from headstart.cluster.responses import json_response
from headstart.query_gateway.http.errors import openai_error
from headstart.query_gateway.protocols.framing import ChatFraming, own_fields
from headstart.schemas.chat import ChatRequest
from headstart.schemas.chat_results import ChatResult, Delta, TokenLogprob
from headstart.schemas.errors import HeadstartError


class CompletionFraming(ChatFraming):
    def __init__(self, request: ChatRequest) -> None:
        self._request = request
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}
        self._begun = False

    def whole(self, result: ChatResult) -> Response:
        calls = [call.model_dump() for call in result.tool_calls]
        message = {"role": "assistant", "content": result.text or (None if calls else ""), "refusal": None}
        message |= _reasoning(result.reasoning)
        choice = self._choice(
            result.logprobs, result.finish_reason, message=message | ({"tool_calls": calls} if calls else {})
        )
        body = {"object": "chat.completion", "model": result.model, "choices": [choice]}
        return json_response(self._head | body | {"usage": result.usage.model_dump()} | own_fields(result))

    def written(self, piece: Delta) -> bytes:
        delta = {"content": piece.text} | _reasoning(piece.reasoning) | ({} if self._begun else {"role": "assistant"})
        self._begun = True
        return self._chunk(piece.model, [self._choice(piece.logprobs, delta=delta)])

    def ended(self, result: ChatResult) -> bytes:
        chunk = partial(self._chunk, result.model)
        chunks = []
        for index, call in enumerate(result.tool_calls):
            chunks.append(chunk([self._choice([], delta={"tool_calls": [{"index": index, **call.model_dump()}]})]))
        chunks.append(chunk([self._choice([], result.finish_reason, delta={})], **own_fields(result)))
        if self._request.stream_options.include_usage:
            chunks.append(chunk([], usage=result.usage.model_dump()))
        return b"".join([*chunks, format_sse_event(data_str="[DONE]")])

    def error(self, error: HeadstartError) -> bytes:
        return _data(openai_error(error))

    def _choice(self, logprobs: list[TokenLogprob], finish_reason: str | None = None, **said: Any) -> dict[str, Any]:
        shown = self._request.logprobs and (logprobs or "message" in said)
        content = {"content": [each.model_dump() for each in logprobs], "refusal": None} if shown else None
        return {"index": 0, **said, "logprobs": content, "finish_reason": finish_reason}

    def _chunk(self, model: str, choices: list[dict[str, Any]], **more: Any) -> bytes:
        body = {"object": "chat.completion.chunk", "model": model, "choices": choices}
        return _data(self._head | body | more)


def _data(body: dict[str, Any]) -> bytes:
    return format_sse_event(data_str=orjson.dumps(body).decode())


def _reasoning(text: str) -> dict[str, Any]:
    return {"reasoning_content": text} if text else {}
