"""What each of a session's answers was before, and why it has been computed again."""

from collections.abc import Mapping, Set
from contextlib import suppress
from typing import NamedTuple, Self

import orjson
from pydantic import TypeAdapter, ValidationError

from headstart.schemas.base import digest
from headstart.schemas.events import Cause
from headstart.schemas.records import Headline
from headstart.sessions.state.checkpoint import Checkpoint

PART = "mark:answers"
# Between two answers to one query, more changes of definitions than this are told as one.
CHANGES_KEPT = 128

Last = tuple[int, str, str, str]
"""A query's last answer: its version, its text, its basis, and the digest of the newest headline that it judged."""
_LAST = TypeAdapter(dict[str, Last])


class _Change(NamedTuple):
    version: int
    cause: Cause
    names: Set[str] | None
    """The queries that it bears on. None is all of them."""
    with_data: bool


class Ledger(NamedTuple):
    taken_on_at: int
    """The session's version when this worker took it on."""
    last: Mapping[str, Last] = {}
    """By name, with the trend under ''. It is the only part that is stored."""
    changes: tuple[_Change, ...] = ()

    @classmethod
    def read(cls, version: int, parts: Mapping[str, str]) -> Self:
        """Reads the stored part. A damaged one counts as empty."""
        with suppress(ValidationError):
            return cls(version, _LAST.validate_json(parts.get(PART, "{}")))
        return cls(version)

    def stored(self) -> dict[str, str | None]:
        return {PART: orjson.dumps(self.last).decode()}

    def redefined(self, before: Checkpoint, after: Checkpoint) -> Self:
        """Notes a new version with another profile, other standing queries, or else other lessons."""
        with_data = (before.records, before.story_count) != (after.records, after.story_count)
        if before.profile != after.profile and before.exists:
            change = _Change(after.version, "definition", None, with_data)
        elif before.standing != after.standing:
            names = {name for name, query in after.standing.items() if before.standing.get(name) != query}
            change = _Change(after.version, "definition", names if before.exists else set(), with_data)
        elif before.exists:
            change = _Change(after.version, "lesson", None, with_data)
        else:
            return self
        last = {name: each for name, each in self.last.items() if not name or name in after.standing}
        return self._replace(last=last, changes=(*self.changes, change)[-CHANGES_KEPT:])

    def cause(self, name: str, last: Last | None, version: int, subject: str) -> Cause:
        """Says why an answer was computed again: new data, a new definition or lesson, or a restart."""
        if last and last[3] != subject:
            return "data"
        since = last[0] if last else version - 1
        for change in reversed(self.changes):
            if change.version <= since:
                break
            bears_on_it = change.names is None or name in change.names
            alone = change.version == version and not change.with_data and (last is not None or not subject)
            if change.version <= version and (bears_on_it or alone):
                return change.cause
        return "restart" if version <= self.taken_on_at else "data"


def subject_of(headline: Headline | None) -> str:
    return digest(str(headline.time), headline.text) if headline else ""
