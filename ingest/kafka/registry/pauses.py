"""Pauses a partition at its first message whose schema is not known yet, while the others are read on."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import IllegalStateError

from headstart.infra.kafka.broker import Broker
from headstart.infra.tasks.background import stop
from headstart.ingest.kafka.decoded import source_of
from headstart.ingest.kafka.fetching import Polled
from headstart.ingest.kafka.registry.framing import Decoder, Decoders, SchemaId, schema_ids
from headstart.schemas.errors import HeadstartError

if TYPE_CHECKING:
    from headstart.ingest.kafka.registry.client import Registry

log = logging.getLogger(__name__)

RETRY_SECONDS = 1


def registry_of(broker: Broker) -> "Registry | None":
    if not broker.schema_registry:
        return None
    from headstart.ingest.kafka.registry.client import Registry  # it needs the extra

    return Registry(broker)


class Pauses:
    def __init__(self, broker: Broker) -> None:
        self._registry = registry_of(broker)
        self._lookups: dict[TopicPartition, asyncio.Task[Decoders]] = {}
        self._one_at_a_time = asyncio.Lock()
        self.reasons: dict[str, str] = {}
        """Why the last look-up of a schema failed, by topic:partition."""

    def admit(self, consumer: AIOKafkaConsumer, fetched: Polled) -> tuple[Polled, Decoders]:
        """Gives the messages that can be decoded now. The rest are fetched again once their schemas have come."""
        if not self._registry:
            return fetched, {}
        admitted: Polled = {}
        decoders: dict[SchemaId, Decoder | str] = {}
        for partition, messages in fetched.items():
            ids = list(map(schema_ids, messages))
            needed = set(chain.from_iterable(ids))
            # A look-up's own result outlasts the registry's caches, so a partition always gets further.
            if lookup := self._lookups.pop(partition, None):
                decoders |= lookup.result()
            decoders |= self._registry.known(needed)
            if missing := needed - decoders.keys():
                first = next(place for place, its_own in enumerate(ids) if missing.intersection(its_own))
                consumer.pause(partition)
                consumer.seek(partition, messages[first].offset)
                looking = self._look_up(self._registry, consumer, partition, needed)
                self._lookups[partition], messages = asyncio.create_task(looking), messages[:first]
            if messages:
                admitted[partition] = messages
        return admitted, decoders

    async def clear(self) -> None:
        """Ends all pauses, for when the consumer gives up its partitions."""
        lookups, self._lookups = self._lookups, {}
        await stop(*lookups.values())
        self.reasons = {}

    async def _look_up(
        self, registry: "Registry", consumer: AIOKafkaConsumer, partition: TopicPartition, ids: Collection[SchemaId]
    ) -> Decoders:
        source = source_of(partition)
        while True:
            try:
                # Many partitions meet a new schema together, and only the first need ask for it.
                async with self._one_at_a_time:
                    decoders = await registry.decoders(ids)
                break
            except Exception as error:
                if str(error) != self.reasons.get(source):
                    log.warning("%s is paused: %s", source, error, exc_info=not isinstance(error, HeadstartError))
                self.reasons[source] = str(error)
            await asyncio.sleep(RETRY_SECONDS)
        if self.reasons.pop(source, None):
            log.info("%s is read again", source)
        with suppress(IllegalStateError):
            consumer.resume(partition)
        return decoders
