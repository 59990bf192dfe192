"""Routes that rebuild a session from Kafka."""

from fastapi import APIRouter

from headstart.cluster.checked_route import CheckedRoute
from headstart.infra.kafka import rebuilds
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.query_gateway.routes.parameters import PathName
from headstart.schemas.errors import NotFound
from headstart.schemas.rebuilds import Rebuild


def rebuild_routes(subscriptions: Subscriptions) -> APIRouter:
    routes = APIRouter(prefix="/v1/sessions", tags=["subscriptions"], route_class=CheckedRoute)

    @routes.post("/{id}/rebuild", status_code=202)
    async def rebuild_session(id: PathName) -> Rebuild:
        """Has a worker replace the session's records with those that Kafka still has."""
        await subscriptions.require_kafka()
        if not any(stored.subscription.may_feed(id) for stored in (await subscriptions.all()).values()):
            raise NotFound(f"no subscription feeds session {id!r}, so it cannot be rebuilt")
        return await rebuilds.request(subscriptions.store, id)

    @routes.get("/{id}/rebuild")
    async def get_rebuild(id: PathName) -> Rebuild:
        return await rebuilds.get(subscriptions.store, id)

    return routes
