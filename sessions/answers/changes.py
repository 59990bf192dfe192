"""What each of a session's answers was before, and why it has been computed again."""

from collections import deque
from collections.abc import Set
from typing import NamedTuple

from headstart.schemas.base import digest
from headstart.schemas.events import AnswerEvent, Cause
from headstart.schemas.sessions import Checkpoint

# Between two answers to one query, more changes of definitions than this are told as one.
CHANGES_KEPT = 128


class Last(NamedTuple):
    """A query's last answer. `subject` is the digest of the headline that it judged, if any."""

    version: int
    answer: str
    basis: str
    subject: str


class _Change(NamedTuple):
    version: int
    cause: Cause
    names: Set[str] | None
    """The queries that it bears on. None is all of them."""
    with_data: bool


class Changes:
    def __init__(self, version: int, last: dict[str, Last]) -> None:
        """`version` is the session's as this worker takes it on. `last` goes by name, and has the trend under ''."""
        self.last = last
        self._taken_on_at = version
        self._changes: deque[_Change] = deque(maxlen=CHANGES_KEPT)
        self._told: dict[str, tuple[str | None, Cause]] = {}

    def commit(self, before: Checkpoint, after: Checkpoint, *, new_trust: bool) -> None:
        """`new_trust` says that a lesson or a calibration has come, gone or lost its certificate."""
        if after.version == before.version:
            return
        with_data = (before.records, before.headline_count) != (after.records, after.headline_count)
        if before.profile != after.profile and before.exists:
            self._changes.append(_Change(after.version, "definition", None, with_data))
        elif before.standing != after.standing:
            names = {name for name, query in after.standing.items() if before.standing.get(name) != query}
            self._changes.append(_Change(after.version, "definition", names if before.exists else set(), with_data))
            self.last = {name: last for name, last in self.last.items() if not name or name in after.standing}
            self._told = {name: told for name, told in self._told.items() if name in self.last}
        elif new_trust and before.exists:
            self._changes.append(_Change(after.version, "lesson", None, with_data))

    def explain(self, event: AnswerEvent) -> bool:
        """Sets the event's `previous` and `cause`. Gives False if history has this answer already."""
        name, headline = event.name or "", event.headline
        now = Last(
            event.version, event.answer, event.basis, digest(str(headline.time), headline.text) if headline else ""
        )
        last = self.last.get(name)
        if last and now.version < last.version:
            event.previous, event.cause = None, "data"  # overtaken by a later answer, so no listener gets it
            return False
        repeated = last == now
        if not (repeated and name in self._told):
            cause = self._cause(name, last, now)
            # A new owner judges the newest headline again, at whatever version the session has by then.
            if event.about == "headline" and last and last.subject == now.subject and cause in ("data", "restart"):
                cause, repeated = "data" if name in self._told else "restart", last[1:] == now[1:]
            self._told[name] = last.answer if last else None, cause
            self.last[name] = now
        event.previous, event.cause = self._told[name]
        return not repeated

    def _cause(self, name: str, last: Last | None, now: Last) -> Cause:
        if last and last.subject != now.subject:
            return "data"
        since = last.version if last else now.version - 1
        for change in reversed(self._changes):
            bears_on_it = change.names is None or name in change.names
            alone = change.version == now.version and not change.with_data and (last is not None or not now.subject)
            if since < change.version <= now.version and (bears_on_it or alone):
                return change.cause
        return "restart" if now.version <= self._taken_on_at else "data"
