"""The routes of OpenAI's protocol."""

import time
import uuid
from functools import partial
from typing import Annotated, Any
from urllib.parse import unquote_to_bytes

import orjson
from fastapi import APIRouter, Header, Request, Response
from fastapi.sse import format_sse_event

from headstart.cluster.checked_route import CheckedRoute
from headstart.cluster.responses import Framing, json_response, respond
from headstart.infra.store.base import Store
from headstart.query_gateway.http.errors import openai_error
from headstart.schemas.base import check_name
from headstart.schemas.chat import STREAM_MODEL_PREFIX, ChatCall, ChatRequest, ChatResult, Delta, TokenLogprob
from headstart.schemas.errors import HeadstartError, InvalidInput, NotFound
from headstart.schemas.mutations import Owner

ConversationId = Annotated[
    str | None, Header(alias="X-Session-Id", description="A conversation, or a stream session to ask about.")
]


def chat_routes(store: Store, owner: Owner) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["chat"], route_class=CheckedRoute)

    async def models() -> list[dict[str, Any]]:
        names = sorted({worker.model for worker in await store.workers()})
        names += [STREAM_MODEL_PREFIX + session for session in await store.sessions()]
        return [{"id": name, "object": "model", "created": 0, "owned_by": "headstart"} for name in names]

    @routes.get("/models", response_model=dict[str, Any])
    async def list_models() -> Response:
        """The model, and then each stream session."""
        return json_response({"object": "list", "data": await models()})

    @routes.get("/models/{name:path}")
    async def get_model(name: str) -> dict[str, Any]:
        wanted = unquote_to_bytes(name.encode("latin-1"))
        for model in await models():
            if model["id"].encode() == wanted:
                return model
        raise NotFound("there is no such model: /v1/models lists them")

    @routes.post("/chat/completions", responses={200: {"model": dict[str, Any]}})
    async def chat(body: ChatRequest, request: Request, conversation_id: ConversationId = None) -> Response:
        try:
            conversation_id = (
                check_name(unquote_to_bytes(conversation_id.encode("latin-1")).decode()) if conversation_id else None
            )
            named = body.model.removeprefix(STREAM_MODEL_PREFIX)
            session = check_name(named) if named != body.model else None
        except ValueError as error:
            raise InvalidInput(f"a session's id, in X-Session-Id or in model, {error}") from None
        if conversation_id and not session and (await store.snapshot(conversation_id)).exists:
            session = conversation_id
        call = ChatCall(request=body, session=session, conversation_id=conversation_id)
        return await respond(request, partial(owner.chat, call), _ChatFraming(body), body.stream)

    return routes


class _ChatFraming(Framing[Delta, ChatResult]):
    def __init__(self, request: ChatRequest) -> None:
        self._request, self._head = request, {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}
        self._begun, self._characters, self._tokens = False, 0, 0

    def whole(self, result: ChatResult) -> Response:
        calls = [call.model_dump() for call in result.tool_calls]
        message = {"role": "assistant", "content": result.text or (None if calls else ""), "refusal": None}
        choice = self._choice(
            result.logprobs, result.finish_reason, message=message | ({"tool_calls": calls} if calls else {})
        )
        body = {"object": "chat.completion", "model": result.model, "choices": [choice]}
        return json_response(self._head | body | {"usage": result.usage.model_dump()} | _window(result))

    def piece(self, piece: Delta) -> bytes:
        delta = {"content": piece.text} | ({} if self._begun else {"role": "assistant"})
        self._begun = True
        self._characters += len(piece.text)
        self._tokens += len(piece.logprobs)
        return self._chunk(piece.model, [self._choice(piece.logprobs, delta=delta)])

    def end(self, result: ChatResult) -> bytes:
        chunk, chunks = partial(self._chunk, result.model), []
        rest = Delta(model=result.model, text=result.text[self._characters :], logprobs=result.logprobs[self._tokens :])
        if rest.text or rest.logprobs or not self._begun:
            chunks.append(self.piece(rest))
        for index, call in enumerate(result.tool_calls):
            chunks.append(chunk([self._choice([], delta={"tool_calls": [{"index": index, **call.model_dump()}]})]))
        chunks.append(chunk([self._choice([], result.finish_reason, delta={})], **_window(result)))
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


def _window(result: ChatResult) -> dict[str, Any]:
    return {"headstart": result.window.model_dump(mode="json")} if result.window else {}
