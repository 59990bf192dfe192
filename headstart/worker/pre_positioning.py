"""Keeps one session's answers ready: the paper's Algorithm 1, run after every commit."""

import asyncio
import logging

from headstart.engine.engine import Engine
from headstart.engine.jobs import Job, Keep, Priority, Skipped
from headstart.infra import metrics
from headstart.infra.repeating import repeat
from headstart.infra.store.base import Store
from headstart.schemas.queries import StandingQuery
from headstart.sessions import window
from headstart.sessions.branches import Reading
from headstart.sessions.serving import HEADER_FIELD, standing_fields
from headstart.worker.session import OwnedSession, View

log = logging.getLogger(__name__)

RETRY_SECONDS = 1


class PrePositioner:
    def __init__(self, session: OwnedSession, engine: Engine, store: Store) -> None:
        self._session, self._engine, self._store = session, engine, store
        self._published = self._skipped = 0  # versions; a session that exists is past 0
        self._ahead: Job | None = None
        self._ahead_key = session.lease, "after the next hop"

    async def run(self) -> None:
        try:
            await repeat(f"pre-positioning {self._session.lease.session!r}", self._catch_up, RETRY_SECONDS)
        finally:
            self._stop_building_ahead()
            self._engine.forget(self._ahead_key)
            self._engine.forget(self._session.lease)

    async def _catch_up(self) -> None:
        """Always takes the newest version, so a feed that outruns the model builds up no backlog."""
        while True:
            while not (view := self._session.view).state.exists or view.state.version == self._published:
                await self._session.news.wait()
            try:
                await self.pre_position(view)
            except Skipped:
                self._note_skip(view)
                return
            self._published = view.state.version
            self._build_ahead(view)

    async def pre_position(self, view: View) -> None:
        """One job holds the new records, the summary, the header and every standing query."""
        state, interpreter = view.state, view.interpreter
        header = [interpreter.layout.header] if len(state.bars) >= window.MIN_TREND_BARS else []
        standing = [query for query in state.standing.values() if interpreter.can_answer(state, query)]
        branches = header + [interpreter.branch(state, query) for query in standing]
        trunk = interpreter.layout.trunk(window.visible(state))
        job = self._engine.submit(Job(trunk, branches, Priority.REFRESH, self._session.keep(view)))
        try:
            await self._publish_as_read(view, job, [None] * len(header) + list(standing))
        finally:
            job.cancel()

    async def _publish_as_read(self, view: View, job: Job, asked: list[StandingQuery | None]) -> None:
        """Free text takes more passes than the header does, and must not hold it up."""
        # In the order in which they will finish: the header, choices, then free text.
        order = sorted(range(len(asked)), key=lambda index: job.branches[index].max_tokens)
        unread = {job.readings[index]: asked[index] for index in order}
        while True:
            if unread:
                await asyncio.wrap_future(next(iter(unread)))
            answers: dict[str, str] = {}
            for reading in [reading for reading in unread if reading.done()]:
                answers |= _encode(view, unread.pop(reading), reading.result())
            current = await self._store.publish(
                self._session.lease, view.state.version, answers, complete=not unread
            )
            self._session.announce()
            if not unread:
                metrics.PRE_POSITIONS.labels("published" if current else "overtaken").inc()
                return

    def _build_ahead(self, view: View) -> None:
        """Every position changes at a hop. Computing the next window in idle time keeps that from being a spike."""
        self._stop_building_ahead()
        if view.state.version == self._session.view.state.version and (
            bars := window.after_next_hop(view.state)
        ):
            keep = Keep(self._ahead_key, view.state.version)
            self._ahead = self._engine.submit(
                Job(view.interpreter.layout.records(bars), [], Priority.IDLE, keep)
            )

    def _stop_building_ahead(self) -> None:
        if self._ahead:
            self._ahead.cancel()

    def _note_skip(self, view: View) -> None:
        if not self._skipped:
            log.warning(
                "cells are short, so session %r is not pre-positioned: raise --pool-mb", view.state.id
            )
        if view.state.version != self._skipped:
            metrics.PRE_POSITIONS.labels("skipped").inc()
        self._skipped = view.state.version


def _encode(view: View, query: StandingQuery | None, reading: Reading) -> dict[str, str]:
    """No query stands for the header."""
    if query is None:
        return {HEADER_FIELD: view.interpreter.pre_position(view.state, reading).model_dump_json()}
    answer = view.interpreter.answer(view.state, query, reading, "standing")
    return dict.fromkeys(standing_fields(query), answer.model_dump_json())
