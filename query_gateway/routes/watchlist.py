"""The route for prices beside their answers, with a row for every session."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from headstart.cluster.checked_route import CheckedRoute
from headstart.query_gateway.usage_log import UsageLog
from headstart.query_gateway.watchlist import Watchlist
from headstart.schemas.watchlist import WatchlistPage

After = Annotated[str | None, Query(pattern=r"^[0-9a-f]{16}\.[0-9]{1,18}$", description="The last reply's `cursor`.")]


def watchlist_routes(watchlist: Watchlist, usage: UsageLog) -> APIRouter:
    routes = APIRouter(prefix="/v1", route_class=CheckedRoute)

    @routes.get("/watchlist", response_model=WatchlistPage, tags=["answers"])
    async def get_watchlist(after: After = None) -> Response:
        """Never waits for the engine. It counts as watching every session, so all trends are computed."""
        body = await watchlist.page(after)
        await usage.watch(None, listening=False)
        return Response(body, media_type="application/json")

    return routes
