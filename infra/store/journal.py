"""How long a store keeps rows of history, and what it holds for a session's next owner."""

import math
import time
from collections.abc import Iterable
from typing import NamedTuple

from headstart.schemas.history import Kind

KINDS: tuple[Kind, ...] = "answer", "alert"
# About what either store spends on a row, beside its text.
ROW_OVERHEAD = 64


class Retention(NamedTuple):
    seconds: float
    rows: int
    """A session keeps this many rows of each kind."""

    @property
    def oldest_number(self) -> int:
        return max(0, now_as_number() - round(self.seconds * 10**6))


class Room(NamedTuple):
    """How full a store is."""

    limit: float = math.inf
    """The bytes that the store can hold, as far as it says."""
    crowded: bool = False
    """Whether it is full, or nearly."""
    free: float | None = None
    """The bytes that are left, if it says. They are negative when it is over its limit."""


class Weighed(NamedTuple):
    """A run of rows of history."""

    rows: int
    size: int
    last_number: int


def size_of(rows: Iterable[tuple[int, str]]) -> int:
    return sum(len(row.encode()) + ROW_OVERHEAD for _, row in rows)


def now_as_number() -> int:
    """Gives the present microsecond. A row of history is numbered by that, or else by the next free number."""
    return time.time_ns() // 1000


class Journaled(NamedTuple):
    outbox: dict[str, str]
    """The firings that have yet to be delivered."""
    newest_number: int
