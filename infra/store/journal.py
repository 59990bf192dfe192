"""How long a store keeps rows of history, and what it holds for a session's next owner."""

import time
from typing import NamedTuple

from headstart.schemas.history import Kind

KINDS: tuple[Kind, ...] = "answer", "alert"


class Retention(NamedTuple):
    seconds: float
    rows: int
    """A session keeps this many rows of each kind."""

    @property
    def oldest_number(self) -> int:
        return max(0, now_as_number() - round(self.seconds * 10**6))


def now_as_number() -> int:
    """A row of history is numbered by the microsecond of its publication, or else by the next free number."""
    return time.time_ns() // 1000


class Journaled(NamedTuple):
    outbox: dict[str, str]
    """The firings that have yet to be delivered."""
    newest_number: int
