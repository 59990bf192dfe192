"""A write set: all that follows from one commit, or from one batch of the model's readings."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from headstart.schemas.alerts import Channel
from headstart.schemas.events import AlertEvent
from headstart.schemas.history import Kind


class Firing(NamedTuple):
    event: AlertEvent
    channels: tuple[Channel, ...]


class Outgoing(NamedTuple):
    """A firing on its way to one channel. The store holds it until it is reported as delivered."""

    number: int
    channel: Channel
    event: AlertEvent
    body: str

    @property
    def name(self) -> str:
        return f"{self.number}:{self.channel}"


@dataclass(slots=True)
class WriteSet:
    """The store takes it in one atomic step. Its events and firings leave only after that."""

    version: int
    """The version that its answers are of."""
    exists: bool = True
    parts: dict[str, str | None] = field(default_factory=dict)
    """The parts of the checkpoint that have changed. None removes one."""
    follows: int = 0
    """The version whose parts these change. A store that holds an earlier one has lost writes."""
    whole: bool = False
    """Whether these replace all the parts that are stored."""
    answers: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)
    """The text of each answer, and the fields in which it is kept."""
    keep_latest: bool = True
    """False drops the answers to earlier versions too, and none is accepted later."""
    complete: bool = False
    """Whether the version now has all its answers."""
    rows: dict[Kind, list[tuple[int, str]]] = field(default_factory=dict)
    """Rows of history, with rising numbers."""
    outbox: list[Outgoing] = field(default_factory=list)
    dropped: Counter[str] | None = None
    """By alert, the firings that were too many for one step."""
    events: list[str] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.parts or self.answers or self.complete or self.rows or self.outbox or self.events)
