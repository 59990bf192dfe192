"""Counts and logs what became of each alert's firings on each channel, and reports that to the store."""

import logging
from collections import defaultdict
from collections.abc import Sequence, Set
from datetime import UTC, datetime

from headstart.alerts.book import AlertBook
from headstart.alerts.definitions import Alerts, Report
from headstart.infra.process import metrics
from headstart.infra.store.base import Store
from headstart.schemas.alerts import Channel, Deliveries
from headstart.schemas.errors import HeadstartError

log = logging.getLogger(__name__)

# A failure that repeats is logged again only after so long without it.
QUIET_SECONDS = 60


class DeliveryCounts:
    def __init__(self, store: Store, book: AlertBook, worker: str) -> None:
        self._store, self._book, self._worker = store, book, worker
        self._counts: defaultdict[tuple[str, Channel], Deliveries] = defaultdict(Deliveries)
        self._reported_in: int | None = None
        self._unreported = False

    def pending(self, alert: str, channel: Channel, change: int) -> None:
        self._changing(alert, channel).pending += change
        metrics.ALERTS_PENDING.inc(change)

    def delivered(self, alerts: Sequence[str], channel: Channel) -> None:
        """Takes the alert's name for each firing of a batch."""
        metrics.ALERT_DELIVERIES.labels(channel, "delivered").inc(len(alerts))
        for alert in alerts:
            self._changing(alert, channel).delivered += 1

    def failed(self, alerts: Set[str], channel: Channel, error: BaseException) -> None:
        foreseen = isinstance(error, HeadstartError)
        reason, now = str(error) if foreseen else f"an internal error ({type(error).__name__})", datetime.now(UTC)
        metrics.ALERT_DELIVERIES.labels(channel, "failed").inc()
        for alert in alerts:
            count = self._changing(alert, channel)
            if count.last_error != reason or (now - (count.last_error_at or now)).total_seconds() > QUIET_SECONDS:
                message = "alert %r was not delivered to its %s, and will be tried again: %s"
                log.warning(message, alert, channel, reason, exc_info=None if foreseen else error)
            count.failures, count.last_error, count.last_error_at = count.failures + 1, reason, now

    def abandoned(self, alert: str, channel: Channel, more: int, reason: str) -> None:
        count, reason = self._changing(alert, channel), f"firings were given up, as {reason}"
        if count.last_error != reason:
            log.error("of alert %r and its %s, %s", alert, channel, reason)
        count.abandoned, count.last_error, count.last_error_at = count.abandoned + more, reason, datetime.now(UTC)
        metrics.ALERT_DELIVERIES.labels(channel, "abandoned").inc(more)

    async def report(self) -> None:
        """Also runs after a start and a loss of writes, when the store has an older report or none."""
        for key in [key for key, count in self._counts.items() if not count.pending and not self._book.has(key[0])]:
            del self._counts[key]
            self._unreported = True
        if self._unreported or self._reported_in != self._store.generation:
            report = Report()
            for (name, channel), count in self._counts.items():
                report.setdefault(name, {})[channel] = count
            generation, self._reported_in, self._unreported = self._store.generation, None, False
            await Alerts(self._store).report(self._worker, report)
            self._reported_in = generation

    def _changing(self, alert: str, channel: Channel) -> Deliveries:
        self._unreported = True
        return self._counts[alert, channel]
