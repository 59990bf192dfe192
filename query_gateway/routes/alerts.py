"""Routes for alerts."""

from typing import Annotated

from fastapi import APIRouter, Header, Request, Response

from headstart.alerts.checks import check_alert
from headstart.alerts.definitions import Alerts, Precondition, read_row
from headstart.alerts.ledger import Counts, deliveries
from headstart.cluster.checked_route import PACER, CheckedRoute
from headstart.cluster.router import Router
from headstart.query_gateway.http.middleware import GRANT
from headstart.query_gateway.routes.parameters import IdempotencyKey, PathName
from headstart.schemas.alerts import AlertInfo, AlertList, AlertRequest, DeletedAlert, Deliveries, StoredAlert
from headstart.schemas.errors import Forbidden, UnreadableState
from headstart.schemas.mutations import ReloadAlerts

IfMatch = Annotated[str | None, Header(alias="If-Match", description="The alert's `etag`. 412 if it has changed.")]
IfNoneMatch = Annotated[str | None, Header(alias="If-None-Match", description="With `*`, 412 if the alert exists.")]


def alert_routes(router: Router) -> APIRouter:
    routes, alerts = APIRouter(prefix="/v1/alerts", tags=["alerts"], route_class=CheckedRoute), Alerts(router.store)

    @routes.get("")
    async def list_alerts(request: Request) -> AlertList:
        listed = []
        damaged = {}
        counts = await deliveries(router.store)
        async for name, row in request.scope[PACER].sliced(sorted((await alerts.rows()).items())):
            try:
                listed.append(_shown(name, read_row(name, row), counts))
            except UnreadableState as error:
                damaged[name] = str(error)
        return AlertList(alerts=listed, damaged=damaged or None)

    @routes.put("/{name}")
    async def put_alert(
        name: PathName,
        alert: AlertRequest,
        request: Request,
        response: Response,
        key: IdempotencyKey = None,
        match: IfMatch = None,
        none_match: IfNoneMatch = None,
    ) -> AlertInfo:
        """Makes or replaces an alert. A secret that is made for its webhook is in this reply, and in no other."""
        if alert.topic and not request.scope[GRANT].allows("admin"):
            raise Forbidden("topic: writing to Kafka needs an API key with the scope admin")
        warning = await check_alert(router.store, name, alert)
        stored, made_secret = await alerts.put(name, alert, key, precondition=Precondition(match, none_match))
        await router.tell_all(ReloadAlerts())
        shown = _tagged(response, _shown(name, stored, await deliveries(router.store)))
        return shown.model_copy(update={"secret": stored.secret if made_secret else None, "warning": warning})

    @routes.get("/{name}")
    async def get_alert(name: PathName, response: Response) -> AlertInfo:
        """`deliveries` says how each of its channels is doing."""
        return _tagged(response, _shown(name, await alerts.get(name), await deliveries(router.store)))

    @routes.delete("/{name}")
    async def delete_alert(
        name: PathName, key: IdempotencyKey = None, match: IfMatch = None, none_match: IfNoneMatch = None
    ) -> DeletedAlert:
        """Firings that were not delivered yet are dropped. History and the log keep them."""
        await alerts.delete(name, key, Precondition(match, none_match))
        await router.tell_all(ReloadAlerts())
        return DeletedAlert(name=name)

    return routes


def _shown(name: str, stored: StoredAlert, counts: Counts) -> AlertInfo:
    channels = {channel: counts.get(name, {}).get(channel, Deliveries()) for channel in stored.alert.addresses}
    return AlertInfo.model_construct(
        name=name, etag=stored.etag, created=stored.created, deliveries=channels, **dict(stored.alert)
    )


def _tagged(response: Response, shown: AlertInfo) -> AlertInfo:
    """The tag does not cover the counts, so no cache may go by it."""
    response.headers.update({"ETag": shown.etag, "Cache-Control": "no-store"})
    return shown
