"""Looks at a subscription's topics, and warns of those that are missing or badly set up.

A poll is just as empty when the broker is gone or a topic is misspelt, since aiokafka waits for both.
"""

import logging

from aiokafka.errors import KafkaError

from headstart.infra.kafka.broker import Broker
from headstart.infra.kafka.subscription_warnings import SubscriptionWarnings
from headstart.ingest.kafka.topics import Topics, uncreated
from headstart.schemas.errors import Unavailable
from headstart.schemas.profile import Profile
from headstart.schemas.subscriptions import SubscriptionInfo

log = logging.getLogger(__name__)


class TopicWatch:
    """Outlasts a consumer's runs, so that each warning is logged once."""

    def __init__(self, broker: Broker, subscription: SubscriptionInfo, warnings: SubscriptionWarnings) -> None:
        self._broker = broker
        self._subscription = subscription
        self._warnings = warnings
        self._inspected: set[str] = set()
        self._missing: set[str] = set()
        self._uncreated: list[str] = []

    @property
    def waits_for_a_topic(self) -> bool:
        """Whether a topic to read is missing, and the broker may not create it."""
        return bool(self._missing and self._uncreated)

    async def inspect(self, topics: Topics) -> None:
        subscription = self._subscription
        try:
            names = await topics.names()
            new = list(filter(subscription.reads, names - self._inspected))
            for warning in await topics.warnings(new, subscription.profile or Profile()):
                log.warning("%s", warning)
            lacks_some = not names.issuperset([*subscription.topics, *subscription.written_topics])
            warnings = uncreated(subscription, names, await topics.are_created()) if lacks_some else []
        except KafkaError as error:
            raise await self.reported(error) from error
        self._inspected, missing = names, set(subscription.topics) - names
        for topic in missing - self._missing:
            log.warning("subscription %r is waiting for the topic %r to exist", subscription.name, topic)
        for warning in [each for each in warnings if each not in self._uncreated]:
            log.warning("subscription %r: %s", subscription.name, warning)
        self._missing, self._uncreated = missing, warnings
        await self._warnings.report_topics(warnings)

    async def reported(self, error: KafkaError) -> Unavailable:
        """Stores the failure as the subscription's warning, and gives the error to raise."""
        message = f"Kafka at {self._broker.address} is unavailable: {self._broker.unreachable(error)}"
        await self._warnings.report_topics([message])
        return Unavailable(message)
