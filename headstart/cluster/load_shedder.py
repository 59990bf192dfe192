"""Remembers for a moment which workers are full. Asking one again would cost ten times what refusing here does."""

import time

from headstart.schemas.errors import Overloaded
from headstart.schemas.queries import Query

FULL_SECONDS = 0.25


class LoadShedder:
    def __init__(self) -> None:
        self._full: dict[str, tuple[float, str]] = {}
        self._worker_of: dict[str, str] = {}

    def refused(self, address: str, session_id: str, error: Overloaded) -> None:
        self._full[address], self._worker_of[session_id] = (time.monotonic() + FULL_SECONDS, str(error)), address

    def has_room(self, address: str) -> None:
        self._full.pop(address, None)

    def check(self, session_id: str, query: Query) -> None:
        """Refuses a query that needs a full worker's model, but never one that may only wait for a pre-position."""
        until, reason = self._full.get(self._worker_of.get(session_id, ""), (0, ""))
        needs_the_model = query.mode == "exact" or (query.mode == "auto" and query.question is not None)
        if needs_the_model and not query.min_version and time.monotonic() < until:
            raise Overloaded(reason)
