"""Makes what the config file declares. What it does not name is left alone."""

import logging

from headstart.cluster.router import Router
from headstart.cluster.workers import Workers
from headstart.infra.subscriptions import Subscriptions
from headstart.schemas.config import Config
from headstart.schemas.errors import TooLong
from headstart.schemas.mutations import CheckDefaults, PutProfile, PutStanding
from headstart.schemas.profile import Profile
from headstart.schemas.sessions import SessionDefaults
from headstart.schemas.subscriptions import SubscriptionInfo
from headstart.sessions.expressions.checks import readers_last

log = logging.getLogger(__name__)


class ConfigApplier:
    def __init__(self, config: Config, workers: Workers) -> None:
        self._config, self._workers = config, workers
        self._generation: int | None = None

    async def apply(self) -> None:
        """Applies the config at the start, and again if the store has lost writes."""
        config, store = self._config, self._workers.store
        if (generation := store.generation) == self._generation:
            return
        for name, subscription in config.subscriptions.items():
            await self._subscribe(config.subscription(name), Router(self._workers, subscription.tenant))
        for session_id, declared in config.sessions.items():
            router = Router(self._workers, declared.tenant)
            # A PUT would replace it with an empty session, before anyone has seen what is wrong.
            if (await router.store.snapshot(session_id)).damaged:
                log.error("session %r is damaged, so the config is not applied to it: delete or rebuild it", session_id)
            else:
                await _declare(session_id, config.defaults(declared), router)
        self._generation = generation

    async def _subscribe(self, subscription: SubscriptionInfo, router: Router) -> None:
        try:
            await router.mutate(CheckDefaults.ANY_SESSION, CheckDefaults(defaults=subscription.defaults))
        except TooLong as error:
            raise TooLong(f"subscriptions.{subscription.name}: {error}") from None
        if changes := (await Subscriptions(router.store).put(subscription)).changes:
            fields = ", ".join(change.field for change in changes)
            log.warning("the config has changed subscription %r: %s", subscription.name, fields)


async def _declare(session_id: str, defaults: SessionDefaults, router: Router) -> None:
    await router.mutate(session_id, PutProfile(profile=defaults.profile or Profile()))
    for name in readers_last(defaults.standing):
        if reason := (await router.mutate(session_id, PutStanding(name=name, query=defaults.standing[name]))).uncovered:
            log.warning("the answers to standing query %r of session %r are unverified. %s", name, session_id, reason)
