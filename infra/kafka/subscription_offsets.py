"""Stores how far a subscription's consumers have read each partition."""

import logging
import uuid
from collections.abc import Iterable, Mapping

from headstart.infra.kafka.subscription_tables import table_of
from headstart.infra.store.base import Store
from headstart.schemas.base import restored
from headstart.schemas.errors import NewerFormat, UnreadableState
from headstart.schemas.subscriptions import ResumeOffset, StoredSubscription

log = logging.getLogger(__name__)


class SubscriptionOffsets:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read(self, stored: StoredSubscription) -> dict[str, ResumeOffset]:
        """Gives the resume offsets by topic:partition. A damaged one is left out, so its partition is read again."""
        found = {}
        for source, text in (await self._store.table(table_of(stored, "floors"))).items():
            try:
                found[source] = restored(ResumeOffset, text, f"the resume offset of {source}")
            except NewerFormat:
                raise
            except UnreadableState as error:
                log.warning("%s", error)
        return found

    async def write(self, stored: StoredSubscription, offsets: Mapping[str, ResumeOffset]) -> None:
        newest = {"format": ResumeOffset.model_fields["format"].default}
        rows = {name: each.model_copy(update=newest).model_dump_json() for name, each in offsets.items()}
        await self._store.put(table_of(stored, "floors"), rows)

    async def mark_zero_lag(self, stored: StoredSubscription, sources: Iterable[str]) -> None:
        """Notes that everything these partitions held, at some moment since their last mark, is committed."""
        if marks := dict.fromkeys(sources, uuid.uuid4().hex):
            await self._store.put(table_of(stored, "zero-lag"), marks)

    async def zero_lag_marks(self, stored: StoredSubscription) -> dict[str, str]:
        return await self._store.table(table_of(stored, "zero-lag"))
