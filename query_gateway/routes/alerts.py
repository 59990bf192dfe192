"""Routes for alerts."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Header, Request, Response

from headstart.alerts.checks import check_alert
from headstart.alerts.definitions import Alerts, Precondition, read_row
from headstart.alerts.health import Health, blocked, sample
from headstart.alerts.ledger import DELIVERED, Counts, deliveries
from headstart.cluster.checked_route import PACER, CheckedRoute
from headstart.cluster.router import Router
from headstart.query_gateway.http.middleware import GRANT
from headstart.query_gateway.routes.parameters import IdempotencyKey, PathName
from headstart.schemas.alerts import (
    Alert,
    AlertInfo,
    AlertList,
    AlertRequest,
    AlertTest,
    DeletedAlert,
    Deliveries,
    Delivery,
    StoredAlert,
)
from headstart.schemas.errors import Forbidden, UnreadableState
from headstart.schemas.mutations import ReloadAlerts, SendSample
from headstart.schemas.notify import channels_of

IfMatch = Annotated[str | None, Header(alias="If-Match", description="The alert's `etag`. 412 if it has changed.")]
IfNoneMatch = Annotated[str | None, Header(alias="If-None-Match", description="With `*`, 412 if the alert exists.")]


def alert_routes(router: Router) -> APIRouter:
    routes, alerts = APIRouter(prefix="/v1/alerts", tags=["alerts"], route_class=CheckedRoute), Alerts(router.store)

    async def showing(request: Request) -> Callable[[str, StoredAlert], AlertInfo]:
        counts, health = await deliveries(router.store), await blocked(router.store)
        return partial(_shown, counts=counts, health=health, with_url=request.scope[GRANT].allows("write"))

    @routes.get("")
    async def list_alerts(request: Request) -> AlertList:
        listed = []
        damaged = {}
        show = await showing(request)
        async for name, row in request.scope[PACER].sliced(sorted((await alerts.rows()).items())):
            try:
                listed.append(show(name, read_row(name, row)))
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
        _check_scope(alert, request)
        warning = await check_alert(router.store, name, alert)
        stored, made_secret = await alerts.put(name, alert, key, precondition=Precondition(match, none_match))
        await router.tell_all(ReloadAlerts())
        shown = _tagged(response, (await showing(request))(name, stored))
        return shown.model_copy(update={"secret": stored.secret if made_secret else None, "warning": warning})

    @routes.get("/{name}")
    async def get_alert(name: PathName, request: Request, response: Response) -> AlertInfo:
        """`deliveries` says how each of its channels is doing."""
        return _tagged(response, (await showing(request))(name, await alerts.get(name)))

    @routes.post("/{name}/test")
    async def test_alert(name: PathName, request: Request) -> AlertTest:
        """Sends a sample to each of its addresses, or with none to the event stream. It is not kept or counted."""
        alert = (await alerts.get(name)).alert
        _check_scope(alert, request)
        channels = list(alert.addresses)[1:] or ["stream"]
        samples = (SendSample(name=name, channel=channel) for channel in channels)
        sent = await asyncio.gather(*(router.mutate(ReloadAlerts.ANY_SESSION, each) for each in samples))
        outcomes = [Delivery(state="abandoned", reason=each.reasons[0]) if each.reasons else DELIVERED for each in sent]
        return AlertTest(text=sample(name, alert).text, outcomes=dict(zip(channels, outcomes, strict=True)))

    @routes.delete("/{name}")
    async def delete_alert(
        name: PathName, key: IdempotencyKey = None, match: IfMatch = None, none_match: IfNoneMatch = None
    ) -> DeletedAlert:
        """Firings that were not delivered yet are dropped. History and the log keep them."""
        await alerts.delete(name, key, Precondition(match, none_match))
        await router.tell_all(ReloadAlerts())
        return DeletedAlert(name=name)

    return routes


def _check_scope(alert: Alert, request: Request) -> None:
    if alert.topic and not request.scope[GRANT].allows("admin"):
        raise Forbidden("topic: writing to Kafka needs an API key with the scope admin")


def _shown(
    name: str, stored: StoredAlert, *, counts: Counts, health: Mapping[str, Health], with_url: bool
) -> AlertInfo:
    """A webhook's path is often its secret, and a URL that notifies is one."""
    fields = dict(stored.alert)
    fields["notify"] = channels_of(stored.alert.notify)
    found = health.get(name)
    if stored.alert.webhook and not with_url:
        fields["webhook"] = "{0.scheme}://{0.netloc}".format(urlsplit(stored.alert.webhook))
    fields["blocked"] = found.blocked if found and found.alert == stored.id and not stored.alert.paused else None
    channels = {channel: counts.get(name, {}).get(channel, Deliveries()) for channel in stored.alert.addresses}
    return AlertInfo.model_construct(name=name, etag=stored.etag, created=stored.created, deliveries=channels, **fields)


def _tagged(response: Response, shown: AlertInfo) -> AlertInfo:
    """The tag does not cover the counts, so no cache may go by it."""
    response.headers.update({"ETag": shown.etag, "Cache-Control": "no-store"})
    return shown
