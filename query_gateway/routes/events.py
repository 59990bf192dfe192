"""Routes that show many sessions' answers: as they stand, as they change, and through a screen."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import Field

from headstart.cluster.checked_route import CheckedRoute
from headstart.cluster.responses import event_stream
from headstart.infra.store.base import Store
from headstart.query_gateway.event_stream import EventStreams, WithAlerts
from headstart.query_gateway.listings import Listings
from headstart.query_gateway.routes.parameters import Sessions, listed_sessions
from headstart.query_gateway.screens import Screens
from headstart.query_gateway.usage_log import UsageLog
from headstart.schemas.base import Name
from headstart.schemas.events import AnswerList, Event
from headstart.schemas.screens import Screen, ScreenRequest


def event_routes(store: Store, listings: Listings, streams: EventStreams, usage: UsageLog) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["answers"], route_class=CheckedRoute)

    @routes.get("/answers", response_model=AnswerList)
    async def list_answers(
        request: Request, sessions: Sessions = None, max_lag: Annotated[int, Query(ge=0)] = 0
    ) -> Response:
        """Never waits for the engine. It counts as watching, so a trend that is pending will be computed."""
        session_ids = await listed_sessions(request, store)
        body = await listings.answers((session_ids, max_lag))
        await usage.watch(session_ids, listening=False)
        return Response(body, media_type="application/json")

    @routes.get("/events", response_class=Response, responses={200: {"model": Event}})
    async def stream_events(
        request: Request,
        sessions: Sessions = None,
        changes: Annotated[bool, Query(description="Only answers that differ from the one before.")] = False,
        alerts: Annotated[WithAlerts, Query(description="Also alerts, or only those.")] = "false",
        last_event_id: Annotated[int | None, Header(alias="Last-Event-ID", ge=0)] = None,
    ) -> Response:
        """Server-sent events. A new listener first gets the current answers."""
        session_ids = await listed_sessions(request, store)
        return event_stream(await streams.open(session_ids, last_event_id, changes_only=changes, alerts=alerts))

    return routes


class ScreenParameters(ScreenRequest):
    sessions: Sessions = None
    subscription: Name | None = Field(None, description="Only the sessions that this subscription feeds.")


def screen_routes(store: Store, screens: Screens) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["answers"], route_class=CheckedRoute)

    @routes.get("/screen", response_model=Screen)
    async def screen(request: Request, wanted: Annotated[ScreenParameters, Query()]) -> Response:
        """Finds the sessions for which an expression is true, and ranks them. It never waits for the engine."""
        found = await screens.run(wanted, await listed_sessions(request, store), wanted.subscription)
        return Response(found, media_type="application/json")

    return routes
