"""Serves the dashboard's files, and tells it, or any caller, what its key allows."""

from pathlib import Path
from typing import get_args

from fastapi import APIRouter, Request, Response

from headstart.cluster.checked_route import CheckedRoute
from headstart.query_gateway.http.middleware import GRANT
from headstart.schemas.access import KeyInfo, Scope
from headstart.schemas.errors import NotFound

FOLDER = Path(__file__).parents[1] / "dashboard"
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
HEADERS = {
    # The page writes users' text only as text. Were it ever to slip, nothing in that text could load or run.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def dashboard_routes() -> APIRouter:
    routes = APIRouter(include_in_schema=False)
    files = {path.name: path for path in FOLDER.iterdir() if path.suffix in TYPES}

    @routes.get("/dashboard/{name}")
    def file(name: str) -> Response:
        if name not in files:
            raise NotFound("the dashboard has no such file")
        return Response(files[name].read_bytes(), media_type=TYPES[files[name].suffix], headers=HEADERS)

    @routes.get("/")
    def page() -> Response:
        return file("index.html")

    return routes


def key_routes() -> APIRouter:
    routes = APIRouter(prefix="/v1/key", tags=["operations"], route_class=CheckedRoute)

    @routes.get("")
    async def get_key(request: Request) -> KeyInfo:
        """A server with no keys allows everything."""
        grant = request.scope[GRANT]
        return KeyInfo(tenant=grant.tenant, scopes=list(filter(grant.allows, get_args(Scope))))

    return routes
