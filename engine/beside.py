"""Shares one thread between an engine and a second, slower one, whose work can wait."""

import time
from typing import TYPE_CHECKING

from headstart.engine.batch import Interrupt

if TYPE_CHECKING:
    from headstart.engine.engine import Engine

# While both have work, the second gets this much of the time.
SHARE = 1 / 3


class Beside:
    def __init__(self, engine: "Engine") -> None:
        self.engine = engine
        self._due = 0.0

    def step(self, interrupt: Interrupt, *, busy: bool) -> bool:
        """Within its share a pass runs to its end. Beyond it, one runs only in idle time, and yields to other work."""
        began = time.monotonic()
        owed = began >= self._due
        if busy and not owed:
            return False
        ran = self.engine.step(None if owed else interrupt)
        if ran and (owed or not interrupt.value):
            self._due = began + (time.monotonic() - began) / SHARE
        return ran or bool(self.engine.scheduler.jobs)
