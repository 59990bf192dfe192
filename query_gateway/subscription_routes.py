"""Routes for subscriptions. Workers notice a change in the store by themselves."""

from fastapi import APIRouter

from headstart.infra.subscriptions import Subscriptions
from headstart.query_gateway.parameters import IdempotencyKey, PathName
from headstart.schemas.subscriptions import Subscription, SubscriptionInfo, SubscriptionList


def subscription_routes(subscriptions: Subscriptions) -> APIRouter:
    routes = APIRouter(prefix="/v1/subscriptions", tags=["subscriptions"])

    @routes.get("")
    async def list_subscriptions() -> SubscriptionList:
        return SubscriptionList(subscriptions=[stored.subscription for stored in (await subscriptions.all()).values()])

    @routes.put("/{name}")
    async def put_subscription(
        name: PathName, subscription: Subscription, key: IdempotencyKey = None
    ) -> SubscriptionInfo:
        named = SubscriptionInfo(name=name, **dict(subscription))
        await subscriptions.put(named, key)
        return named

    @routes.get("/{name}")
    async def get_subscription(name: PathName) -> SubscriptionInfo:
        return (await subscriptions.get(name)).subscription

    @routes.delete("/{name}")
    async def delete_subscription(name: PathName, key: IdempotencyKey = None) -> SubscriptionInfo:
        """Its sessions stay."""
        return await subscriptions.delete(name, key)

    return routes
