"""Tells the store which of a consumer's partitions are paused, and whose prices each has.

A symbol's two partitions may be read by two workers, so only there can the two be seen together.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping

from headstart.infra.kafka.subscription_warnings import PartitionReport, SubscriptionWarnings
from headstart.ingest.kafka.poll import Poll
from headstart.schemas.records import Headline

log = logging.getLogger(__name__)

SESSIONS_A_PARTITION = 20_000


class PartitionReports:
    def __init__(self, warnings: SubscriptionWarnings) -> None:
        self._warnings = warnings
        self._sessions: defaultdict[str, set[str]] = defaultdict(set)
        self._written: dict[str, tuple[str | None, int]] = {}
        self._logged: set[str] = set()

    def note(self, poll: Poll) -> None:
        """Headlines may come on any partition."""
        sources = [each.source for each in poll.messages]
        for session_id, entries in poll.addressed.items():
            for source in {sources[number] for number, _, record in entries if type(record) is not Headline}:
                if len(self._sessions[source]) < SESSIONS_A_PARTITION:
                    self._sessions[source].add(session_id)

    def forget_written(self) -> None:
        """Another worker may have had the partitions meanwhile."""
        self._written = {}

    async def write(self, sources: Iterable[str], paused: Mapping[str, str]) -> None:
        now = {source: (paused.get(source), len(self._sessions[source])) for source in sources}
        reports = {
            source: PartitionReport(paused=state[0], sessions=sorted(self._sessions[source]))
            for source, state in now.items()
            if state != self._written.get(source)
        }
        if not reports:
            return
        await self._warnings.report_partitions(reports)
        self._written |= now
        for topic, warning in (await self._warnings.splits()).items():
            if topic not in self._logged:
                self._logged.add(topic)
                log.warning("%s", warning)
