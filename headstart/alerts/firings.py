"""Reads the log: a tenant's firings, each with its outcome on each channel.

The ledger has the newest, except for the last moment's and those of a worker that was killed just then. Their
sessions' histories and outboxes have those, and the older ones.
"""

import asyncio
import heapq
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import orjson

from headstart.alerts import ledger
from headstart.alerts.definitions import Alerts
from headstart.alerts.ledger import DELIVERED, WAITING, Found, Ledger, Logged, key_of, number_in, tally
from headstart.infra.store.base import Store
from headstart.infra.tasks.pacing import Pacer
from headstart.schemas.alerts import CHANNELS, Channel, Delivery
from headstart.schemas.base import parsed
from headstart.schemas.errors import NotFound, UnreadableState
from headstart.schemas.events import AlertEvent
from headstart.schemas.history import FiringFilter, FiringList, LoggedFiring
from headstart.sessions.answers.history_rows import time_of

ROWS_A_READ = 200
SESSIONS_AT_ONCE = 16
# Format 2 kept no outcomes, but the number of each alert's newest firing that was dropped.
DROPS_TABLE = "alert-drops"
LOST = Delivery(state="unknown", reason="its stored copy was damaged, or was lost with its session")
NOT_KEPT = Delivery(state="unknown", reason="its outcome was not kept")
EVERY_FIRING = FiringFilter()

_InOutbox = defaultdict[str, set[Channel]]
"""By the firing's key in the log."""


async def page(store: Store, pacer: Pacer, wanted: FiringFilter = EVERY_FIRING) -> FiringList:
    """Gives a page of the log, newest first. A firing of which every copy is damaged is left out."""
    bodies = await _in_histories(store, pacer, wanted)
    if earlier := (await ledger.read(store)).ledger:
        logged = (await store.table(ledger.BODIES_TABLE)).items()
        bodies = {key: body for key, body in logged if key in earlier.log and _selects(wanted, key, body)} | bodies
    keys = ledger.newest(bodies)
    events = _parsed({key: bodies[key] for key in keys})
    in_outbox = await _in_outboxes(store, events)
    # Read after the outboxes, since a worker stores an outcome before it removes the firing.
    found = await ledger.read(store)
    account = found.ledger or await _inferred(store, found, events, in_outbox)
    alive = {worker.address for worker in await store.workers()}
    for key, channel in (pair for held in account.held_by(alive) for pair in held.logged):
        in_outbox[key].add(channel)
    outcomes = await ledger.ended_of(store, events.keys() - account.log.keys())
    outcomes |= {key: each.outcomes for key, each in account.log.items()}
    shown = [_shown(key, event, outcomes.get(key, {}), in_outbox[key]) for key, event in events.items()]
    return FiringList(firings=shown, next=keys[-1] if len(bodies) > len(keys) else None)


async def first_ledger(store: Store, found: Found) -> tuple[Ledger, dict[str, str]]:
    """Makes a ledger where there is none to read, from the sessions' histories. Also gives its firings' JSON."""
    held = await _in_histories(store, Pacer(), EVERY_FIRING)
    events = _parsed({key: held[key] for key in ledger.newest(held)})
    in_outbox = await _in_outboxes(store, events)
    bodies = {key: event.model_dump_json() for key, event in events.items()}
    return await _inferred(store, found, events, in_outbox), bodies


def _shown(key: str, event: AlertEvent, stored: Mapping[Channel, Delivery], held: set[Channel]) -> LoggedFiring:
    outcomes: dict[Channel, Delivery] = {}
    for channel in ["stream", *stored, *sorted(held)]:
        if stored.get(channel, WAITING) != WAITING:
            outcomes[channel] = stored[channel]
        else:
            outcomes[channel] = WAITING if channel in held else LOST if stored else NOT_KEPT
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


def _selects(wanted: FiringFilter, key: str, body: str) -> bool:
    if (wanted.next and key >= wanted.next) or wanted.session not in (None, key.partition(":")[2]):
        return False
    try:
        event = orjson.loads(body)
        return wanted.name in (None, event["name"]) and wanted.past in (None, event.get("past", False))
    except (ValueError, LookupError, TypeError):
        return False


def _parsed(bodies: Mapping[str, str]) -> dict[str, AlertEvent]:
    return {key: event for key, body in bodies.items() if (event := parsed(AlertEvent, body))}


async def _in_histories(store: Store, pacer: Pacer, wanted: FiringFilter) -> dict[str, str]:
    """Finds the JSON of the newest wanted firings in sessions' histories, by key: a page of them, and one more."""
    kept: list[tuple[str, str]] = []
    sessions = iter([wanted.session] if wanted.session else await store.sessions())
    end = number_in(wanted.next) if wanted.next else math.inf

    async def read_some() -> None:
        for session in sessions:
            start, more = 0, True
            while more and start <= end:
                # Once there are enough, only rows that are newer than the oldest of them need to be read.
                start = max(start, number_in(kept[0][0]) if len(kept) > ledger.MOST_FIRINGS else 0)
                rows = (await store.history(session, ["alert"], start, ROWS_A_READ))["alert"]
                await pacer.wait()
                for number, row in rows:
                    if _selects(wanted, key := key_of(number, session), row):
                        (heapq.heappushpop if len(kept) > ledger.MOST_FIRINGS else heapq.heappush)(kept, (key, row))
                    start = number + 1
                more = len(rows) == ROWS_A_READ

    await asyncio.gather(*(read_some() for _ in range(SESSIONS_AT_ONCE)))
    return dict(kept)


async def _in_outboxes(store: Store, events: Mapping[str, AlertEvent]) -> _InOutbox:
    found: _InOutbox = defaultdict(set)
    numbers = tuple(f"{number_in(key)}:" for key in events)
    for session in {event.session for event in events.values()}:
        for name in [each for each in (await store.journaled(session)).outbox if each.startswith(numbers)]:
            number, _, channel = name.partition(":")
            if re.fullmatch(CHANNELS, channel):
                found[key_of(int(number), session)].add(channel)
    return found
