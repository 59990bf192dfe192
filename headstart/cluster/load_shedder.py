"""Remembers for a moment which workers are full. Asking one again would cost ten times what refusing here does."""

import time

from headstart.infra.store.base import Store
from headstart.schemas.errors import Overloaded
from headstart.schemas.queries import Query
from headstart.sessions.answers import precomputed
from headstart.sessions.answers.eligibility import figure_asked, is_trend_query
from headstart.sessions.state.checkpoint import Checkpoint

FULL_SECONDS = 0.25
SESSIONS_REMEMBERED = 4096


class LoadShedder:
    """One tenant's memory of full workers, since each tenant has its own queue at each."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._full: dict[str, tuple[float, str]] = {}
        self._worker_of: dict[str, str] = {}
        self._last_read: Checkpoint | None = None

    def refused(self, address: str, session_id: str, error: Overloaded) -> None:
        if len(self._worker_of) >= SESSIONS_REMEMBERED:
            self._worker_of.clear()
        self._full[address] = (time.monotonic() + FULL_SECONDS, str(error))
        self._worker_of[session_id] = address

    def has_room(self, address: str) -> None:
        self._full.pop(address, None)

    async def check(self, session_id: str, query: Query) -> None:
        """Refuses a query that needs a full worker's model, but never one that may only wait for a pre-position."""
        until, reason = self._full.get(self._worker_of.get(session_id, ""), (0, ""))
        if time.monotonic() < until and await self._needs_the_model(session_id, query):
            raise Overloaded(reason)

    async def _needs_the_model(self, session_id: str, query: Query) -> bool:
        if (
            query.mode == "ready"
            or query.min_version
            or query.min_as_of
            or query.about == "headline"
            or query.expression
        ):
            return False
        if query.question is None:
            return query.mode == "exact"
        snapshot = await self._store.snapshot(session_id)
        state = self._last_read
        if state is None or (state.id, state.version) != (session_id, snapshot.version):
            state = self._last_read = snapshot.checkpoint_or_blank
        profile = state.profile
        if precomputed.may_be_ready(query) and figure_asked(query, session_id, profile.trend_phrasings):
            return False
        trend = is_trend_query(query, session_id, profile.trend_choices, profile.trend_phrasings)
        return not precomputed.is_pre_positioned(query, state, trend=trend)
