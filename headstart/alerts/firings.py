"""Finds a tenant's newest firings in its sessions' histories, and which of them were delivered."""

import asyncio
import heapq
from contextlib import suppress
from typing import get_args

from headstart.alerts.definitions import Alerts
from headstart.infra.store.base import Store
from headstart.infra.tasks.pacing import Pacer
from headstart.schemas.alerts import Channel
from headstart.schemas.events import AlertEvent
from headstart.schemas.history import LoggedFiring
from headstart.sessions.answers.history_rows import time_of

MOST_FIRINGS = 100
ROWS_A_READ, SESSIONS_AT_ONCE = 200, 16


async def newest(store: Store, pacer: Pacer) -> list[LoggedFiring]:
    """Newest first. A damaged row is left out."""
    kept: list[tuple[int, str, str]] = []
    sessions = iter(await store.sessions())

    async def read_some() -> None:
        for session in sessions:
            start, more = 0, True
            while more:
                # Once there are enough, only rows that are newer than the oldest of them need to be read.
                start = max(start, kept[0][0] if len(kept) == MOST_FIRINGS else 0)
                rows = (await store.history(session, ["alert"], start, ROWS_A_READ))["alert"]
                await pacer.wait()
                for number, row in rows:
                    (heapq.heappushpop if len(kept) == MOST_FIRINGS else heapq.heappush)(kept, (number, session, row))
                    start = number + 1
                more = len(rows) == ROWS_A_READ

    await asyncio.gather(*(read_some() for _ in range(SESSIONS_AT_ONCE)))
    waiting: dict[tuple[int, str], list[Channel]] = {}
    for session in {session for _, session, _ in kept}:
        outbox = (await store.journaled(session)).outbox
        for number in (number for number, of, _ in kept if of == session):
            waiting[number, session] = [channel for channel in get_args(Channel) if f"{number}:{channel}" in outbox]
    # Read after the outboxes, since a worker notes a drop before it removes the firing.
    found, drops = [], await Alerts(store).drops()
    for number, session, row in sorted(kept, reverse=True):
        with suppress(ValueError):
            event, channels = AlertEvent.model_validate_json(row), waiting[number, session]
            delivered = not channels and number > drops.get(event.name, 0)
            found.append(LoggedFiring(**dict(event), published=time_of(number), waiting=channels, delivered=delivered))
    return found
