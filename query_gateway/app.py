"""Assembles the HTTP application of a gateway, a worker, or both."""

from collections.abc import Coroutine
from importlib.metadata import version
from pathlib import Path
from typing import Any

import prometheus_client
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from headstart.cluster.checked_route import CheckedRoute
from headstart.cluster.internal_api import worker_routes
from headstart.cluster.router import Router
from headstart.cluster.workers import Workers
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.tasks.background import repeat
from headstart.infra.tasks.pacing import Pacers
from headstart.query_gateway.event_hub import EventHub
from headstart.query_gateway.event_stream import EventStreams
from headstart.query_gateway.fast_path import FastPath
from headstart.query_gateway.http.access import AccessControl
from headstart.query_gateway.http.errors import handle_exception
from headstart.query_gateway.http.middleware import GRANT, Middleware, TenantApp
from headstart.query_gateway.listings import Listings
from headstart.query_gateway.routes.alerts import alert_routes
from headstart.query_gateway.routes.chat import chat_routes
from headstart.query_gateway.routes.dashboard import dashboard_routes, key_routes
from headstart.query_gateway.routes.events import event_routes, screen_routes
from headstart.query_gateway.routes.history import history_routes
from headstart.query_gateway.routes.labels import label_routes
from headstart.query_gateway.routes.lessons import lesson_routes
from headstart.query_gateway.routes.notes import note_routes
from headstart.query_gateway.routes.questions import question_routes
from headstart.query_gateway.routes.sessions import session_routes
from headstart.query_gateway.routes.subscriptions import rebuild_routes, subscription_routes
from headstart.query_gateway.routes.timeline import timeline_routes
from headstart.query_gateway.routes.watchlist import watchlist_routes
from headstart.query_gateway.screens import Screens
from headstart.query_gateway.usage_log import FLUSH_SECONDS, UsageLog
from headstart.query_gateway.watchlist import Watchlist
from headstart.schemas.access import DEFAULT_TENANT, Tenant
from headstart.schemas.config import Config
from headstart.schemas.errors import ErrorReply, Forbidden, HeadstartError

# For the OpenAPI document alone. The middleware has checked the key.
_KEYED = [Depends(HTTPBearer(auto_error=False, description="An API key, if the server has any."))]


class Application:
    """Each tenant gets routes of its own over a store of its own, so no route has to keep tenants apart."""

    def __init__(
        self, workers: Workers, access: AccessControl, config: Config, data_dir: Path, *, gateway: bool
    ) -> None:
        self._workers = workers
        self._config = config
        self._data_dir = data_dir
        self._background: list[tuple[EventHub, UsageLog]] = []
        self._pacers = Pacers()
        bare = TenantApp(self._with_operations())
        sites = {name: self._public(name) if gateway else bare for name in config.tenant_names}
        internal = _app()
        if workers.local:
            internal.include_router(worker_routes(workers.local.of_tenant))
        token = workers.local.token if workers.local else ""
        self.middleware = Middleware(access, sites, TenantApp(internal), token, self._pacers)

    def tasks(self) -> list[Coroutine[Any, Any, None]]:
        reports = [repeat("reporting hits", usage.flush, FLUSH_SECONDS) for _, usage in self._background]
        return [*reports, *(events.run() for events, _ in self._background)]

    def end_event_streams(self) -> None:
        for events, _ in self._background:
            events.close()

    def _public(self, tenant: str) -> TenantApp:
        app, router = self._with_operations(), Router(self._workers, tenant)
        store = router.store
        pacer = self._pacers[tenant]
        events, usage = EventHub(store.bus, pacer), UsageLog(store.bus)
        listings = Listings(store, usage, pacer)
        self._background.append((events, usage))
        for routes in (
            session_routes(store, router, usage, listings),
            event_routes(store, listings, EventStreams(events, usage, listings, pacer), usage),
            screen_routes(store, Screens(store, usage, pacer)),
            history_routes(store),
            alert_routes(router),
            watchlist_routes(Watchlist(store, pacer), usage),
            timeline_routes(store),
            lesson_routes(store, self._data_dir),
            question_routes(router),
            label_routes(store),
            key_routes(),
            note_routes(store),
            chat_routes(store, router),
            subscription_routes(Subscriptions(store), self._config.tenants.get(tenant, Tenant()), router),
            rebuild_routes(Subscriptions(store)),
        ):
            app.include_router(routes, dependencies=_KEYED)
        app.include_router(dashboard_routes())
        return TenantApp(app, FastPath(store, usage, router.shedder))

    def _with_operations(self) -> FastAPI:
        app, routes = _app(), APIRouter(tags=["operations"], route_class=CheckedRoute)

        @routes.get("/healthz")
        async def health() -> dict[str, str]:
            """503 if only a restart will help."""
            if self._workers.local and self._workers.local.host:
                self._workers.local.host.check_alive()
            return {"status": "ok"}

        @routes.get("/readyz")
        async def readiness() -> dict[str, str]:
            """503 until queries can be answered, and while Redis refuses writes."""
            await self._workers.check_ready()
            return {"status": "ready"}

        @routes.get("/metrics", response_class=Response, dependencies=_KEYED)
        async def prometheus_metrics(request: Request) -> Response:
            """The totals of all tenants, so only for the default tenant's keys, which are the operator's."""
            if request.scope[GRANT].tenant != DEFAULT_TENANT:
                raise Forbidden("the metrics count every tenant's work, so they need a key of the default tenant")
            return Response(prometheus_client.generate_latest(), media_type=prometheus_client.CONTENT_TYPE_LATEST)

        app.include_router(routes)
        return app


def _app() -> FastAPI:
    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(
        title="headstart",
        version=version("headstart"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": ErrorReply}, "5XX": {"model": ErrorReply}},
    )
    for kind in (HeadstartError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, handle_exception)
    return app
