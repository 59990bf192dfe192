"""What a commit or a publication leaves behind, written in the same atomic step: history, and alerts to deliver."""

import time
from dataclasses import dataclass, field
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


@dataclass
class Journal:
    """Writing one twice changes nothing, so one whose fate is unknown can be sent again."""

    retention: Retention
    rows: dict[Kind, list[tuple[int, str]]] = field(default_factory=dict)
    """Rows of history, with rising numbers."""
    outbox: dict[str, str] = field(default_factory=dict)
    """Each of these stays until it is reported as delivered."""
    marks: dict[str, str] = field(default_factory=dict)
    """What the session's next owner has to know, such as which alerts are true. Each replaces its predecessor."""

    def __bool__(self) -> bool:
        return bool(self.rows or self.outbox or self.marks)


class Journaled(NamedTuple):
    """What the journals so far have left for a new owner."""

    marks: dict[str, str]
    outbox: dict[str, str]
    newest_number: int
