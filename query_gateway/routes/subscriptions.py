"""Routes for subscriptions, and for rebuilds from them. Workers notice a change in the store by themselves."""

import asyncio
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated, Any

from fastapi import APIRouter, Body

from headstart.cluster.checked_route import CheckedRoute
from headstart.infra.kafka import rebuilds
from headstart.infra.kafka.subscription_warnings import SubscriptionWarnings
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.query_gateway.routes.parameters import IdempotencyKey, PathName
from headstart.schemas.access import DEFAULT_TENANT, Tenant
from headstart.schemas.errors import Forbidden, HeadstartError, NotFound
from headstart.schemas.mutations import CheckDefaults, Owner
from headstart.schemas.profile import Profile
from headstart.schemas.subscriptions import (
    DEAD_LETTERS,
    ChangedSubscription,
    Rebuild,
    RecordCounts,
    Subscription,
    SubscriptionInfo,
    SubscriptionList,
    WarningList,
)
from headstart.sessions.expressions.checks import check_standing


def subscription_routes(subscriptions: Subscriptions, tenant: Tenant, owner: Owner) -> APIRouter:
    routes = APIRouter(prefix="/v1/subscriptions", tags=["subscriptions"], route_class=CheckedRoute)

    async def check(subscription: SubscriptionInfo) -> None:
        _check_topics(subscription, subscriptions.store.tenant, tenant)
        await _check_expressions(subscription, subscriptions)
        # With no worker there is no model to ask. A session that then cannot be computed says so itself.
        if await subscriptions.store.workers():
            await owner.mutate(CheckDefaults.ANY_SESSION, CheckDefaults(defaults=subscription.defaults))

    async def with_warnings(changed: ChangedSubscription) -> ChangedSubscription:
        """The change has been made, so no failure here may say otherwise."""
        with suppress(HeadstartError):
            warnings = SubscriptionWarnings(subscriptions.store, await subscriptions.get(changed.name))
            return changed.model_copy(update={"warnings": await warnings.of_topics_once_seen()})
        return changed

    @routes.get("")
    async def list_subscriptions() -> SubscriptionList:
        listed = [stored.subscription for stored in (await subscriptions.all()).values()]
        return SubscriptionList(subscriptions=listed, damaged=await subscriptions.damaged() or None)

    @routes.put("/{name}")
    async def put_subscription(
        name: PathName, subscription: Subscription, key: IdempotencyKey = None
    ) -> ChangedSubscription:
        """Replaces the whole subscription."""
        wanted = SubscriptionInfo(name=name, **dict(subscription))
        return await with_warnings(await subscriptions.put(wanted, key, check))

    @routes.patch("/{name}")
    async def patch_subscription(
        name: PathName, patch: Annotated[dict[str, Any], Body()], key: IdempotencyKey = None
    ) -> ChangedSubscription:
        """Changes only the fields that are given, as a JSON merge patch. Null gives a field its default."""
        return await with_warnings(await subscriptions.patch(name, patch, key, check))

    @routes.get("/{name}/counts")
    async def get_counts(name: PathName) -> RecordCounts:
        """What became of every record that the subscription has read."""
        return await subscriptions.counts(name)

    @routes.get("/{name}/warnings")
    async def get_warnings(name: PathName) -> WarningList:
        """Topics that are missing, partitions that are paused, and symbols that come on several partitions."""
        warnings = SubscriptionWarnings(subscriptions.store, await subscriptions.get(name))
        return WarningList(warnings=await warnings.all())

    @routes.get("/{name}")
    async def get_subscription(name: PathName) -> SubscriptionInfo:
        return (await subscriptions.get(name)).subscription

    @routes.delete("/{name}")
    async def delete_subscription(name: PathName, key: IdempotencyKey = None) -> SubscriptionInfo:
        """Ends the subscription. Its sessions stay."""
        return await subscriptions.delete(name, key)

    return routes


async def _check_expressions(subscription: SubscriptionInfo, subscriptions: Subscriptions) -> None:
    """An expression may read a standing query that another subscription gives to the same sessions."""
    if any(query.expression for query in subscription.standing.values()):
        others = [each.subscription for name, each in (await subscriptions.all()).items() if name != subscription.name]
        given = {name: query for each in others for name, query in each.standing.items()}
        trends = {word for each in (subscription, *others) for word in (each.profile or Profile()).trend_choices}
        await asyncio.to_thread(check_standing, given | subscription.standing, subscription.standing, trends)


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
