"""Delivers a tenant's firings at least once. Each stays in the store until its receiver has taken it.

Firings wait in lanes, each with a task and a connection of its own, so no receiver waits for another. A webhook has
several, and a session always uses the same, which keeps its order. Any other address has one.
"""

import asyncio
import math
import random
import zlib
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from headstart.alerts.book import AlertBook
from headstart.alerts.channels import FOR_PROGRAMS, SUMMARIZED_AT_ONCE, Channels, Message, Send
from headstart.alerts.ledger import DELIVERED
from headstart.alerts.outcomes import Fired, Outcomes
from headstart.alerts.webhooks import Gone, Refused
from headstart.infra.store.base import Lease, Store
from headstart.infra.store.journal import now_as_number
from headstart.infra.tasks import clock
from headstart.infra.tasks.background import in_background, repeat, stop
from headstart.schemas.alerts import Channel, Delivery
from headstart.schemas.errors import HeadstartError, Unavailable

WEBHOOK_LANES = 16
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 15
# A message that its receiver has refused so often goes to a lane of its own kind, and lets the later ones pass.
REFUSALS_IN_ORDER = 5
GIVE_UP_SECONDS = 3 * 86_400
MAX_PENDING = 200_000
IDLE_SECONDS = 60
SAVE_SECONDS = 0.25
REMOVED_AT_ONCE = 1000
CLOSING_SECONDS = 2
# People get so many messages in a row, and then one in so many seconds. All that has waited goes into it.
MESSAGES_IN_A_ROW, MESSAGE_SECONDS = 5, 15
# A message waits for a gap between firings, though not for long, so that one move of the market makes one message.
GAP_SECONDS, MOST_GAPS = 0.5, 6


@dataclass
class Holding:
    """The lease under which firings were made. They can outlast this worker's ownership of their session."""

    lease: Lease
    passed_on: bool = False
    """Whether another owner is to deliver what the store still has."""


@dataclass(eq=False, slots=True)
class Pending:
    holding: Holding
    number: int
    channel: Channel
    alert: str
    id: str
    body: str
    refusals: int = 0

    @property
    def key(self) -> tuple[str, str]:
        """Its session, and its name in that session's outbox."""
        return self.holding.lease.session, f"{self.number}:{self.channel}"

    @property
    def firing(self) -> Fired:
        return Fired(self.number, self.holding.lease.session, self.alert, self.body)


class _Address(NamedTuple):
    channel: Channel
    address: str
    lane: int


@dataclass
class _Lane:
    queue: deque[Pending] = field(default_factory=deque)
    arrived: asyncio.Event = field(default_factory=asyncio.Event)
    failures: int = 0
    not_before: float = -math.inf
    """When it may send again, by `clock`."""


