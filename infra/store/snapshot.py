"""A session as one read of the store found it. Any part of it may be damaged, and that spoils only that part."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from headstart.schemas.answers import Answer, PrePosition
from headstart.schemas.base import parsed
from headstart.schemas.errors import ErrorDetail, NewerFormat, SessionDamaged, UnreadableState
from headstart.schemas.workers import Usage
from headstart.sessions.answers.precomputed import HEADER_FIELD
from headstart.sessions.state import parts
from headstart.sessions.state.checkpoint import Checkpoint

READY_VERSION_FIELD = "ready_version"
USAGE_FIELD = "usage"
FAILURE_FIELD = "failure"


@dataclass(frozen=True)
class Snapshot:
    """A session and its last finished answers, read in one step. Those may be behind its version."""

    session: str
    version: int
    parts: Mapping[str, str]
    """Empty if nothing is stored."""
    latest: Mapping[str, str]
    live: bool = True
    """What the store says beside the checkpoint of whether the session exists."""
    whole: bool = False
    """Whether it has the whole timeline, and not only the window."""
    left_out: list[str] = field(default_factory=list)
    """Once the checkpoint has been read: the damaged parts that it can do without."""

    @property
    def stored(self) -> str | None:
        """The checkpoint's head, which differs after every commit."""
        return self.parts.get(parts.HEAD)

    @property
    def checkpoint(self) -> Checkpoint:
        if isinstance(self._read, UnreadableState):
            raise SessionDamaged(str(self._read))
        return self._read

    @property
    def damaged(self) -> bool:
        return isinstance(self._read, UnreadableState)

    @property
    def too_new(self) -> bool:
        """Whether the checkpoint is of a later format, so that an upgrade would mend the session."""
        return isinstance(self._read, NewerFormat)

    @property
    def checkpoint_or_blank(self) -> Checkpoint:
        """A damaged session stands here as one that exists and holds nothing."""
        return Checkpoint(id=self.session, version=self.version, exists=True) if self.damaged else self.checkpoint

    @property
    def exists(self) -> bool:
        return self.damaged or self.checkpoint.exists

    @property
    def error(self) -> ErrorDetail | None:
        """Why the session cannot be loaded, or why its answers cannot be computed."""
        if isinstance(self._read, UnreadableState):
            return SessionDamaged(str(self._read)).reply().error
        return parsed(ErrorDetail, self.latest.get(FAILURE_FIELD))

    @property
    def ready_version(self) -> int | None:
        stored = self.latest.get(READY_VERSION_FIELD, "")
        return int(stored) if stored.isdecimal() else None

    @property
    def usage(self) -> Usage | None:
        return parsed(Usage, self.latest.get(USAGE_FIELD))

    @property
    def pre_position(self) -> PrePosition | None:
        return parsed(PrePosition, self.latest.get(HEADER_FIELD))

    def answer(self, name: str) -> Answer | None:
        return parsed(Answer, self.latest.get(name))

    @cached_property
    def _read(self) -> Checkpoint | UnreadableState:
        """The checkpoint, or why there is none."""
        if self.stored is None:
            return Checkpoint(id=self.session)
        what = f"the checkpoint of session {self.session!r}"
        try:
            state, left_out = parts.read(self.parts, what) if self.whole else (parts.read_window(self.parts, what), [])
            self.left_out.extend(left_out)
            if state.id != self.session or state.version < self.version:
                raise UnreadableState(f"{what} is damaged: it is that of {state.id!r} at version {state.version}")
        except UnreadableState as error:
            if not self.live:
                return Checkpoint(id=self.session, version=self.version)
            cure = "" if isinstance(error, NewerFormat) else ". Delete the session, or replace or rebuild it"
            return type(error)(f"{error}{cure}")
        return state
