"""Keeps track of the alerts that cannot fire, and tells an alert's own channels once when that begins.

Each worker reports on its sessions. An alert is blocked if it can fire for none of any worker's. A sample, which shows
that a channel works, goes the same way as that notice: it is no firing, and is not kept.
"""

import asyncio
import logging
import math
import time
import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import orjson
from pydantic import BaseModel

from headstart.alerts import obstacles
from headstart.alerts.book import AlertBook
from headstart.alerts.channels import Channels, Message
from headstart.alerts.webhooks import Gone, Refused
from headstart.infra.process.logs import warn_once
from headstart.infra.store.base import Store
from headstart.infra.tasks import clock
from headstart.schemas.alerts import Alert, Channel, StoredAlert
from headstart.schemas.base import digest, parsed
from headstart.schemas.errors import HeadstartError, Unavailable
from headstart.schemas.events import AlertBlocked, AlertEvent, one_line
from headstart.sessions.core import State

log = logging.getLogger(__name__)

REPORTS, TABLE = "alert-reports", "alert-health"
SAMPLE_SESSION = "sample"
SESSIONS_A_TURN = 64
# A feed that hovers at the limit of its certificate would otherwise send a notice every few stories.
NOTICE_SECONDS = 3600
# Less than a gateway waits for a worker.
SEND_SECONDS = 18
# After a worker has gone, nobody reports on its sessions until others have taken them on.
SETTLE_SECONDS = 15


class Health(BaseModel):
    alert: str
    """Its id, which is new when the alert starts afresh."""
    blocked: str | None
    notice: AlertBlocked | None = None
    untold: list[Channel] = []


async def blocked(store: Store) -> dict[str, Health]:
    return {name: each for name, row in (await store.table(TABLE)).items() if (each := parsed(Health, row))}


def sample(name: str, alert: Alert) -> AlertEvent:
    now = datetime.now(UTC)
    return AlertEvent(
        id=f"msg_{uuid.uuid4().hex}",
        name=name,
        session=SAMPLE_SESSION,
        symbol=SAMPLE_SESSION,
        time=now,
        as_of=None,
        version=0,
        when=alert.when,
        inputs={},
        basis="no_data",
        reason="It is a sample.",
        headline=None,
        test=True,
        text=one_line(f"This is a test of the alert {name}, which fires when this turns true: {alert.when}"),
    )


