"""A unit of work for the engine: one trunk, and the branches to read at its end."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Any, TypeVar

from headstart.chat.rules.sampling import Sampler
from headstart.engine.adapter import Adapter
from headstart.engine.branch_set import compiled
from headstart.engine.cache.chunks import Chunk, Injection
from headstart.sessions.prompt.branches import Branch, Reading, Tokens

T = TypeVar("T")

_MAKING_READINGS = threading.Lock()


class Priority(IntEnum):
    QUERY = 0
    REFRESH = 1
    IDLE = 2


class Skipped(Exception):
    """Background work was given up because cells are short."""


class Overtaken(Exception):
    """A refresh was given up, because its session has a newer version."""


@dataclass(frozen=True)
class Pin:
    """Holds a job's trunk in the pool after the job, in place of an older version's under the same key."""

    key: Hashable
    version: int = 0
    spare: bool = False
    """Whether it is a mere cache, which background work may evict."""
    with_text: bool = False
    """Whether the first branch, and what the model wrote on it, are kept as well."""


@dataclass(frozen=True)
class Export:
    """Asks for the keys and values of some parts of a job's trunk."""

    parts: Sequence[range]
    chunks: Future[list[Chunk]] = field(default_factory=Future)


@dataclass(eq=False)
class Job:
    trunk: Tokens
    branches: Sequence[Branch]
    priority: Priority
    pin: Pin | None = None
    namespace: str = ""
    """Only jobs of one namespace share cells."""
    sampler: Sampler = field(default_factory=Sampler)
    """Chooses the tokens of free text, on the engine's thread."""
    cached: int | None = None
    """Set by the engine: how much of the trunk was computed already."""
    adapters: dict[str | None, Adapter] = field(default_factory=dict)
    """Set by the engine: its branches' adapters, which stay loaded while it holds them."""
    cancelled: bool = False
    tenant: str = ""
    """Tenants get equal shares of the engine's time, however many jobs each has."""
    injection: Injection | None = None
    """The part of the trunk whose keys and values are copied in, and not computed."""
    after: Sequence[int] = ()
    """For each branch, the length of the trunk's prefix that it follows. By default that is the whole."""
    export: Export | None = None
    overtaken: Callable[[], bool] | None = None
    """Says whether a commit has outdated it. An engine that gains by that may then fail it with `Overtaken`."""
    done: Future[list[Reading]] = field(init=False, default_factory=Future)
    """Set when every branch is read, or with none when the trunk is computed. To stop early, cancel the job."""

    def __post_init__(self) -> None:
        self._read: dict[int, Reading] = {}
        self._readings: list[Future[Reading]] | None = None

    @property
    def readings(self) -> list[Future[Reading]]:
        """A future for each branch, for a caller that cannot wait for all. They are made when first asked for."""
        with _MAKING_READINGS:
            if self._readings is None:
                # A branch that the engine finishes meanwhile is set by either thread, or by both.
                self._readings = futures = [Future[Reading]() for _ in self.branches]
                for index, reading in self._read.copy().items():
                    _set(futures[index], reading)
                self.done.add_done_callback(partial(_end_likewise, futures))
            return self._readings

    @property
    def resumed(self) -> bool:
        return self.cached == len(self.trunk)

    @property
    def branch_cells(self) -> int:
        return compiled(self.branches).cells

    @property
    def path(self) -> Tokens:
        """The trunk, as the prefix tree knows it."""
        return self.injection.marked(self.trunk) if self.injection else self.trunk

    @property
    def _futures(self) -> list[Future[Any]]:
        return [self.done, self.export.chunks] if self.export else [self.done]

    def cancel(self) -> None:
        """Ends the job, from any thread. Its cells are freed before the next pass."""
        self.cancelled = True
        for future in self._futures:
            future.cancel()

    def finish(self, index: int, reading: Reading) -> None:
        if self.cancelled:
            return
        self._read[index] = reading
        if self._readings:
            _set(self._readings[index], reading)
        if len(self._read) == len(self.branches):
            self.complete()

    def complete(self) -> None:
        _set(self.done, [self._read[index] for index in range(len(self.branches))])

    def fail(self, error: Exception) -> None:
        self.cancelled = True
        for future in self._futures:
            with suppress(InvalidStateError):
                future.set_exception(error)


def _set(future: Future[T], result: T) -> None:
    try:  # noqa: SIM105, since `suppress` takes as long as the rest
        future.set_result(result)
    except InvalidStateError:
        pass


def _end_likewise(readings: Sequence[Future[Reading]], done: Future[list[Reading]]) -> None:
    """Passes a job's failure or cancellation on to the branches that were not read."""
    for future in readings:
        if done.cancelled():
            future.cancel()
        elif error := done.exception():
            with suppress(InvalidStateError):
                future.set_exception(error)
