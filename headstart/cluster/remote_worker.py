"""A worker in another process, called over its internal routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2

from headstart.cluster.internal_api import (
    CHAT_PATH,
    CONSULT_PATH,
    MUTATE_PATH,
    QUERY_PATH,
    TENANT_HEADER,
    ChatBody,
    ConsultBody,
    MutateBody,
    QueryBody,
)
from headstart.cluster.response_reader import checked, raise_if_error, take_event
from headstart.schemas.answers import Answer
from headstart.schemas.base import Schema
from headstart.schemas.chat import ChatCall
from headstart.schemas.chat_results import ChatResult, Delta
from headstart.schemas.errors import NotOwner, Unauthorized
from headstart.schemas.mutations import Mutation, OnDelta, OnText
from headstart.schemas.queries import Query
from headstart.schemas.questions import Consultation, Queue
from headstart.schemas.sessions import Outcome
from headstart.sessions.state import mutations

MANY_RECORDS = 2000


class RemoteWorker:
    def __init__(self, http: httpx2.AsyncClient, address: str, token: str, tenant: str) -> None:
        self._http = http
        self._address = address
        self._tenant = tenant
        self._headers = {"Authorization": f"Bearer {token}", TENANT_HEADER: tenant}

    async def mutate(self, session_id: str, mutation: Mutation, key: str | None = None) -> Outcome:
        call = MutateBody(tenant=self._tenant, session=session_id, mutation=mutation, key=key)
        async with self._call(MUTATE_PATH, call) as response:
            return Outcome.model_validate_json(await response.aread())

    async def query(self, session_id: str, query: Query, on_text: OnText | None = None) -> Answer:
        query = query.model_copy(update={"stream": on_text is not None})
        call = QueryBody(tenant=self._tenant, session=session_id, query=query)
        async with self._call(QUERY_PATH, call) as response:
            if on_text is None:
                return Answer.model_validate_json(await response.aread())
            async for event in httpx2.EventSource(response):
                if answer := take_event(event, on_text):
                    return answer
        raise NotOwner(f"the worker at {self._address} stopped in the middle of an answer")

    async def chat(self, call: ChatCall, on_delta: OnDelta | None = None) -> ChatResult:
        async with self._call(CHAT_PATH, ChatBody(tenant=self._tenant, call=call)) as response:
            if on_delta is None:
                return ChatResult.model_validate_json(await response.aread())
            async for event in httpx2.EventSource(response):
                raise_if_error(event)
                if event.event == "result":
                    return ChatResult.model_validate_json(event.data)
                on_delta(Delta.model_validate_json(event.data))
        raise NotOwner(f"the worker at {self._address} stopped in the middle of a reply")

    async def consult(self, call: Consultation) -> Queue:
        async with self._call(CONSULT_PATH, ConsultBody(tenant=self._tenant, call=call)) as response:
            return Queue.model_validate_json(await response.aread())

    @asynccontextmanager
    async def _call(self, path: str, call: Schema) -> AsyncIterator[httpx2.Response]:
        body = await _encoded(call)
        try:
            async with self._http.stream("POST", self._address + path, content=body, headers=self._headers) as response:
                if not response.is_success:
                    await response.aread()
                    checked(response)
                yield response
        except (httpx2.TransportError, Unauthorized) as error:
            raise NotOwner(f"the worker at {self._address} cannot be reached: {error!r}") from error


async def _encoded(call: Schema) -> str:
    """Writes a call as JSON. A large one takes a thread, which lets the event loop run between its records."""
    if isinstance(call, MutateBody) and mutations.size(call.mutation) > MANY_RECORDS:
        return await asyncio.to_thread(call.model_dump_json, exclude_none=True)
    return call.model_dump_json(exclude_none=True)
