"""Makes what the config file declares. What it does not name is left alone."""

import logging
from collections.abc import Collection
from datetime import UTC, datetime

from headstart.alerts.channels import check_addresses
from headstart.alerts.checks import check_answers, check_topic, rule_of
from headstart.alerts.definitions import Alerts, Origin
from headstart.alerts.rule import Rule
from headstart.cluster.router import Router
from headstart.cluster.workers import Workers
from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.store.base import Store
from headstart.ingest.connectors.base import variable
from headstart.schemas.alerts import AlertRequest
from headstart.schemas.base import digest, validated
from headstart.schemas.config import Config, DeclaredAlert, DeclaredQuestion
from headstart.schemas.errors import Forbidden, InvalidInput, KafkaNotConfigured, TooLong
from headstart.schemas.mutations import CheckDefaults, PutProfile, PutStanding, ReloadAlerts
from headstart.schemas.profile import Profile
from headstart.schemas.questions import Registration
from headstart.schemas.sessions import SessionDefaults
from headstart.schemas.subscriptions import SubscriptionInfo
from headstart.sessions.expressions.checks import readers_last

log = logging.getLogger(__name__)


class ConfigApplier:
    def __init__(
        self, config: Config, workers: Workers, hosts: Collection[str] = (), services: Collection[str] = ()
    ) -> None:
        self._config = config
        self._workers = workers
        self._allowed = hosts, services
        self._generation: int | None = None
        self._created: dict[str, datetime] = {}

    async def apply(self) -> None:
        """Applies the config at the start, and again if the store has lost writes."""
        config, store = self._config, self._workers.store
        if (generation := store.generation) == self._generation:
            return
        # These first, so that they see the first records.
        for name, question in config.questions.items():
            await _register(name, question, Router(self._workers, question.tenant))
        for name, alert in config.alerts.items():
            await self._add_alert(name, alert, Router(self._workers, alert.tenant))
        for name, subscription in config.subscriptions.items():
            await self._subscribe(config.subscription(name), Router(self._workers, subscription.tenant))
        for session_id, declared in config.sessions.items():
            router = Router(self._workers, declared.tenant)
            # A PUT would replace it with an empty session, before anyone has seen what is wrong.
            if (await router.store.snapshot(session_id)).damaged:
                log.error("session %r is damaged, so the config is not applied to it: delete or rebuild it", session_id)
            else:
                profile = config.profile_of(declared.tenant, session_id, Profile())
                await _declare(session_id, profile, config.defaults(declared), router)
        for name, alert in config.alerts.items():
            await _warn_if_it_cannot_fire(Rule(name, alert), store.of_tenant(alert.tenant))
        self._generation = generation

    async def _add_alert(self, name: str, declared: DeclaredAlert, router: Router) -> None:
        """Stores a declared alert. Only this worker's hosts count, since others may still run with older flags."""
        try:
            secret = variable("secret_env", declared.secret_env) if declared.secret_env else declared.secret
            notify = *declared.notify, *(variable("notify_env", each) for each in declared.notify_env)
            request = validated(AlertRequest, dict(declared.alert) | {"secret": secret, "notify": notify})
            rule = rule_of(name, request)
            await check_addresses(request, *self._allowed)
            if request.topic:
                await check_topic(router.store, request.topic)
        except (InvalidInput, Forbidden, KafkaNotConfigured) as error:
            raise type(error)(f"alerts.{name}: {error}") from None
        # The same id on every worker and after every loss, so that a repeated firing keeps its own.
        # It keeps its time too, or what is read again after a loss would be past.
        origin = Origin(digest(declared.tenant, rule.id), self._created.get(name) or datetime.now(UTC))
        self._created[name] = (await Alerts(router.store).put(name, request, origin=origin)).stored.created
        await router.tell_all(ReloadAlerts())

    async def _subscribe(self, subscription: SubscriptionInfo, router: Router) -> None:
        try:
            await router.mutate(CheckDefaults.ANY_SESSION, CheckDefaults(defaults=subscription.defaults))
        except TooLong as error:
            raise TooLong(f"subscriptions.{subscription.name}: {error}") from None
        if changes := (await Subscriptions(router.store).put(subscription)).changes:
            fields = ", ".join(change.field for change in changes)
            log.warning("the config has changed subscription %r: %s", subscription.name, fields)


async def _register(name: str, declared: DeclaredQuestion, router: Router) -> None:
    try:
        await router.register(name, Registration(**declared.model_dump(exclude={"tenant"})))
    except (InvalidInput, TooLong) as error:
        raise type(error)(f"questions.{name}: {error}") from None


async def _warn_if_it_cannot_fire(rule: Rule, store: Store) -> None:
    try:
        await check_answers(store, rule)
    except InvalidInput as error:
        log.warning("alert %r cannot fire as things stand: %s", rule.name, error)


async def _declare(session_id: str, profile: Profile, defaults: SessionDefaults, router: Router) -> None:
    await router.mutate(session_id, PutProfile(profile=profile))
    for name in readers_last(defaults.standing):
        if reason := (await router.mutate(session_id, PutStanding(name=name, query=defaults.standing[name]))).uncovered:
            log.warning("the answers to standing query %r of session %r are unverified. %s", name, session_id, reason)
