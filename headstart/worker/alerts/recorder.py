"""Writes one session's history and alerts in the same step as the commit or the publication that causes them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import orjson
from pydantic import TypeAdapter, ValidationError

from headstart.alerts.book import AlertBook
from headstart.alerts.outbox import Holding, Outbox, Pending
from headstart.infra.process import metrics
from headstart.infra.store.base import Lease, Publication, Store
from headstart.infra.store.journal import Journal, Journaled, Retention, now_as_number
from headstart.schemas.alerts import Channel
from headstart.schemas.answers import Answer
from headstart.schemas.events import AlertEvent, AnswerEvent
from headstart.schemas.history import Kind
from headstart.schemas.records import Headline
from headstart.schemas.sessions import Checkpoint
from headstart.sessions.alerts.monitor import MAX_FIRINGS, Monitor, model_inputs
from headstart.sessions.alerts.rule import Firing, Rule
from headstart.sessions.answers import history_rows
from headstart.sessions.answers.changes import Changes, Last
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.standing import Known
from headstart.sessions.state.append import Arrival
from headstart.sessions.state.mutations import keeps_questions

log = logging.getLogger(__name__)

# In the units of `Expression.work`. About 20 ms, if every other moment fires.
WORK_ON_THE_LOOP = 200_000
MOMENT_WORK = 500
ADDED_AT_ONCE = 1000
_LAST = TypeAdapter(dict[str, Last])
_OUTBOX_NAME = TypeAdapter(tuple[int, Channel])

Judged = Sequence[tuple[Headline | None, Mapping[str, Answer]]]
"""Headlines in the order of their commits, each with the answers about it by name."""


@dataclass(frozen=True)
class Alerting:
    """What the recorders of a tenant's sessions share."""

    store: Store
    book: AlertBook
    outbox: Outbox
    retention: Retention
    symbol_of: Callable[[Checkpoint], str]


