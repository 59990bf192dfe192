"""Makes what the config file declares. What it does not name is left alone."""

import logging

from headstart.cluster.router import Router
from headstart.cluster.workers import Workers
from headstart.infra.subscriptions import Subscriptions
from headstart.schemas.config import Config
from headstart.schemas.mutations import PutProfile, PutStanding
from headstart.schemas.profile import Profile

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
            await Subscriptions(store.of_tenant(subscription.tenant)).put(config.subscription(name))
        for session_id, declared in config.sessions.items():
            router, defaults = Router(self._workers, declared.tenant), config.defaults(declared)
            await router.mutate(session_id, PutProfile(profile=defaults.profile or Profile()))
            for name, query in defaults.standing.items():
                if reason := (await router.mutate(session_id, PutStanding(name=name, query=query))).uncovered:
                    log.warning(
                        "the answers to standing query %r of session %r are unverified. %s", name, session_id, reason
                    )
        self._generation = generation
