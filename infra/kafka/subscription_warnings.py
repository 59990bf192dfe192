"""What workers have found wrong with a subscription's topics and partitions, kept where a gateway can read it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress

from pydantic import BaseModel

from headstart.infra.kafka.subscription_tables import table_of
from headstart.infra.kafka.waiting_letters import WaitingLetters, is_full
from headstart.infra.store.base import Store
from headstart.schemas.base import parsed
from headstart.schemas.sessions import MAX_STANDING
from headstart.schemas.subscriptions import StoredSubscription

# No topic:partition is called so.
TOPICS_ROW = "topics"
LETTERS_ROW = "letters"
CROWDED_ROW = "crowded"
# Letters that have waited this long are worth a warning, even before a write has failed.
LETTER_SECONDS = 10
FIRST_LOOK_SECONDS = 3
POLL_SECONDS = 0.05
NAMED = 5


class RevisionReport(BaseModel):
    """Warnings that hold for one revision of the subscription."""

    revision: int
    warnings: list[str]


class PartitionReport(BaseModel):
    paused: str | None
    """Why the partition is paused, if it is."""
    sessions: list[str]
    """The sessions that have had prices from it since its worker began to read it."""


class SubscriptionWarnings:
    def __init__(self, store: Store, stored: StoredSubscription) -> None:
        self._store = store
        self._table = table_of(stored, "warnings")
        self._revision = stored.revision
        self._letters = WaitingLetters(store, stored)

    async def report_topics(self, warnings: list[str]) -> None:
        row = RevisionReport(revision=self._revision, warnings=warnings).model_dump_json()
        if row != await self._store.row(self._table, TOPICS_ROW):
            await self._store.put(self._table, {TOPICS_ROW: row})

    async def report_partitions(self, reports: Mapping[str, PartitionReport]) -> None:
        await self._store.put(self._table, {source: each.model_dump_json() for source, each in reports.items()})

    async def report_crowded(self, sessions: Collection[str]) -> None:
        """Takes the sessions that had no room for all of the subscription's standing queries."""
        warning = (
            f"{len(sessions)} session(s) lack some of its standing queries, since a session can have {MAX_STANDING}: "
            f"{', '.join(sorted(sessions)[:NAMED])}"
        )
        report = RevisionReport(revision=self._revision, warnings=[warning] if sessions else [])
        await self._store.put(self._table, {CROWDED_ROW: report.model_dump_json()})

    async def report_letters(self, failure: str | None) -> None:
        if failure:
            await self._store.put(self._table, {LETTERS_ROW: failure})
        else:
            await self._store.delete(self._table, [LETTERS_ROW])

    async def all(self) -> list[str]:
        reports = await self._partitions()
        paused = [f"{source} is paused: {each.paused}" for source, each in reports.items() if each.paused]
        revised = [each for row in (TOPICS_ROW, CROWDED_ROW) for each in await self._of_revision(row) or ()]
        return [*revised, *paused, *await self._of_letters(), *_splits(reports).values()]

    async def of_topics_once_seen(self) -> list[str]:
        """Waits a little for a worker's first look at the topics of a subscription that has just been stored."""
        found = None
        if any(worker.kafka for worker in await self._store.workers()):
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_LOOK_SECONDS):
                    while (found := await self._of_revision(TOPICS_ROW)) is None:  # noqa: ASYNC110 (another process writes it)
                        await asyncio.sleep(POLL_SECONDS)
        return found or []

    async def splits(self) -> dict[str, str]:
        """Gives a warning for each topic that has one session's prices on several partitions."""
        return _splits(await self._partitions())

    async def _of_revision(self, row: str) -> list[str] | None:
        report = parsed(RevisionReport, await self._store.row(self._table, row))
        return report.warnings if report and report.revision == self._revision else None

    async def _of_letters(self) -> list[str]:
        labels = list((await self._letters.labels()).values())
        failure = await self._store.row(self._table, LETTERS_ROW)
        if not labels or not (failure or time.time() - labels[0].since > LETTER_SECONDS):
            return []
        full = ", which takes no more, so reading stops at the next" if is_full(labels) else ""
        count = sum(label.letters for label in labels)
        return [f"{count} dead letter(s) wait in the store{full}: {failure or 'their topic has not taken them yet'}"]

    async def _partitions(self) -> dict[str, PartitionReport]:
        rows = sorted((await self._store.table(self._table)).items())
        return {source: report for source, row in rows if (report := parsed(PartitionReport, row))}


def _splits(reports: Mapping[str, PartitionReport]) -> dict[str, str]:
    partitions: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for source, report in reports.items():
        topic, _, number = source.rpartition(":")
        for session in report.sessions:
            partitions[topic, session].append(number)
    split: defaultdict[str, list[str]] = defaultdict(list)
    for (topic, session), numbers in partitions.items():
        if len(numbers) > 1:
            split[topic].append(f"{session} ({', '.join(numbers)})")
    return {
        topic: f"topic {topic!r} has the prices of {len(found)} session(s) on several partitions, between which Kafka "
        f"keeps no order: {', '.join(found[:NAMED])}. Key messages by symbol, and give all producers one partitioner "
        "(ours is --kafka-partitioner)"
        for topic, found in split.items()
    }
