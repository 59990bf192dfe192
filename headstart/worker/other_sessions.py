"""Copies of the sessions that `of` reads, whoever owns them, and the wait for their bars.

No commit waits. A session that is ahead of one that it reads says so in its state, and goes through the core again once
the copy has moved on, or once the wait has run out.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from math import inf

from headstart.infra.store.base import Store
from headstart.infra.store.extract import Extract, whole_state
from headstart.infra.tasks import clock
from headstart.infra.tasks.background import wait_at_most
from headstart.schemas.errors import HeadstartError, SessionDamaged
from headstart.sessions.core import Readings
from headstart.sessions.expressions.series import TIME
from headstart.sessions.expressions.timeline import Others, Timeline, ids_for
from headstart.sessions.state import moments
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.worker.session import OwnedSession

# Longer than the timer takes to close a quiet symbol's bar.
WAIT_SECONDS = 3
# How often the store is read while an answer waits, and otherwise.
EAGER_SECONDS = 0.02
IDLE_SECONDS = 0.25
AT_ONCE = 64


class OtherSessions:
    def __init__(self, store: Store, answer: Callable[[OwnedSession, Readings], Awaitable[object]]) -> None:
        self._store = store
        self._answer = answer
        self.owned: Callable[[str], OwnedSession | None] = lambda _: None
        """Finds one of this worker's sessions, which need not be read from the store."""
        self.copies: Others = {}
        """It is replaced and never changed, so a step of the core sees one set."""
        self._read_by: dict[OwnedSession, frozenset[str]] = {}
        self._tracked: set[str] = set()
        self._corrected: dict[str, float] = {}
        self._due: set[OwnedSession] = set()
        self._deadlines: dict[OwnedSession, float] = {}
        self._wake = asyncio.Event()

    async def before_step(self, state: Checkpoint, names: Collection[str], *, eager: bool) -> None:
        """Updates the copies that a session reads. Unless `eager`, the store is read only for a first copy."""
        ids = _ids(state, names)
        if eager or not ids <= self._tracked:
            self._tracked |= ids
            await self._refresh(ids)
        for session in filter(None, map(self.owned, ids)):
            self._replace_copy(session.newest.id, session.newest)

    def note(self, session: OwnedSession, names: Collection[str]) -> None:
        """Hears of each of a session's steps, and which other sessions it now reads."""
        state = session.newest
        if state.id in self._tracked:
            self._wake.set()
        if not names or session.ended:
            self._read_by.pop(session, None)
            return
        self._read_by[session] = _ids(state, names)
        self._due.add(session)
        self._wake.set()
        if not state.behind or not session.state.plan.formulas.reads.others or session.state.answers.waited:
            self._deadlines.pop(session, None)
        else:
            self._deadlines.setdefault(session, clock.now() + WAIT_SECONDS)

    async def keep_up(self) -> None:
        """Updates the copies, and takes the sessions that waited for them through the core again."""
        pause = EAGER_SECONDS if self._deadlines else IDLE_SECONDS
        await wait_at_most(self._wake, pause if self._tracked else None)
        self._wake.clear()
        self._read_by = {session: ids for session, ids in self._read_by.items() if not session.ended}
        self._deadlines = {session: at for session, at in self._deadlines.items() if session in self._read_by}
        self._tracked = set().union(*set(self._read_by.values()))
        self.copies = {each: copy for each, copy in self.copies.items() if each in self._tracked}
        await self._refresh(self._tracked)
        due = [*self._due.union(each for each, at in self._deadlines.items() if at <= clock.now())]
        corrected = self._corrected
        self._corrected = {}
        self._due = set()
        for start in range(0, len(due), AT_ONCE):
            await asyncio.gather(*(self._answer_again(session, corrected) for session in due[start : start + AT_ONCE]))

    async def for_query(self, state: Checkpoint, names: Collection[str], *, wait: bool) -> Timeline:
        """Gives a session with the others as they are now. It waits for those that exist and are behind."""
        deadline = clock.now() + WAIT_SECONDS * wait
        copies = self.copies
        while True:
            timeline = Timeline(state, copies := await self._newest(_ids(state, names), copies))
            if clock.now() >= deadline or not any(map(timeline.other, timeline.behind(names))):
                return timeline
            await asyncio.sleep(EAGER_SECONDS)

    async def _answer_again(self, session: OwnedSession, corrected: dict[str, float]) -> None:
        if session.ended or session not in self._read_by:
            return
        state = session.newest
        changes = [corrected[each] for each in corrected.keys() & self._read_by[session]]
        waited = self._deadlines.get(session, inf) <= clock.now()
        if changes or waited or Timeline(state, self.copies).behind(state.behind) != state.behind:
            readings = Readings(state, session.state.answers, others=min(changes, default=inf), waited=waited)
            # A session whose write has failed is dropped, and its next owner goes on from its state.
            with suppress(HeadstartError):
                await self._answer(session, readings)

    async def _refresh(self, ids: Collection[str]) -> None:
        held = self.copies
        found = await self._newest(ids, held)
        for each in ids:
            if each in found or held.get(each) is self.copies.get(each):
                self._replace_copy(each, found[each].state if each in found else None)

    async def _newest(self, ids: Iterable[str], held: Others) -> Others:
        """Leaves out a session that does not exist, or cannot be read."""
        found = {}
        ids = list(ids)
        for each, extract in zip(ids, await self._store.extracts(ids, 1, [TIME], []) if ids else (), strict=True):
            if not isinstance(extract, Extract):
                continue
            if each in held and held[each].state.version >= extract.version:
                found[each] = held[each]
            elif (own := self.owned(each)) and own.newest.version >= extract.version:
                found[each] = Timeline.for_others(own.newest)
            else:
                with suppress(SessionDamaged):
                    found[each] = Timeline.for_others(await whole_state(await self._store.snapshot(each, whole=True)))
        return found

    def _replace_copy(self, session_id: str, new: Checkpoint | None) -> None:
        old = self.copies[session_id].state if session_id in self.copies else None
        if old is new or (old and new and old.version >= new.version):
            return
        others = {each: copy for each, copy in self.copies.items() if each != session_id}
        self.copies = others | ({session_id: Timeline.for_others(new)} if new else {})
        if old and (since := _corrected_from(old, new)) is not None:
            self._corrected[session_id] = min(since, self._corrected.get(session_id, inf))
        self._due.update(session for session, ids in self._read_by.items() if session_id in ids)
        self._wake.set()


def _ids(state: Checkpoint, names: Collection[str]) -> frozenset[str]:
    return frozenset(each for name in names for each in ids_for(name, state.id)) - {state.id}


def _corrected_from(old: Checkpoint, new: Checkpoint | None) -> float | None:
    """Gives the first close that has changed, or None if bars were only added. With infinity, no alert looks again."""
    if not new or not len(new.bars) or new.splits != old.splits or new.profile.calendar != old.profile.calendar:
        return inf
    kept = old.bars.last(len(old.bars) - int(old.bars.times.searchsorted(new.bars.times[0])))
    if (same := kept.shared_with(new.bars)) < len(kept):
        return min(float(each.times[same]) for each in (kept, new.bars) if same < len(each)) + moments.to_close(new)
    return None if old.days.past.loaded == new.days.past.loaded else inf
