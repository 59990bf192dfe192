"""The route for screens."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from headstart.cluster.checked_route import CheckedRoute
from headstart.infra.store.base import Store
from headstart.query_gateway.routes.parameters import Sessions, listed_sessions
from headstart.query_gateway.screens import Screens
from headstart.schemas.queries import MAX_EXPRESSION_LENGTH
from headstart.schemas.screens import Screen

Where = Annotated[str, Query(min_length=1, max_length=MAX_EXPRESSION_LENGTH, description="A condition.")]


def screen_routes(store: Store, screens: Screens) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["answers"], route_class=CheckedRoute)

    @routes.get("/screen", response_model=Screen)
    async def screen(request: Request, where: Where, sessions: Sessions = None) -> Response:
        """Finds the sessions for which an expression is true. It never waits for the engine."""
        return Response(await screens.run(where, await listed_sessions(request, store)), media_type="application/json")

    return routes
