"""Reads the log: a tenant's newest firings, each with its outcome on each channel.

The ledger has them, except for the last moment's and those of a worker that was killed just then. Their sessions'
histories and outboxes have those.
"""

import asyncio
import heapq
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from headstart.alerts import ledger
from headstart.alerts.definitions import Alerts
from headstart.alerts.ledger import DELIVERED, WAITING, Found, Ledger, Logged, key_of, number_in, tally
from headstart.infra.store.base import Store
from headstart.infra.tasks.pacing import Pacer
from headstart.schemas.alerts import CHANNELS, MOST_CHANNELS, Channel, Delivery
from headstart.schemas.errors import NotFound, UnreadableState
from headstart.schemas.events import AlertEvent
from headstart.schemas.history import LoggedFiring
from headstart.sessions.answers.history_rows import time_of

ROWS_A_READ = 200
SESSIONS_AT_ONCE = 16
# Format 2 kept no outcomes, but the number of each alert's newest firing that was dropped.
DROPS_TABLE = "alert-drops"
LOST = Delivery(state="unknown", reason="its stored copy was damaged, or was lost with its session")
NOT_KEPT = Delivery(state="unknown", reason="its outcome was not kept")

_InOutbox = defaultdict[str, set[Channel]]
"""By the firing's key in the log."""


async def newest(store: Store, pacer: Pacer) -> list[LoggedFiring]:
    """Gives the log, newest first. A firing of which every copy is damaged is left out."""
    events = await _in_histories(store, pacer)
    sessions = {event.session for event in events.values()}
    if earlier := (await ledger.read(store)).ledger:
        sessions |= {logged.session for logged in earlier.log.values() if WAITING in logged.outcomes.values()}
    in_outbox = await _in_outboxes(store, sessions)
    # Read after the outboxes, since a worker stores an outcome before it removes the firing.
    found = await ledger.read(store)
    account = found.ledger or await _inferred(store, found, events, in_outbox)
    alive = {worker.address for worker in await store.workers()}
    for key, channel in (pair for held in account.held_by(alive) for pair in held.logged):
        in_outbox[key].add(channel)
    for key, body in (await store.table(ledger.BODIES_TABLE)).items():
        if key in account.log and key not in events:
            with suppress(ValueError):
                events[key] = AlertEvent.model_validate_json(body)
    return [_shown(key, events[key], account, in_outbox[key]) for key in ledger.newest(events)]


async def first_ledger(store: Store, found: Found) -> tuple[Ledger, dict[str, str]]:
    """Makes a ledger where there is none to read, from the sessions' histories. Also gives its firings' JSON."""
    events = await _in_histories(store, Pacer())
    in_outbox = await _in_outboxes(store, {event.session for event in events.values()})
    bodies = {key: event.model_dump_json() for key, event in events.items()}
    return await _inferred(store, found, events, in_outbox), bodies


def _shown(key: str, event: AlertEvent, account: Ledger, held: set[Channel]) -> LoggedFiring:
    stored = account.log[key].outcomes if key in account.log else {}
    outcomes: dict[Channel, Delivery] = {}
    for channel in ["stream", *stored, *sorted(held)]:
        if stored.get(channel, WAITING) != WAITING:
            outcomes[channel] = stored[channel]
        else:
            outcomes[channel] = WAITING if channel in held else LOST
    return LoggedFiring(
        **dict(event),
        published=time_of(number_in(key)),
        outcomes=outcomes,
        waiting=[channel for channel, outcome in outcomes.items() if outcome == WAITING],
        delivered=all(outcome == DELIVERED for outcome in outcomes.values()),
    )


async def _inferred(store: Store, found: Found, events: dict[str, AlertEvent], in_outbox: _InOutbox) -> Ledger:
    """In format 2, a firing that had left its outbox was delivered, unless it or a later one was dropped."""
    drops = {name: int(row) for name, row in (await store.table(DROPS_TABLE)).items() if row.isdecimal()}
    account = Ledger()
    alerts = {}
    for name in {event.name for event in events.values()}:
        with suppress(NotFound, UnreadableState):
            alerts[name] = (await Alerts(store).get(name)).alert
    for key, event in events.items():
        of_format_2 = found.row is None and "past" not in event.model_fields_set
        ended = DELIVERED if of_format_2 and number_in(key) > drops.get(event.name, 0) else NOT_KEPT
        due: list[Channel] = alerts[event.name].channels(past=event.past) if event.name in alerts else ["stream"]
        outcomes = dict.fromkeys(due, ended)
        outcomes |= dict.fromkeys(sorted(in_outbox[key]), WAITING)
        account.log[key] = Logged(alert=event.name, session=event.session, outcomes=outcomes)
        for channel, outcome in outcomes.items():
            tally(account.counts, event.name, channel, outcome)
    return account


async def _in_histories(store: Store, pacer: Pacer) -> dict[str, AlertEvent]:
    """Finds the newest firings that sessions' histories have, by their keys in the log."""
    kept: list[tuple[int, str, str]] = []
    sessions = iter(await store.sessions())

    async def read_some() -> None:
        for session in sessions:
            start, more = 0, True
            while more:
                # Once there are enough, only rows that are newer than the oldest of them need to be read.
                start = max(start, kept[0][0] if len(kept) == ledger.MOST_FIRINGS else 0)
                rows = (await store.history(session, ["alert"], start, ROWS_A_READ))["alert"]
                await pacer.wait()
                for number, row in rows:
                    push = heapq.heappushpop if len(kept) == ledger.MOST_FIRINGS else heapq.heappush
                    push(kept, (number, session, row))
                    start = number + 1
                more = len(rows) == ROWS_A_READ

    await asyncio.gather(*(read_some() for _ in range(SESSIONS_AT_ONCE)))
    events = {}
    for number, session, row in kept:
        with suppress(ValueError):
            events[key_of(number, session)] = AlertEvent.model_validate_json(row)
    return events


async def _in_outboxes(store: Store, sessions: Iterable[str]) -> _InOutbox:
    found: _InOutbox = defaultdict(set)
    for session in sessions:
        for name in heapq.nlargest(MOST_CHANNELS * ledger.MOST_FIRINGS, (await store.journaled(session)).outbox):
            number, _, channel = name.partition(":")
            if number.isdecimal() and re.fullmatch(CHANNELS, channel):
                found[key_of(int(number), session)].add(channel)
    return found
