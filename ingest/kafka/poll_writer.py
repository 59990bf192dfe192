"""Commits polls to their sessions.

Making a session costs far more than feeding one. So a burst of new symbols waits in a backlog, in order, while the
sessions that exist take later polls. Polls finish in the order in which they came, so no resume offset passes a record
that is still waiting.
"""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, groupby

from headstart.infra.kafka.subscriptions import Subscriptions
from headstart.infra.tasks.background import stop
from headstart.ingest.kafka.broadcasts import Broadcasts
from headstart.ingest.kafka.poll import Poll
from headstart.schemas.errors import InvalidInput, LimitReached, Overloaded, SessionDamaged, TooLong
from headstart.schemas.mutations import Feed, Owner
from headstart.schemas.sessions import Outcome
from headstart.schemas.subscriptions import StoredSubscription

log = logging.getLogger(__name__)

# More new sessions than this in one poll are a burst.
BURST = 32
FEEDING_AT_ONCE, MAKING_AT_ONCE = 128, 8
# Feeds that are under way together can all run in one turn of the event loop, so the larger they are, the fewer.
RECORDS_UNDER_WAY = 4096
# A refusal costs far less than a turn of a busy event loop.
REFUSED_AT_ONCE = 25
# With more in the backlog, reading waits.
BACKLOG_RECORDS, BACKLOG_BYTES = 200_000, 64 * 2**20
# What is wrong with one session, and stays so however often its feed is sent.
REFUSALS = LimitReached, SessionDamaged, TooLong, InvalidInput
OVERLOADED_SECONDS = 1

Finish = Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class _Waiting:
    poll: Poll
    empty: Feed
    sessions: list[str]
    finish: Finish
    share: float
    """How much of the backlog's room this poll takes."""


