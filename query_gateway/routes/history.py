"""Routes for past answers and firings, and for those that an alert would have had."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from headstart.alerts import firings, history
from headstart.alerts.preview import preview
from headstart.cluster.checked_route import PACER, CheckedRoute
from headstart.infra.store.base import Store
from headstart.infra.tasks.pacing import Pacer
from headstart.infra.tasks.shared_calls import SharedCalls
from headstart.query_gateway.routes.parameters import PathName, Sessions, listed_sessions
from headstart.schemas.alerts import Alert
from headstart.schemas.base import Name, Schema, validated
from headstart.schemas.errors import NotFound
from headstart.schemas.history import AlertPreview, FiringFilter, FiringList, HistoryFilter, HistoryPage, csv_lines
from headstart.schemas.queries import ExpressionText

_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}


class Draft(Schema):
    """The fields of an alert that decide when it fires."""

    when: ExpressionText
    sessions: Sessions = None
    subscription: Name | None = None
    cooldown_s: float = 0


def history_routes(store: Store) -> APIRouter:
    routes = APIRouter(prefix="/v1", route_class=CheckedRoute)
    pages = SharedCalls[tuple[Pacer, FiringFilter], FiringList](lambda asked: firings.page(store, *asked))
    previewing = asyncio.Lock()

    @routes.get("/firings", tags=["alerts"])
    async def list_firings(wanted: Annotated[FiringFilter, Query()], request: Request) -> FiringList:
        """Those of all sessions, 100 to a page, with what became of each."""
        return await pages((request.scope[PACER], wanted))

    @routes.get("/alert-preview", tags=["alerts"])
    async def preview_alert(draft: Annotated[Draft, Query()], request: Request) -> AlertPreview:
        """When such an alert would have fired on the data held. Nothing is stored or sent."""
        alert = validated(Alert, dict(draft) | {"sessions": await listed_sessions(request, store)})
        async with previewing:
            return await preview(store, alert)

    @routes.get("/sessions/{id}/history", response_model=HistoryPage, responses=_CSV, tags=["sessions"])
    async def get_history(id: PathName, wanted: Annotated[HistoryFilter, Query()], request: Request) -> Response:
        """The standing answers and the alerts that were published, oldest first."""
        if not (await store.snapshot(id)).exists:
            raise NotFound.session(id)
        first = await history.page(store, id, wanted, pacer := request.scope[PACER])
        if wanted.format == "json" and request.headers.get("accept") != "text/csv":
            return Response(first.model_dump_json(), media_type="application/json")
        if wanted.limit:
            headers = {"Headstart-Next": first.next} if first.next else {}
            return Response(csv_lines(first.answers, header=True), media_type="text/csv", headers=headers)
        return StreamingResponse(_all_pages(store, id, wanted, first, pacer), media_type="text/csv")

    return routes


async def _all_pages(
    store: Store, id: str, wanted: HistoryFilter, page: HistoryPage, pacer: Pacer
) -> AsyncIterator[str]:
    yield csv_lines(page.answers, header=True)
    while page.next:
        page = await history.page(store, id, wanted.model_copy(update={"next": page.next}), pacer)
        yield csv_lines(page.answers, header=False)
