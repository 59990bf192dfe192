"""The route that tells a caller what its key allows."""

from typing import get_args

from fastapi import APIRouter, Request

from headstart.cluster.checked_route import CheckedRoute
from headstart.query_gateway.http.middleware import GRANT
from headstart.schemas.access import KeyInfo, Scope


def key_routes() -> APIRouter:
    routes = APIRouter(prefix="/v1/key", tags=["operations"], route_class=CheckedRoute)

    @routes.get("")
    async def get_key(request: Request) -> KeyInfo:
        """A server with no keys allows everything."""
        grant = request.scope[GRANT]
        return KeyInfo(tenant=grant.tenant, scopes=list(filter(grant.allows, get_args(Scope))))

    return routes
