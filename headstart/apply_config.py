"""Makes what the config file declares. What it does not name is left alone."""

from headstart.cluster.router import Router
from headstart.cluster.workers import Fleet
from headstart.infra.subscriptions import Subscriptions
from headstart.schemas.config import Config
from headstart.schemas.mutations import PutProfile, PutStanding
from headstart.schemas.profile import Profile


class Declarer:
    def __init__(self, config: Config, fleet: Fleet) -> None:
        self._config, self._fleet = config, fleet
        self._era: int | None = None

    async def declare(self) -> None:
        """At the start, and again if the store has lost writes."""
        config, store = self._config, self._fleet.store
        if (era := store.era) == self._era:
            return
        for name, subscription in config.subscriptions.items():
            await Subscriptions(store.of_tenant(subscription.tenant)).put(config.subscription(name))
        for session_id, declared in config.sessions.items():
            router, template = Router(self._fleet, declared.tenant), config.template(declared)
            await router.mutate(session_id, PutProfile(profile=template.profile or Profile()))
            for name, query in template.standing.items():
                await router.mutate(session_id, PutStanding(name=name, query=query))
        self._era = era
