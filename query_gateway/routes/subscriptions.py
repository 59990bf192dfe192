"""Routes for subscriptions. Workers notice a change in the store by themselves."""

from fnmatch import fnmatchcase

from fastapi import APIRouter

from headstart.infra.subscriptions import Subscriptions
from headstart.query_gateway.routes.parameters import Details, IdempotencyKey, PathName
from headstart.schemas.access import DEFAULT_TENANT, Tenant
from headstart.schemas.errors import Forbidden
from headstart.schemas.queries import without_about
from headstart.schemas.subscriptions import DEAD_LETTERS, Subscription, SubscriptionInfo, SubscriptionList


def subscription_routes(subscriptions: Subscriptions, tenant: Tenant) -> APIRouter:
    routes = APIRouter(prefix="/v1/subscriptions", tags=["subscriptions"])

    @routes.get("")
    async def list_subscriptions(details: Details = False) -> SubscriptionList:
        listed = (await subscriptions.all()).values()
        return SubscriptionList(subscriptions=[_shown(stored.subscription, details) for stored in listed])

    @routes.put("/{name}")
    async def put_subscription(
        name: PathName, subscription: Subscription, key: IdempotencyKey = None
    ) -> SubscriptionInfo:
        _check_topics(subscription, subscriptions.store.tenant, tenant)
        return await subscriptions.put(SubscriptionInfo(name=name, **dict(subscription)), key)

    @routes.get("/{name}")
    async def get_subscription(name: PathName) -> SubscriptionInfo:
        return (await subscriptions.get(name)).subscription

    @routes.delete("/{name}")
    async def delete_subscription(
        name: PathName, key: IdempotencyKey = None, details: Details = False
    ) -> SubscriptionInfo:
        """Ends the subscription. Its sessions stay."""
        return _shown(await subscriptions.delete(name, key), details)

    return routes


def _shown(subscription: SubscriptionInfo, details: bool) -> SubscriptionInfo:
    standing = {name: query if details else without_about(query) for name, query in subscription.standing.items()}
    return subscription.model_copy(update={"standing": standing})


def _check_topics(subscription: Subscription, name: str, tenant: Tenant) -> None:
    """Workers reach Kafka under one account, so a tenant could otherwise read another's prices and answers."""
    if name == DEFAULT_TENANT:
        return
    if subscription.pattern:
        raise Forbidden("pattern: a tenant has to name its topics")
    readable = [topic for topic in subscription.topics if any(fnmatchcase(topic, each) for each in tenant.topics)]
    for topic in [*set(subscription.topics) - set(readable), *set(subscription.written_topics) - {DEAD_LETTERS}]:
        if not topic.startswith(f"{name}."):
            raise Forbidden(
                f"topic {topic!r} is not this tenant's: it may use topics that start with '{name}.', "
                f"and read those in the config's [tenants.{name}]"
            )
    if subscription.output and subscription.output.topic == DEAD_LETTERS:
        raise Forbidden(f"output.topic must start with '{name}.'")