class PollWriter:
    def __init__(
        self,
        stored: StoredSubscription,
        subscriptions: Subscriptions,
        owner: Owner,
        still_working: Callable[[], object] = lambda: None,
    ) -> None:
        """`still_working` is called after each reply of a session, however long the whole poll takes."""
        self._still_working = still_working
        self._stored = stored
        self._subscriptions = subscriptions
        self._owner = owner
        self._broadcasts = Broadcasts(subscriptions.store, stored)
        self._existing: set[str] = set()
        self._listed = 0
        self._backlog: deque[_Waiting] = deque()
        self._waiting: Counter[str] = Counter()
        self._load = 0.0
        self._draining: asyncio.Task[None] | None = None

    @property
    def waiting_messages(self) -> int:
        return sum(len(waiting.poll.messages) for waiting in self._backlog)

    def check(self) -> None:
        """Raises what the backlog has failed with."""
        if self._draining and self._draining.done():
            self._draining.result()

    async def drained(self) -> None:
        if self._draining:
            await asyncio.wait([self._draining])

    async def close(self) -> None:
        if self._draining:
            await stop(self._draining)

    async def write(self, poll: Poll, empty: Feed, finish: Finish) -> None:
        """`finish` is called once this poll and all before it are committed, which may be after this returns."""
        # They can be thousands, and only a session that is fed for the first time takes them.
        withheld = not poll.for_all and poll.addressed.keys() <= self._existing
        earlier = [] if withheld else await self._broadcasts.read()
        if poll.for_all:
            # Stored before the sessions are listed, and a worker that makes one looks again afterwards.
            await self._broadcasts.add(poll.broadcasts)
            waiting = set(self._waiting)
            poll.broadcast_to(waiting | await self._subscriptions.sessions_of(empty.subscription))
        empty = empty.model_copy(update={"broadcasts": earlier, "withheld": withheld})
        later = await self._to_wait(poll)
        await self._feed(poll, empty, [each for each in poll.addressed if each not in later], FEEDING_AT_ONCE)
        self.check()
        if not later and not self._backlog:
            await finish()
            return
        share = max(poll.records / BACKLOG_RECORDS, poll.bytes / BACKLOG_BYTES)
        self._backlog.append(_Waiting(poll, empty, list(later), finish, share))
        self._waiting.update(later.keys())
        self._load += share
        if not self._draining or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        if self._load > 1:
            await self._draining

    async def _to_wait(self, poll: Poll) -> dict[str, None]:
        new = poll.addressed.keys() - self._existing - self._waiting.keys()
        if len(new) > BURST or (new and self._backlog) or len(self._existing) > 2 * self._listed + 1000:
            self._existing = set(await self._subscriptions.store.sessions())
            self._listed = len(self._existing)
            new -= self._existing
        burst = new if len(new) > BURST else set()
        return dict.fromkeys(each for each in poll.addressed if each in burst or each in self._waiting)

    async def _drain(self) -> None:
        while self._backlog:
            waiting = self._backlog[0]
            await self._feed(waiting.poll, waiting.empty, waiting.sessions, MAKING_AT_ONCE)
            await waiting.finish()
            self._backlog.popleft()
            self._load -= waiting.share
            for session_id in waiting.sessions:
                self._waiting[session_id] -= 1
                if not self._waiting[session_id]:
                    del self._waiting[session_id]

    async def _feed(self, poll: Poll, empty: Feed, sessions: Collection[str], at_once: int) -> None:
        made: set[str] = set()
        no_room = ""
        listed = set[str]()
        refused = count(1)
        bare = empty.model_copy(update={"broadcasts": [], "withheld": True}) if empty.broadcasts else empty

        async def feed_session(session_id: str) -> None:
            nonlocal no_room
            # At the limit, asking for each of a burst's symbols would take many times as long as reading them.
            refusal, new = "" if session_id in listed else no_room, session_id not in self._existing
            for feed in poll.feeds(session_id, empty if new else bare):
                if refusal:
                    poll.refuse(feed, refusal)
                    continue
                try:
                    outcome = await _send(self._owner, session_id, feed, self._still_working)
                    if outcome.needs_broadcasts:
                        earlier = await self._broadcasts.read() if empty.withheld else empty.broadcasts
                        whole, new = feed.model_copy(update={"broadcasts": earlier, "withheld": False}), True
                        outcome = await _send(self._owner, session_id, whole, self._still_working)
                    poll.count(outcome)
                except REFUSALS as error:
                    poll.refuse(feed, str(error))
                    if isinstance(error, LimitReached) and not no_room and len(sessions) > BURST:
                        listed.update(await self._subscriptions.store.sessions())
                        no_room = str(error)
                else:
                    self._existing.add(session_id)
                    if new:
                        made.add(session_id)
            if not refusal or next(refused) % REFUSED_AT_ONCE == 0:
                await asyncio.sleep(0)

        def together(session_id: str) -> int:
            return max(1, min(at_once, RECORDS_UNDER_WAY >> poll.size_for(session_id).bit_length()))

        for tasks, alike in groupby(sorted(sessions, key=together, reverse=True), together):
            await for_each(list(alike), feed_session, tasks)
        if made and (missed := await self._broadcasts.added_by_others(empty.broadcasts)):
            feed = empty.model_copy(update={"broadcasts": missed, "withheld": False, "missed": True})
            await send_to_all(self._owner, made, feed, self._still_working)


async def _send(owner: Owner, session_id: str, feed: Feed, still_working: Callable[[], object]) -> Outcome:
    """Sends a feed until its session has room for it."""
    logged = False
    while True:
        try:
            return await owner.mutate(session_id, feed)
        except Overloaded as error:
            if not logged:
                log.warning("subscription %r waits for session %r: %s", feed.subscription, session_id, error)
            logged = True
        finally:
            still_working()
        await asyncio.sleep(OVERLOADED_SECONDS)


async def send_to_all(
    owner: Owner, sessions: Collection[str], feed: Feed, still_working: Callable[[], object] = lambda: None
) -> None:
    """Sends a feed that brings no messages, so a session that refuses it loses no record."""

    async def send(session_id: str) -> None:
        with suppress(*REFUSALS):
            await _send(owner, session_id, feed, still_working)
        await asyncio.sleep(0)

    await for_each(sessions, send, MAKING_AT_ONCE)


async def for_each(sessions: Collection[str], work: Callable[[str], Awaitable[None]], at_once: int) -> None:
    """After a failure no more work begins, and what has begun ends before the failure is raised."""
    remaining = deque(sessions)

    async def take_turns() -> None:
        try:
            while remaining:
                await work(remaining.popleft())
        finally:
            remaining.clear()

    turns = [take_turns() for _ in range(min(at_once, len(remaining)))]
    for result in await asyncio.gather(*turns, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
