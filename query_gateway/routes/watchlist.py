"""Routes for prices beside their answers: a row for every session, and one session's bars."""

import math
from typing import Annotated

from fastapi import APIRouter, Query, Response

from headstart.cluster.checked_route import CheckedRoute
from headstart.infra.store.base import Store
from headstart.query_gateway.routes.parameters import PathName
from headstart.query_gateway.usage_log import UsageLog
from headstart.query_gateway.watchlist import Watchlist
from headstart.schemas.records import Bar
from headstart.schemas.sessions import SessionWindow
from headstart.schemas.watchlist import WatchlistPage
from headstart.sessions.expressions import series
from headstart.sessions.state.mutations import existing

MOST_BARS = 500

After = Annotated[str | None, Query(pattern=r"^[0-9a-f]{16}\.[0-9]{1,18}$", description="The last reply's `cursor`.")]


def watchlist_routes(store: Store, watchlist: Watchlist, usage: UsageLog) -> APIRouter:
    routes = APIRouter(prefix="/v1", route_class=CheckedRoute)

    @routes.get("/watchlist", response_model=WatchlistPage, tags=["answers"])
    async def get_watchlist(after: After = None) -> Response:
        """Never waits for the engine. It counts as watching every session, so all trends are computed."""
        body = await watchlist.page(after)
        await usage.watch(None, listening=False)
        return Response(body, media_type="application/json")

    @routes.get("/sessions/{id}/bars", tags=["sessions"])
    async def get_bars(id: PathName) -> SessionWindow:
        """The newest 500 bars that the session holds, and its headlines, whether or not the model sees them."""
        state = existing((await store.snapshot(id)).checkpoint)
        bars = tuple(map(_bar, series.of_session(state)[-MOST_BARS:].tolist()))
        return SessionWindow(version=state.version, bars=bars, headlines=state.headlines)

    return routes


def _bar(row: list[float]) -> Bar:
    figures = {name: figure for name, figure in zip(series.FIGURES, row, strict=False) if not math.isnan(figure)}
    return Bar.model_validate({"time": series.time_of(row[series.TIME]), **figures})
