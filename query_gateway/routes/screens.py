"""The route for screens."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from headstart.cluster.checked_route import CheckedRoute
from headstart.infra.store.base import Store
from headstart.query_gateway.routes.parameters import Sessions, listed_sessions
from headstart.query_gateway.screens import Screens
from headstart.schemas.base import Name
from headstart.schemas.screens import Screen, ScreenRequest


class Wanted(ScreenRequest):
    sessions: Sessions = None
    subscription: Name | None = Field(None, description="Only the sessions that this subscription feeds.")


def screen_routes(store: Store, screens: Screens) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["answers"], route_class=CheckedRoute)

    @routes.get("/screen", response_model=Screen)
    async def screen(request: Request, wanted: Annotated[Wanted, Query()]) -> Response:
        """Finds the sessions for which an expression is true, and ranks them. It never waits for the engine."""
        found = await screens.run(wanted, await listed_sessions(request, store), wanted.subscription)
        return Response(found, media_type="application/json")

    return routes
