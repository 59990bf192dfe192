"""The channel between gateways and workers: a worker's routes, and the calls to them. Not a public interface.

A caller shows the token that the worker keeps in the store. Whoever can read that could change the sessions anyway.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import httpx2
from fastapi import APIRouter, Request, Response

from headstart.query_gateway.reading_replies import checked, raise_if_error, take_event
from headstart.query_gateway.replies import AnswerFraming, Framing, respond
from headstart.schemas.access import TenantName
from headstart.schemas.answers import Answer
from headstart.schemas.base import Name, Schema
from headstart.schemas.chat import ChatCall, ChatResult, Delta
from headstart.schemas.errors import NotOwner, Unauthorized
from headstart.schemas.mutations import Mutation, OnDelta, OnText, Owner
from headstart.schemas.queries import Query
from headstart.schemas.sessions import Outcome

MUTATE_PATH, QUERY_PATH, CHAT_PATH = "/internal/mutate", "/internal/query", "/internal/chat"


class _Call(Schema):
    tenant: TenantName


class _MutateCall(_Call):
    session: Name
    mutation: Mutation
    key: str | None = None


class _QueryCall(_Call):
    session: Name
    query: Query


class _ChatCall(_Call):
    call: ChatCall


def worker_routes(worker_of: Callable[[str], Awaitable[Owner]]) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.post(MUTATE_PATH)
    async def mutate(call: _MutateCall) -> Outcome:
        return await (await worker_of(call.tenant)).mutate(call.session, call.mutation, call.key)

    @routes.post(QUERY_PATH)
    async def query(call: _QueryCall, request: Request) -> Response:
        worker = await worker_of(call.tenant)
        return await respond(
            request, partial(worker.query, call.session, call.query), AnswerFraming(), call.query.stream
        )

    @routes.post(CHAT_PATH)
    async def chat(sent: _ChatCall, request: Request) -> Response:
        chatting = partial((await worker_of(sent.tenant)).chat, sent.call)
        return await respond(request, chatting, Framing[Delta, ChatResult](), sent.call.request.stream)

    return routes


class RemoteWorker:
    def __init__(self, http: httpx2.AsyncClient, address: str, token: str, tenant: str) -> None:
        self._http, self._address, self._tenant = http, address, tenant
        self._headers = {"Authorization": f"Bearer {token}"}

    async def mutate(self, session_id: str, mutation: Mutation, key: str | None = None) -> Outcome:
        call = _MutateCall(tenant=self._tenant, session=session_id, mutation=mutation, key=key)
        async with self._call(MUTATE_PATH, call) as response:
            return Outcome.model_validate_json(await response.aread())

    async def query(self, session_id: str, query: Query, on_text: OnText | None = None) -> Answer:
        query = query.model_copy(update={"stream": on_text is not None})
        call = _QueryCall(tenant=self._tenant, session=session_id, query=query)
        async with self._call(QUERY_PATH, call) as response:
            if on_text is None:
                return Answer.model_validate_json(await response.aread())
            async for event in httpx2.EventSource(response):
                if answer := take_event(event, on_text):
                    return answer
        raise NotOwner(f"the worker at {self._address} stopped in the middle of an answer")

    async def chat(self, call: ChatCall, on_delta: OnDelta | None = None) -> ChatResult:
        async with self._call(CHAT_PATH, _ChatCall(tenant=self._tenant, call=call)) as response:
            if on_delta is None:
                return ChatResult.model_validate_json(await response.aread())
            async for event in httpx2.EventSource(response):
                raise_if_error(event)
                if event.event == "result":
                    return ChatResult.model_validate_json(event.data)
                on_delta(Delta.model_validate_json(event.data))
        raise NotOwner(f"the worker at {self._address} stopped in the middle of a reply")

    @asynccontextmanager
    async def _call(self, path: str, call: Schema) -> AsyncIterator[httpx2.Response]:
        body = call.model_dump_json(exclude_none=True)
        try:
            async with self._http.stream("POST", self._address + path, content=body, headers=self._headers) as response:
                if not response.is_success:
                    await response.aread()
                    checked(response)
                yield response
        except (httpx2.TransportError, Unauthorized) as error:
            raise NotOwner(f"the worker at {self._address} cannot be reached: {error!r}") from error
