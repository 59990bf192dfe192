"""The routes of the three chat protocols. Each request becomes the same `ChatCall`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Header, Request, Response

from headstart.chat.kept_responses import KeptResponse, KeptResponses, new_id
from headstart.cluster.checked_route import CheckedRoute
from headstart.cluster.responses import json_response, respond
from headstart.infra.store.base import Store
from headstart.query_gateway.protocols.completions import CompletionFraming
from headstart.query_gateway.protocols.messages import MessageFraming
from headstart.query_gateway.protocols.responses import ResponseFraming
from headstart.schemas import messages, responses
from headstart.schemas.base import check_name
from headstart.schemas.chat import (
    COMPLETIONS,
    COUNT_TOKENS,
    MESSAGES,
    MODELS,
    RESPONSES,
    STREAM_MODEL_PREFIX,
    ChatCall,
    ChatRequest,
)
from headstart.schemas.chat_results import ChatResult
from headstart.schemas.errors import InvalidInput, NotFound, TooLong
from headstart.schemas.mutations import OnDelta, Owner

ANY_JSON: dict[int | str, dict[str, Any]] = {200: {"model": dict[str, Any]}}
ConversationId = Annotated[
    str | None, Header(alias="X-Session-Id", description="A conversation, or a stream session to ask about.")
]


def chat_routes(store: Store, owner: Owner) -> APIRouter:
    routes = APIRouter(tags=["chat"], route_class=CheckedRoute)
    kept = KeptResponses(store)

    async def models() -> list[dict[str, Any]]:
        names = sorted({worker.model for worker in await store.workers()})
        names += [STREAM_MODEL_PREFIX + session for session in await store.sessions()]
        return [{"id": name, "object": "model", "created": 0, "owned_by": "headstart"} for name in names]

    @routes.get(MODELS, response_model=dict[str, Any])
    async def list_models() -> Response:
        """The model, and then each stream session."""
        return json_response({"object": "list", "data": await models()})

    @routes.get(MODELS + "/{name:path}")
    async def get_model(name: str) -> dict[str, Any]:
        wanted = unquote_to_bytes(name.encode("latin-1"))
        for model in await models():
            if model["id"].encode() == wanted:
                return model
        raise NotFound("there is no such model: /v1/models lists them")

    async def call_of(body: ChatRequest, conversation_id: str | None) -> ChatCall:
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
        return ChatCall(request=body, session=session, conversation_id=conversation_id)

    @routes.post(COMPLETIONS, responses=ANY_JSON)
    async def chat(body: ChatRequest, request: Request, conversation_id: ConversationId = None) -> Response:
        call = await call_of(body, conversation_id)
        return await respond(request, partial(owner.chat, call), CompletionFraming(body), body.stream)

    @routes.post(RESPONSES, responses=ANY_JSON)
    async def create_response(
        body: responses.ResponseRequest, request: Request, conversation_id: ConversationId = None
    ) -> Response:
        """OpenAI's Responses protocol."""
        before = [] if body.previous_response_id is None else (await kept.get(body.previous_response_id)).messages
        history = body.after(before)
        framing = ResponseFraming(response_id := new_id(), body)

        async def reply(on_delta: OnDelta | None) -> ChatResult:
            result = await owner.chat(await call_of(body.as_chat(history), conversation_id), on_delta)
            if body.store:
                await kept.keep(
                    response_id, KeptResponse(messages=[*history, result.message], body=framing.body(result))
                )
            return result

        with _naming(responses.NAMES):
            return await respond(request, reply, framing, body.stream)

    @routes.get(RESPONSES + "/{id}")
    async def get_response(id: str) -> dict[str, Any]:
        return (await kept.get(id)).body

    @routes.delete(RESPONSES + "/{id}")
    async def delete_response(id: str) -> dict[str, Any]:
        await kept.delete(id)
        return {"id": id, "object": "response", "deleted": True}

    @routes.post(MESSAGES, responses=ANY_JSON)
    async def create_message(
        body: messages.MessagesRequest, request: Request, conversation_id: ConversationId = None
    ) -> Response:
        """Anthropic's Messages protocol."""
        with _naming(messages.NAMES):
            call = await call_of(body.as_chat(), conversation_id)
            return await respond(request, partial(owner.chat, call), MessageFraming(), body.stream)

    @routes.post(COUNT_TOKENS)
    async def count_tokens(body: messages.CountRequest, conversation_id: ConversationId = None) -> dict[str, int]:
        with _naming(messages.NAMES):
            result = await owner.chat(await call_of(body.as_chat(), conversation_id))
        return {"input_tokens": result.usage.prompt_tokens}

    return routes


@contextmanager
def _naming(names: Mapping[str, str]) -> Iterator[None]:
    """Has a refusal name the parameter as the client's protocol does."""
    try:
        yield
    except (InvalidInput, TooLong) as error:
        parameter, colon, reason = str(error).partition(": ")
        raise type(error)(names.get(parameter, parameter) + colon + reason) from None