class HealthWatch:
    def __init__(self, store: Store, book: AlertBook, channels: Channels, worker: str) -> None:
        self._store = store
        self._book = book
        self._channels = channels
        self._worker = worker
        self._reported: object = None
        self._unsettled_until = -math.inf
        self._left_alone: dict[str, float] = {}

    async def report(self, sessions: Sequence[State]) -> None:
        """Stores, for each alert that needs more than bars, why it cannot fire here. An empty text says that it can."""
        needs = {name: obstacles.needs_of(each.rule.expression.text) for name, each in self._book.entries.items()}
        found: dict[str, str] = {}
        by_plan: dict[object, str | None] = {}
        undecided = {
            name
            for name, each in needs.items()
            if (each.answers or each.calendar or each.day) and not self._book.entries[name].stored.alert.paused
        }
        for count, session in enumerate(sessions, 1):
            if not undecided:
                break
            state = session.checkpoint
            for rule in self._book.watching(state.id, state.templates) if state.exists else ():
                if rule.name in undecided:
                    if (key := (rule.name, session.plan)) not in by_plan:
                        by_plan[key] = obstacles.in_plan(needs[rule.name], state, session.plan)
                    found[rule.id] = by_plan[key] or obstacles.in_session(needs[rule.name], state, session.plan) or ""
                    undecided -= set() if found[rule.id] else {rule.name}
            if not count % SESSIONS_A_TURN:
                await asyncio.sleep(0)
        if (report := (found, self._store.generation)) != self._reported and (found or self._reported):
            await self._store.put(REPORTS, {self._worker: orjson.dumps(found).decode()})
            self._reported = report

    async def conclude(self) -> None:
        """One worker does this for all. A notice is sent again until its channel has taken it."""
        if not self._book.entries and not self._reported:
            return
        reports, held = await self._reports(), await blocked(self._store)
        if gone := [name for name in held if not self._book.has(name)]:
            await self._store.delete(TABLE, gone)
        for name, (stored, _) in self._book.entries.items():
            reasons = [each[stored.id] for each in reports if stored.id in each]
            before = held.get(name) if name in held and held[name].alert == stored.id else None
            if not reasons:
                continue
            now = (before or Health(alert=stored.id, blocked=None)).model_copy(update={"blocked": min(reasons) or None})
            recent = now.notice and time.time() - now.notice.time.timestamp() < NOTICE_SECONDS
            if now.blocked and before and not before.blocked and not recent:
                moment = datetime.now(UTC)
                notice_id = f"msg_{digest(stored.id, moment.isoformat())}"
                text = one_line(f"The alert {name} can no longer fire. {now.blocked}")
                now.notice = AlertBlocked(
                    id=notice_id, name=name, time=moment, when=stored.alert.when, reason=now.blocked, text=text
                )
                now.untold = list(stored.alert.addresses)
                log.warning("alert %r can no longer fire. %s", name, now.blocked)
            if now != before:
                await self._store.put(TABLE, {name: now.model_dump_json()})
            held[name] = now
        await asyncio.gather(*(self._tell(name, each) for name, each in held.items() if each.untold))

    async def _reports(self) -> list[Mapping[str, str]]:
        if not (rows := await self._store.table(REPORTS)):
            return []
        alive = {worker.address for worker in await self._store.workers()}
        if gone := list(rows.keys() - alive - {self._worker}):
            await self._store.delete(REPORTS, gone)
            self._unsettled_until = clock.now() + SETTLE_SECONDS
        if clock.now() < self._unsettled_until:
            return []
        return [orjson.loads(row) for worker, row in rows.items() if worker not in gone]

    async def send_sample(self, name: str, channel: Channel) -> list[str]:
        """Sends a sample firing, once. Gives the reason if its channel did not take it."""
        await self._book.reload()
        entry = self._book.entries.get(name)
        if not entry or channel not in entry.stored.alert.addresses:
            return ["the alert has just been changed"]
        try:
            await self._send(entry.stored, channel, sample(name, entry.stored.alert))
        except HeadstartError as error:
            return [str(error)]
        return []

    async def _send(self, stored: StoredAlert, channel: Channel, event: AlertEvent | AlertBlocked) -> None:
        message = Message(getattr(event, "session", ""), event.id, event.model_dump_json(), stored.secret)
        try:
            async with (
                asyncio.timeout(SEND_SECONDS),
                self._channels.open(channel, stored.alert.addresses[channel]) as send,
            ):
                await send([message])
        except TimeoutError:
            raise Unavailable(f"there was no reply within {SEND_SECONDS} s") from None

    async def _tell(self, name: str, health: Health) -> None:
        if not (entry := self._book.entries.get(name)) or not health.notice:
            return
        for channel in list(health.untold):
            address = entry.stored.alert.addresses.get(channel)
            if address in self._left_alone and clock.now() < self._left_alone[address]:
                continue
            try:
                if health.blocked and address is not None:
                    await self._send(entry.stored, channel, health.notice)
            except HeadstartError as error:
                warn_once(f"cannot tell the {channel} of alert {name!r} that it can no longer fire: {error}")
                if address and isinstance(error, Refused):
                    self._left_alone[address] = clock.now() + error.wait_seconds
                if not isinstance(error, Gone):
                    continue
            health.untold = [each for each in health.untold if each != channel]
            await self._store.put(TABLE, {name: health.model_dump_json()})
