"""The routes at which gateways and other workers call a worker. They are not a public interface.

A caller shows the token that the worker keeps in the store. Whoever can read that could change the sessions anyway.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from fastapi import APIRouter, Request, Response

from headstart.cluster.checked_route import CheckedRoute
from headstart.cluster.responses import AnswerFraming, Framing, respond
from headstart.schemas.access import TenantName
from headstart.schemas.base import Name, Schema
from headstart.schemas.chat import ChatCall
from headstart.schemas.chat_results import ChatResult, Delta
from headstart.schemas.mutations import Mutation, Owner
from headstart.schemas.queries import Query
from headstart.schemas.questions import Consultation, Queue
from headstart.schemas.sessions import Outcome

MUTATE_PATH = "/internal/mutate"
QUERY_PATH = "/internal/query"
CHAT_PATH = "/internal/chat"
CONSULT_PATH = "/internal/consult"
# The worker counts a call against its tenant's shares before it reads the body.
TENANT_HEADER = "Headstart-Tenant"


class _Body(Schema):
    tenant: TenantName


class MutateBody(_Body):
    session: Name
    mutation: Mutation
    key: str | None = None


class QueryBody(_Body):
    session: Name
    query: Query


class ChatBody(_Body):
    call: ChatCall


class ConsultBody(_Body):
    call: Consultation


def worker_routes(worker_of: Callable[[str], Awaitable[Owner]]) -> APIRouter:
    routes = APIRouter(include_in_schema=False, route_class=CheckedRoute)

    @routes.post(MUTATE_PATH)
    async def mutate(call: MutateBody) -> Outcome:
        return await (await worker_of(call.tenant)).mutate(call.session, call.mutation, call.key)

    @routes.post(QUERY_PATH)
    async def query(call: QueryBody, request: Request) -> Response:
        worker = await worker_of(call.tenant)
        return await respond(
            request, partial(worker.query, call.session, call.query), AnswerFraming(), call.query.stream
        )

    @routes.post(CHAT_PATH)
    async def chat(sent: ChatBody, request: Request) -> Response:
        chatting = partial((await worker_of(sent.tenant)).chat, sent.call)
        return await respond(request, chatting, Framing[Delta, ChatResult](), sent.call.request.stream)

    @routes.post(CONSULT_PATH)
    async def consult(sent: ConsultBody) -> Queue:
        return await (await worker_of(sent.tenant)).consult(sent.call)

    return routes
