"""Routes for alerts."""

from fastapi import APIRouter, Request

from headstart.alerts.checks import check_alert
from headstart.alerts.definitions import Alerts, Report, read_row
from headstart.cluster.checked_route import PACER, CheckedRoute
from headstart.cluster.router import Router
from headstart.query_gateway.http.middleware import GRANT
from headstart.query_gateway.routes.parameters import IdempotencyKey, PathName
from headstart.schemas.alerts import AlertInfo, AlertList, AlertRequest, DeletedAlert, Deliveries, StoredAlert
from headstart.schemas.errors import Forbidden, UnreadableState
from headstart.schemas.mutations import ReloadAlerts


def alert_routes(router: Router) -> APIRouter:
    routes, alerts = APIRouter(prefix="/v1/alerts", tags=["alerts"], route_class=CheckedRoute), Alerts(router.store)

    @routes.get("")
    async def list_alerts(request: Request) -> AlertList:
        listed, damaged, report = [], {}, await alerts.deliveries()
        async for name, row in request.scope[PACER].sliced(sorted((await alerts.rows()).items())):
            try:
                listed.append(_shown(name, read_row(name, row), report))
            except UnreadableState as error:
                damaged[name] = str(error)
        return AlertList(alerts=listed, damaged=damaged or None)

    @routes.put("/{name}")
    async def put_alert(name: PathName, alert: AlertRequest, request: Request, key: IdempotencyKey = None) -> AlertInfo:
        """Makes or replaces an alert. A secret that is made for its webhook is in this reply, and in no other."""
        if alert.topic and not request.scope[GRANT].allows("admin"):
            raise Forbidden("topic: writing to Kafka needs an API key with the scope admin")
        warning = await check_alert(router.store, name, alert)
        stored, made_secret = await alerts.put(name, alert, key)
        await router.tell_all(ReloadAlerts())
        shown = _shown(name, stored, await alerts.deliveries())
        return shown.model_copy(update={"secret": stored.secret if made_secret else None, "warning": warning})

    @routes.get("/{name}")
    async def get_alert(name: PathName) -> AlertInfo:
        """`deliveries` says how each of its channels is doing."""
        return _shown(name, await alerts.get(name), await alerts.deliveries())

    @routes.delete("/{name}")
    async def delete_alert(name: PathName, key: IdempotencyKey = None) -> DeletedAlert:
        """Firings that were not delivered yet are dropped. History keeps them."""
        await alerts.delete(name, key)
        await router.tell_all(ReloadAlerts())
        return DeletedAlert(name=name)

    return routes


def _shown(name: str, stored: StoredAlert, report: Report) -> AlertInfo:
    deliveries = {channel: report.get(name, {}).get(channel, Deliveries()) for channel in stored.alert.addresses}
    return AlertInfo.model_construct(name=name, created=stored.created, deliveries=deliveries, **dict(stored.alert))
