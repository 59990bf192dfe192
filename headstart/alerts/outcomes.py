"""Notes what becomes of a worker's firings, and adds that to the ledger in batches."""

import logging
import secrets
from collections import Counter
from collections.abc import Callable, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import orjson

from headstart.alerts import firings, ledger
from headstart.alerts.book import AlertBook
from headstart.alerts.definitions import Alerts
from headstart.alerts.ledger import WAITING, Counts, Held, Ledger, Logged, count_in, key_of, number_in, tally
from headstart.infra.process import metrics
from headstart.infra.store.base import Store
from headstart.infra.tasks import clock
from headstart.schemas.alerts import Channel, Delivery
from headstart.schemas.errors import HeadstartError

log = logging.getLogger(__name__)

# A failure that repeats is logged again only after so long without it.
QUIET_SECONDS = 60
BATCHES_REMEMBERED = 64
PAST = Delivery(state="past", reason="it is about a time before its alert was made, and the alert has no deliver_past")


class Fired(NamedTuple):
    """A firing, whatever its channel."""

    number: int
    session: str
    alert: str
    body: str

    @property
    def past(self) -> bool:
        return bool(orjson.loads(self.body).get("past"))


class _Noted(NamedTuple):
    firing: Fired
    due: list[Channel]
    """The channels that it was meant for. One whose copy is damaged then shows as unknown."""
    outcomes: dict[Channel, Delivery]


@dataclass
class _Batch:
    """What has happened since the last write. It keeps only as many firings as can reach the log."""

    id: str = field(default_factory=lambda: secrets.token_hex(6))
    firings: dict[str, _Noted] = field(default_factory=dict)
    ended: ledger.Ended = field(default_factory=dict)
    counts: Counts = field(default_factory=dict)
    pending: dict[str, dict[Channel, int]] = field(default_factory=dict)
    """All that the worker had pending at the batch's end."""