class Outbox:
    def __init__(self, store: Store, book: AlertBook, channels: Channels, worker: str) -> None:
        self._store = store
        self._book = book
        self._channels = channels
        self._lanes: dict[_Address, _Lane] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._pending: dict[tuple[str, str], Pending] = {}
        self._done: dict[tuple[str, str], None] = {}
        """The firings that need no more delivery, and are still in the store."""
        self._left_alone: dict[str, float] = {}
        """Until when, by URL, its receiver has asked for a pause."""
        self._gone: dict[str, str] = {}
        """Why, by URL, nothing more is sent to it."""
        self._outcomes = Outcomes(store, book, worker, self._holds)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        # Before any session is loaded, so that a first ledger finds the outboxes as format 2 left them.
        with suppress(HeadstartError):
            await self._outcomes.save()
        try:
            async with in_background(repeat("noting deliveries", self._remove_done, SAVE_SECONDS)):
                yield
        finally:
            await stop(*self._tasks)
            with suppress(HeadstartError, TimeoutError):
                async with asyncio.timeout(CLOSING_SECONDS):
                    await self._remove_done()
            for pending in list(self._pending.values()):
                self._forget(pending)

    def add(self, firings: Iterable[Pending]) -> None:
        for pending in firings:
            if known := self._pending.get(key := pending.key):
                known.holding = pending.holding
            elif key not in self._done:
                self._pending[key] = pending
                self._outcomes.waiting(pending.firing, pending.channel)
                self._enqueue(pending)
        while (over := len(self._pending) - MAX_PENDING) > 0:
            longest = max((lane.queue for lane in self._lanes.values()), key=len)
            oldest = [longest.popleft() for _ in range(min(over, (len(longest) + 1) // 2))]
            for pending in oldest:
                self._abandon(pending, f"more than {MAX_PENDING:,} firings were waiting")
            if not oldest:
                break

    def note_lost(self, alert: str, count: int, reason: str) -> None:
        """Counts firings that never reached the outbox as given up on each of the alert's channels."""
        for channel in self._book.entries[alert].stored.alert.addresses if alert in self._book.entries else ():
            self._outcomes.count(alert, channel, Delivery(state="abandoned", reason=reason), count)

    def try_again(self) -> None:
        """Forgets which URLs are gone or have asked for a pause, as somebody may have mended them."""
        self._gone.clear()
        self._left_alone.clear()

    def _address_of(self, pending: Pending) -> _Address:
        """Goes by the alert as it is now, so that mending a URL also mends what is waiting. Lane -1 is for none."""
        entry = self._book.entries.get(pending.alert)
        if not entry or (address := entry.stored.alert.addresses.get(pending.channel)) is None:
            return _Address(pending.channel, "", -1)
        if pending.channel != "webhook":
            return _Address(pending.channel, address, 0)
        in_order = pending.refusals < REFUSALS_IN_ORDER
        lane = zlib.crc32(pending.holding.lease.session.encode()) % WEBHOOK_LANES if in_order else WEBHOOK_LANES
        return _Address(pending.channel, address, lane)

    def _enqueue(self, pending: Pending) -> None:
        if (address := self._address_of(pending)) not in self._lanes:
            self._lanes[address] = _Lane()
            self._tasks.add(task := asyncio.create_task(self._run(address)))
            task.add_done_callback(self._tasks.discard)
        self._lanes[address].queue.append(pending)
        self._lanes[address].arrived.set()

    async def _run(self, address: _Address) -> None:
        """Ends once the lane has been empty for a while."""
        lane = self._lanes[address]
        while lane.queue:
            batch: list[Pending] = []
            try:
                if address.lane < 0:
                    await self._discard(address, lane)
                elif batch := await self._next_batch(address, lane):
                    async with self._channels.open(address.channel, address.address) as send:
                        while batch:
                            await self._send(batch, send, address, lane)
                            batch = await self._next_batch(address, lane, IDLE_SECONDS)
            except (Exception, asyncio.CancelledError) as error:
                # A library can let the cancellation of a task of its own escape, and that must not end the lane.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from error
                self._note_failure(address, lane, batch, error)
                # At random, so that a receiver that comes back does not get every lane's retry at once.
                pause = min(FIRST_PAUSE_SECONDS * 2 ** min(lane.failures - 1, 16), LONGEST_PAUSE_SECONDS)
                await asyncio.sleep(pause * random.uniform(0.5, 1))
        del self._lanes[address]

    async def _next_batch(self, address: _Address, lane: _Lane, wait_seconds: float = 0) -> list[Pending]:
        """Takes the next firings out of the lane, and leaves out those that are no longer to be sent from it."""
        while True:
            if not lane.queue and wait_seconds:
                lane.arrived.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait_seconds):
                        await lane.arrived.wait()
            if not lane.queue:
                return []
            await self._hold(address, lane)
            at_once = FOR_PROGRAMS.get(address.channel, SUMMARIZED_AT_ONCE)
            sure = await self._sure_of_generation(islice(lane.queue, at_once))
            taken = [lane.queue.popleft() for _ in range(min(len(lane.queue), at_once))]
            if batch := [pending for pending in taken if self._is_due(pending, address, sure)]:
                return batch
            await asyncio.sleep(0)

    async def _hold(self, address: _Address, lane: _Lane) -> None:
        """Waits until the lane may send, or until its first firing has another address."""
        while clock.now() < max(lane.not_before, self._left_alone.get(address.address, -math.inf)):
            if not lane.queue or self._address_of(lane.queue[0]) != address:
                return
            await asyncio.sleep(FIRST_PAUSE_SECONDS)
        for _ in range(0 if address.channel in FOR_PROGRAMS else MOST_GAPS):
            lane.arrived.clear()
            await asyncio.sleep(GAP_SECONDS)
            if not lane.arrived.is_set():
                return

    async def _sure_of_generation(self, firings: Iterable[Pending]) -> bool:
        if any(pending.holding.passed_on for pending in firings):
            with suppress(Unavailable):
                await self._store.check_generation()
                return True
        return False

    def _is_due(self, pending: Pending, address: _Address, sure_of_generation: bool) -> bool:
        """A session's next owner delivers for it, unless the store has lost writes: then ours may be the only copy."""
        if sure_of_generation and pending.holding.passed_on and pending.holding.lease.epoch > self._store.generation:
            self._forget(pending)
        elif self._address_of(pending) != address:
            self._enqueue(pending)
        elif address.address in self._gone:
            self._abandon(pending, self._gone[address.address])
        elif now_as_number() - pending.number > GIVE_UP_SECONDS * 10**6:
            self._abandon(pending, f"they could not be delivered for {GIVE_UP_SECONDS // 3600} hours")
        else:
            return True
        return False

    async def _send(self, batch: list[Pending], send: Send, address: _Address, lane: _Lane) -> None:
        entries = self._book.entries
        secrets = [entries[each.alert].stored.secret if each.alert in entries else None for each in batch]
        await send([Message(each.key[0], each.id, each.body, key) for each, key in zip(batch, secrets, strict=True)])
        lane.failures = 0
        if address.channel not in FOR_PROGRAMS:
            rested = clock.now() - (MESSAGES_IN_A_ROW - 1) * MESSAGE_SECONDS
            lane.not_before = max(lane.not_before, rested) + MESSAGE_SECONDS
        for pending in batch:
            self._finish(pending, DELIVERED)
        batch.clear()

    async def _discard(self, address: _Address, lane: _Lane) -> None:
        """Drops the firings of an alert or a channel that was removed, once a fresh look has confirmed that."""
        count = min(len(lane.queue), FOR_PROGRAMS["topic"])
        await self._book.reload()
        damaged = False
        for pending in [lane.queue.popleft() for _ in range(min(count, len(lane.queue)))]:
            if self._address_of(pending) != address:
                self._enqueue(pending)
            elif self._book.has(pending.alert) and pending.alert not in self._book.entries:
                lane.queue.append(pending)
                damaged = True
            else:
                removed = f"alert's {pending.channel}" if self._book.has(pending.alert) else "alert"
                self._finish(pending, Delivery(state="dropped", reason=f"its {removed} was removed"))
        if damaged:
            await asyncio.sleep(LONGEST_PAUSE_SECONDS)

    def _note_failure(self, address: _Address, lane: _Lane, batch: list[Pending], error: BaseException) -> None:
        lane.failures += 1
        # An alert whose firings wait behind the one that failed is held up by the same cause.
        held_up = {pending.alert for pending in (*batch, *islice(lane.queue, FOR_PROGRAMS["topic"]))}
        wait = error.wait_seconds if isinstance(error, Refused) else 0
        if isinstance(error, Gone):
            self._gone[address.address] = f"{error}, so it gets no more until the alert is added again"
        else:
            self._outcomes.failed(held_up, address.channel, error)
        if wait and not isinstance(error, Gone):
            self._left_alone[address.address] = clock.now() + wait
        for pending in reversed(batch):
            # A receiver that asks for a pause has nothing against this firing.
            pending.refusals += address.channel == "webhook" and isinstance(error, Refused) and not wait
            if pending.refusals >= REFUSALS_IN_ORDER:
                self._enqueue(pending)
            else:
                lane.queue.appendleft(pending)

    def _abandon(self, pending: Pending, reason: str) -> None:
        self._finish(pending, Delivery(state="abandoned", reason=reason))

    def _finish(self, pending: Pending, outcome: Delivery) -> None:
        self._forget(pending)
        self._done[pending.key] = None
        self._outcomes.ended(pending.firing, pending.channel, outcome)

    def _forget(self, pending: Pending) -> None:
        del self._pending[pending.key]
        self._outcomes.released(pending.firing, pending.channel)

    def _holds(self, session: str, number: int, channel: Channel) -> bool:
        key = session, f"{number}:{channel}"
        return key in self._pending or key in self._done

    async def _remove_done(self) -> None:
        """A firing leaves the store's outbox only once its outcome is stored."""
        done = list(self._done)
        await self._outcomes.save()
        for start in range(0, len(done), REMOVED_AT_ONCE):
            await self._store.delivered(keys := done[start : start + REMOVED_AT_ONCE])
            for key in keys:
                del self._done[key]
