"""Says what is wrong with an alert before it is stored."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from headstart.alerts.channels import check_addresses
from headstart.alerts.rule import Rule
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.store.base import Store
from headstart.schemas.access import DEFAULT_TENANT
from headstart.schemas.alerts import Alert
from headstart.schemas.errors import Forbidden, InvalidInput, Unavailable
from headstart.schemas.notify import is_url
from headstart.sessions.expressions.checks import Standing, check_references

SESSIONS_MATCHED = 100
SESSIONS_NAMED = 5


async def check_alert(store: Store, name: str, alert: Alert) -> str | None:
    """Raises if the alert is refused. Otherwise it gives a warning, if the alert cannot fire as things stand."""
    rule = rule_of(name, alert)
    # An alert whose standing query has been removed can still be paused.
    warning = None if alert.paused else await check_answers(store, rule)
    if alert.topic:
        await check_topic(store, alert.topic)
    if alert.webhook or any(map(is_url, alert.notify)):
        if not (workers := await store.workers()):
            raise Unavailable("no worker is ready to say where it may send: try again once the model has loaded")
        for hosts, services in {(worker.webhook_hosts, worker.notify_services) for worker in workers}:
            await check_addresses(alert, hosts, services)
    if alert.subscription and alert.subscription not in await Subscriptions(store).all():
        return f"There is no subscription {alert.subscription!r} yet, so it watches no session."
    return warning or await _absent_sessions(store, alert)


async def _absent_sessions(store: Store, alert: Alert) -> str | None:
    """A misspelt symbol would otherwise never fire, with nothing to show why."""
    if not alert.sessions or not (absent := sorted(set(alert.sessions).difference(await store.sessions()))):
        return None
    more = f" and {len(absent) - SESSIONS_NAMED:,} more" if len(absent) > SESSIONS_NAMED else ""
    return f"These sessions do not exist yet: {', '.join(map(repr, absent[:SESSIONS_NAMED]))}{more}."


def rule_of(name: str, alert: Alert) -> Rule:
    try:
        return Rule(name, alert)
    except InvalidInput as error:
        raise _of_when(error) from None


def _of_when(error: InvalidInput) -> InvalidInput:
    return InvalidInput(f"when: {str(error).removeprefix('expression: ')}")


async def check_topic(store: Store, topic: str) -> None:
    """Workers reach Kafka under one account, so a tenant could otherwise write to another's topics."""
    if store.tenant != DEFAULT_TENANT and not topic.startswith(f"{store.tenant}."):
        raise Forbidden(f"topic {topic!r} is not this tenant's: it may use topics that start with '{store.tenant}.'")
    subscriptions = Subscriptions(store)
    await subscriptions.require_kafka()
    for name, stored in (await subscriptions.all()).items():
        if stored.subscription.reads(topic):
            raise InvalidInput(f"topic: subscription {name!r} reads {topic!r}, and would take alerts for bad records")


async def check_answers(store: Store, rule: Rule) -> str | None:
    """It is enough that one session or subscription has what the alert reads. With none at all, this only warns."""
    if not rule.expression.references:
        return None
    # The key says whether a session had all the names. Its mistake is then the one to report.
    mistakes: dict[bool, InvalidInput] = {}
    names = {source.name for source in rule.expression.sources}
    async with aclosing(_standing_of_watched(store, rule)) as watched:
        async for standing in watched:
            try:
                check_references(rule.expression, standing)
                return None
            except InvalidInput as error:
                mistakes.setdefault(names - {"trend"} <= standing.keys(), error)
    if mistakes:
        raise _of_when(mistakes[max(mistakes)])
    unknown = ", ".join(map(repr, sorted(names - {"trend"})))
    return f"No session that it watches exists yet. They will need the standing queries {unknown}." if unknown else None


async def _standing_of_watched(store: Store, rule: Rule) -> AsyncGenerator[Standing]:
    alert = rule.alert
    for name, stored in (await Subscriptions(store).all()).items():
        feeds_one = not alert.sessions or any(map(stored.subscription.may_feed, alert.sessions[:SESSIONS_MATCHED]))
        if alert.subscription in (None, name) and feeds_one:
            yield stored.subscription.standing
    async for snapshot in store.snapshots(alert.sessions or await store.sessions()):
        if snapshot.exists and rule.watches(snapshot.session, (state := snapshot.checkpoint_or_blank).templates):
            yield state.standing
