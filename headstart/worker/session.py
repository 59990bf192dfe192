"""A session in the hands of the worker that owns it."""

import asyncio
from dataclasses import dataclass

from headstart.engine.jobs import Keep
from headstart.infra.store.base import Lease
from headstart.schemas.errors import HeadstartError
from headstart.schemas.sessions import Checkpoint
from headstart.sessions.interpreter import Interpreter


@dataclass(frozen=True)
class View:
    """One committed version. Work pins a view, and later commits leave it as it is."""

    state: Checkpoint
    interpreter: Interpreter


class OwnedSession:
    def __init__(self, lease: Lease, view: View) -> None:
        self.lease = lease
        self._view = view
        self._ended: HeadstartError | None = None
        self.news = asyncio.Event()
        """Set, and replaced, at the next commit or publication, and when the session ends here."""

    @property
    def view(self) -> View:
        if self._ended:
            raise self._ended
        return self._view

    @property
    def ended(self) -> bool:
        return self._ended is not None

    def keep(self, view: View) -> Keep | None:
        """Under this key the engine keeps the session's cells between jobs."""
        return None if self._ended else Keep(self.lease, view.state.version)

    def advance(self, view: View) -> None:
        self._view = view
        self.announce()

    def end(self, reason: HeadstartError) -> None:
        self._ended = reason
        self.announce()

    def announce(self) -> None:
        self.news.set()
        self.news = asyncio.Event()
