"""Assembles the HTTP application of a gateway, a worker, or both."""

from collections.abc import Coroutine
from dataclasses import dataclass
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import prometheus_client
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from headstart.infra.repeating import repeat
from headstart.infra.store.base import Store
from headstart.infra.subscriptions import Subscriptions
from headstart.query_gateway.event_hub import EventHub
from headstart.query_gateway.event_routes import event_routes
from headstart.query_gateway.front import Front
from headstart.query_gateway.remote import worker_routes
from headstart.query_gateway.replies import error_response, json_response
from headstart.query_gateway.routing import LocalWorker, Router
from headstart.query_gateway.session_routes import session_routes
from headstart.query_gateway.subscription_routes import subscription_routes
from headstart.query_gateway.usage_log import FLUSH_SECONDS, UsageLog
from headstart.schemas.errors import ErrorDetail, ErrorReply, HeadstartError, InvalidInput


@dataclass(frozen=True)
class Gateway:
    """What only a process with the public routes has."""

    events: EventHub
    usage: UsageLog

    def chores(self) -> list[Coroutine[Any, Any, None]]:
        return [self.events.run(), repeat("reporting hits", self.usage.flush, FLUSH_SECONDS)]


def create_app(store: Store, router: Router, local: LocalWorker | None, gateway: Gateway | None) -> ASGIApp:
    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(
        title="headstart",
        version=version("headstart"),
        docs_url=None,
        redoc_url=None,
        responses={"4XX": {"model": ErrorReply}, "5XX": {"model": ErrorReply}},
    )
    for kind in (HeadstartError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _report)

    @app.get("/healthz", tags=["operations"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz", tags=["operations"])
    async def readiness() -> dict[str, str]:
        """503 until queries can be answered."""
        await router.check_ready()
        return {"status": "ready"}

    @app.get("/metrics", tags=["operations"], response_class=Response)
    async def prometheus_metrics() -> Response:
        return Response(prometheus_client.generate_latest(), media_type=prometheus_client.CONTENT_TYPE_LATEST)

    if local:
        app.include_router(worker_routes(local))
    if gateway:
        app.include_router(session_routes(store, router, gateway.usage))
        app.include_router(event_routes(store, gateway.events, gateway.usage))
        app.include_router(subscription_routes(Subscriptions(store)))
    return Front(app, store, gateway.usage if gateway else None)


async def _report(request: Request, error: Exception) -> Response:
    match error:
        case HeadstartError():
            return error_response(error)
        case RequestValidationError():
            return error_response(_invalid_input(error))
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            response = json_response(ErrorReply(error=ErrorDetail(code=code, message=error.detail)), error.status_code)
            response.headers.update(error.headers or {})
            return response
    return error_response(HeadstartError("an internal error occurred; the server's log has the details"))


def _invalid_input(error: RequestValidationError) -> InvalidInput:
    problems = error.errors()
    if problems[0]["type"] == "json_invalid":
        return InvalidInput(f"body: not valid JSON, at character {problems[0]['loc'][-1]}")
    # A location starts with `body`, `path` or `header`, which only matters when no field follows.
    return InvalidInput.naming({**problem, "loc": problem["loc"][1:] or problem["loc"]} for problem in problems)