class Recorder:
    """Its writes go one at a time, so that the stored marks never go back."""

    def __init__(self, alerting: Alerting, lease: Lease, state: Checkpoint, found: Journaled) -> None:
        self._alerting, self._holding, self._state = alerting, Holding(lease), state
        self._monitor, self._number = Monitor(state, found.marks), found.newest_number
        last: dict[str, Last] = {}
        with suppress(ValidationError):
            last = _LAST.validate_json(found.marks.get("answers", "{}"))
        self._changes = Changes(state.version, last)
        self._lock = asyncio.Lock()
        self._oldest_publishable = 0
        self._journal = Journal(alerting.retention)
        """What the store is not known to have. A publication that failed leaves it for the next write."""
        self._unsent: list[Pending] = []

    @classmethod
    async def load(cls, alerting: Alerting, lease: Lease, state: Checkpoint, *, stored: bool) -> "Recorder":
        """Takes up what earlier owners left, and has their undelivered alerts sent."""
        found = await alerting.store.journaled(lease.session) if stored else Journaled({}, {}, 0)
        recorder = cls(alerting, lease, state, found)
        if found.outbox:
            recorder._unsent, damaged = await asyncio.to_thread(recorder._read_outbox, found.outbox)
            if damaged:
                log.error("%d undelivered alert(s) of session %r are damaged, and are dropped", len(damaged), state.id)
                await alerting.store.delivered([(lease.session, name) for name in damaged])
            await recorder._hand_to_outbox()
        return recorder

    @property
    def unjudged(self) -> list[Headline]:
        return self._monitor.unjudged

    def awaited(self, state: Checkpoint) -> set[str | None]:
        """Names the answers about the window that alerts wait for. The trend is None."""
        return model_inputs(self._rules(state), state)

    def end(self) -> None:
        """A deleted session has no next owner, so what it still has to deliver stays with this worker."""
        self._holding.passed_on = self._state.exists

    @asynccontextmanager
    async def committing(
        self, after: Checkpoint, arrivals: Sequence[Arrival], events: Sequence[AnswerEvent], *, new_trust: bool
    ) -> AsyncIterator[Journal | None]:
        """Gives the journal to commit with, and completes the events. After a failure the session must be dropped."""
        async with self._lock:
            before, rules = self._state, self._rules(after) if after.exists else []
            if new_trust or not keeps_questions(before, after):
                self._oldest_publishable = after.version
            self._changes.commit(before, after, new_trust=new_trust)
            if after.version != before.version:
                await self._fire(
                    after,
                    rules,
                    len(arrivals),
                    lambda: self._monitor.commit(rules, after, arrivals, new_trust=new_trust),
                )
            self._record(events)
            yield self._journal if after.exists and self._journal else None
            self._state = after
            await self._written()

    async def publish(
        self,
        state: Checkpoint,
        stored: Mapping[str, str],
        events: Sequence[AnswerEvent],
        *,
        complete: bool,
        known: Known,
        judged: Judged = (),
    ) -> Publication:
        """Publishes, and completes the events. `known` has all the answers to this version so far."""
        async with self._lock:
            if state.version < self._oldest_publishable:
                return Publication.REFUSED
            rules, monitor = self._rules(state), self._monitor

            def look() -> list[Firing]:
                firings = [each for headline, of in judged for each in monitor.judged(rules, headline, _results(of))]
                return firings + monitor.answered(rules, state, known)

            self._record(events)
            await self._fire(self._state if judged else state, rules, monitor.waiting_records * bool(judged), look)
            lease, journal = self._holding.lease, self._journal or None
            outcome = await self._alerting.store.publish(
                lease, state.version, stored, complete=complete, journal=journal
            )
            if outcome is not Publication.REFUSED:
                await self._written()
            return outcome

    def _rules(self, state: Checkpoint) -> Sequence[Rule]:
        return self._alerting.book.watching(state.id, state.templates)

    def _record(self, events: Sequence[AnswerEvent]) -> None:
        if new := [event for event in events if self._changes.explain(event)]:
            self._add_row("answer", history_rows.row_of(new))
            self._journal.marks["answers"] = orjson.dumps(self._changes.last, default=tuple).decode()

    async def _fire(
        self, state: Checkpoint, rules: Sequence[Rule], records: int, look: Callable[[], list[Firing]]
    ) -> None:
        def fire() -> None:
            if firings := look():
                symbol = self._alerting.symbol_of(state)
                for firing in firings:
                    self._add_firing(firing, state, symbol)
                metrics.ALERTS_FIRED.inc(len(firings))
            self._journal.marks |= self._monitor.changed_marks()

        if (records + 1) * sum(rule.expression.work + MOMENT_WORK for rule in rules) > WORK_ON_THE_LOOP:
            await asyncio.to_thread(fire)
        else:
            fire()
        for name, count in self._monitor.dropped.items():
            self._alerting.outbox.note_lost(name, count, f"one batch had more than {MAX_FIRINGS:,} firings")
        self._monitor.dropped.clear()

    def _add_firing(self, firing: Firing, state: Checkpoint, symbol: str) -> None:
        rule, number = firing.rule, self._next_number()
        past = firing.time.timestamp() < rule.since
        body = AlertEvent(
            id=firing.id,
            name=rule.name,
            session=state.id,
            symbol=symbol,
            time=firing.time,
            as_of=firing.as_of,
            version=state.version,
            when=rule.alert.when,
            inputs=firing.inputs,
            basis=firing.result.basis,
            reason=firing.result.reason,
            headline=firing.headline,
            past=past,
        ).model_dump_json()
        self._add_row("alert", body, number)
        for channel in rule.alert.channels(past=past):
            self._unsent.append(pending := Pending(self._holding, number, channel, rule.name, firing.id, body))
            self._journal.outbox[pending.key[1]] = body

    def _add_row(self, kind: Kind, row: str, number: int | None = None) -> None:
        if all(self._alerting.retention):
            self._journal.rows.setdefault(kind, []).append((number or self._next_number(), row))

    def _next_number(self) -> int:
        self._number = max(self._number + 1, now_as_number())
        return self._number

    async def _written(self) -> None:
        if self._journal:
            self._journal = Journal(self._alerting.retention)
        if self._unsent:
            await self._hand_to_outbox()

    async def _hand_to_outbox(self) -> None:
        unsent, self._unsent = self._unsent, []
        for start in range(0, len(unsent), ADDED_AT_ONCE):
            if start:
                await asyncio.sleep(0)
            self._alerting.outbox.add(unsent[start : start + ADDED_AT_ONCE])

    def _read_outbox(self, outbox: Mapping[str, str]) -> tuple[list[Pending], list[str]]:
        found, damaged = [], []
        for name, body in outbox.items():
            try:
                number, channel = _OUTBOX_NAME.validate_python(name.split(":"))
                event = AlertEvent.model_validate_json(body)
                found.append(Pending(self._holding, number, channel, event.name, event.id, body))
            except ValidationError:
                damaged.append(name)
        found.sort(key=lambda pending: pending.number)
        self._number = max([self._number, *(pending.number for pending in found[-1:])])
        return found, damaged


def _results(answers: Mapping[str, Answer]) -> dict[str, Result]:
    return {name: Result.of_answer(answer) for name, answer in answers.items()}