class Outcomes:
    def __init__(self, store: Store, book: AlertBook, worker: str, holds: Callable[[str, int, Channel], bool]) -> None:
        """`holds` says, of a session, a number and a channel, whether this worker still answers for that firing."""
        self._store = store
        self._book = book
        self._worker = worker
        self._holds = holds
        self._pending = Counter[tuple[str, Channel]]()
        self._batch = _Batch()
        self._unsaved: _Batch | None = None
        self._saved_in: int | None = None
        self._quiet_until: dict[tuple[str, Channel, str], float] = {}

    def waiting(self, firing: Fired, channel: Channel) -> None:
        self._noted(firing)
        self._pending[firing.alert, channel] += 1
        metrics.ALERTS_PENDING.inc()

    def released(self, firing: Fired, channel: Channel) -> None:
        """Notes that this worker no longer has the firing, which may be another's to deliver."""
        self._noted(firing)
        self._pending[firing.alert, channel] -= 1
        metrics.ALERTS_PENDING.dec()

    def ended(self, firing: Fired, channel: Channel, outcome: Delivery) -> None:
        noted, ended = self._noted(firing), self._batch.ended
        noted.outcomes[channel] = outcome
        ended[key_of(firing.number, firing.session), channel] = outcome, noted.due
        if len(ended) > 2 * ledger.MOST_ENDED:
            self._batch.ended = {key: ended[key] for key in sorted(ended)[-ledger.MOST_ENDED :]}
        self.count(firing.alert, channel, outcome)
        # Only the stream gets a past firing, so its end also stands for the channels that never did.
        if channel == "stream" and (entry := self._book.entries.get(firing.alert)):
            alert = entry.stored.alert
            if (withheld := alert.addresses.keys() - alert.channels(past=True)) and firing.past:
                for other in withheld:
                    if not self._holds(firing.session, firing.number, other):
                        self.ended(firing, other, PAST)

    def count(self, alert: str, channel: Channel, outcome: Delivery, more: int = 1) -> None:
        tally(self._batch.counts, alert, channel, outcome, more)
        if outcome.state in ("delivered", "abandoned"):
            metrics.ALERT_DELIVERIES.labels(channel, outcome.state).inc(more)
        if outcome.state == "abandoned":
            given_up = f"firings were given up, as {outcome.reason}"
            if self._trouble(alert, channel, given_up):
                log.error("of alert %r and its %s, %s", alert, channel, given_up)
        if outcome.state == "past" and self._is_news(alert, channel, "past"):
            log.info("a firing of alert %r was not sent to its %s, as %s", alert, channel, outcome.reason)

    def failed(self, alerts: Set[str], channel: Channel, error: BaseException) -> None:
        foreseen = isinstance(error, HeadstartError)
        reason = str(error) if foreseen else f"an internal error ({type(error).__name__})"
        metrics.ALERT_DELIVERIES.labels(channel, "failed").inc()
        for alert in alerts:
            count_in(self._batch.counts, alert, channel).failures += 1
            if self._trouble(alert, channel, reason):
                message = "alert %r was not delivered to its %s, and will be tried again: %s"
                log.warning(message, alert, channel, reason, exc_info=None if foreseen else error)

    async def save(self) -> None:
        """Returns once all that was noted is stored. A start and a loss of writes also call for a write."""
        if self._unsaved:
            await self._write(self._unsaved)
        if self._batch.firings or self._batch.counts or self._saved_in != self._store.generation:
            batch = self._batch
            self._batch = _Batch()
            self._pending = +self._pending
            for (alert, channel), count in self._pending.items():
                batch.pending.setdefault(alert, {})[channel] = count
            self._quiet_until = {key: until for key, until in self._quiet_until.items() if until > clock.now()}
            await self._write(batch)

    def _noted(self, firing: Fired) -> _Noted:
        noted = self._batch.firings
        key = key_of(firing.number, firing.session)
        if key not in noted:
            if len(noted) >= 2 * ledger.MOST_FIRINGS:
                noted = self._batch.firings = {each: noted[each] for each in ledger.newest(noted)}
            entry = self._book.entries.get(firing.alert)
            noted[key] = _Noted(firing, entry.stored.alert.channels(past=firing.past) if entry else [], {})
        return noted[key]

    def _trouble(self, alert: str, channel: Channel, reason: str) -> bool:
        """Keeps a channel's last error, and says whether to log it."""
        count = count_in(self._batch.counts, alert, channel)
        count.last_error = reason
        count.last_error_at = datetime.now(UTC)
        return self._is_news(alert, channel, reason)

    def _is_news(self, alert: str, channel: Channel, what: str) -> bool:
        quiet = self._quiet_until.get((alert, channel, what), -float("inf")) > clock.now()
        self._quiet_until[alert, channel, what] = clock.now() + QUIET_SECONDS
        return not quiet

    async def _write(self, batch: _Batch) -> None:
        self._unsaved = batch
        generation = self._store.generation
        alive = {worker.address for worker in await self._store.workers()}
        while True:
            found = await ledger.read(self._store)
            account, bodies = (found.ledger, {}) if found.ledger else await firings.first_ledger(self._store, found)
            if batch.id in account.batches:
                break
            account.workers = {worker: held for worker, held in account.workers.items() if worker in alive}
            bodies |= self._enter(batch, account)
            await self._forget_removed(account)
            kept = {key: body for key, body in bodies.items() if key in account.log}
            if await ledger.replace(self._store, found, account, kept):
                break
        await ledger.keep_ended(self._store, batch.ended)
        self._unsaved = None
        self._saved_in = generation

    def _enter(self, batch: _Batch, account: Ledger) -> dict[str, str]:
        """Adds a batch to a ledger, and gives the JSON of the firings that are new to it."""
        bodies = {}
        account.batches = [*account.batches, batch.id][-BATCHES_REMEMBERED:]
        account.add(batch.counts)
        for key, (firing, due, outcomes) in batch.firings.items():
            if key not in account.log:
                waiting = dict.fromkeys(due, WAITING)
                account.log[key] = Logged(alert=firing.alert, session=firing.session, outcomes=waiting)
                bodies[key] = firing.body
            for channel, outcome in outcomes.items():
                account.settle(key, channel, outcome)
        account.log = {key: account.log[key] for key in ledger.newest(account.log)}
        held = [
            (key, channel)
            for key, logged in account.log.items()
            for channel, outcome in logged.outcomes.items()
            if outcome == WAITING and self._holds(logged.session, number_in(key), channel)
        ]
        account.workers[self._worker] = Held(pending=batch.pending, logged=held)
        return bodies

    async def _forget_removed(self, account: Ledger) -> None:
        """A removed alert keeps its counts while the log has its firings, in case it is added again."""
        logged = {each.alert for each in account.log.values()}
        if unknown := {name for name in account.counts if name not in logged and not self._book.has(name)}:
            for name in unknown.difference(await Alerts(self._store).rows()):
                del account.counts[name]
