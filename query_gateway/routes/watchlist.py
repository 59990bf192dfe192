"""Routes for the watchlist: a row for every session, and the words in which to ask more of them."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from headstart.cluster.checked_route import CheckedRoute
from headstart.query_gateway.usage_log import UsageLog
from headstart.query_gateway.watchlist import Watchlist
from headstart.schemas.queries import Question
from headstart.schemas.questions import READY
from headstart.schemas.watchlist import Vocabulary, WatchlistPage
from headstart.sessions.expressions.parser import FUNCTIONS
from headstart.sessions.expressions.vocabulary import NAMES

After = Annotated[str | None, Query(pattern=r"^[0-9a-f]{16}\.[0-9]{1,18}$", description="The last reply's `cursor`.")]


def watchlist_routes(watchlist: Watchlist, usage: UsageLog) -> APIRouter:
    routes = APIRouter(prefix="/v1", route_class=CheckedRoute)

    @routes.get("/watchlist", response_model=WatchlistPage, tags=["answers"])
    async def get_watchlist(after: After = None) -> Response:
        """Never waits for the engine. It counts as watching every session, so all trends are computed."""
        body = await watchlist.page(after)
        await usage.watch(None, listening=False)
        return Response(body, media_type="application/json")

    @routes.get("/vocabulary", tags=["answers"])
    async def get_vocabulary() -> Vocabulary:
        """What an expression can name, and the questions that have starter examples."""
        starters = {
            name: Question(question=text, choices=choices, about="headline") for name, (text, choices) in READY.items()
        }
        return Vocabulary(names=list(NAMES), functions=[each.example for each in FUNCTIONS.values()], starters=starters)

    return routes
