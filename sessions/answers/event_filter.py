"""One listener's view of the events: what it has seen, and so what is new, changed or skipped."""

from dataclasses import dataclass

from headstart.schemas.events import AnswerEvent, SessionEvent


@dataclass(frozen=True)
class _Seen:
    event: AnswerEvent
    unreported_skips: int


class EventFilter:
    def __init__(self, *, changes_only: bool = False) -> None:
        self._changes_only = changes_only
        self._seen: dict[tuple[str, str | None], _Seen] = {}

    def see(self, event: SessionEvent) -> SessionEvent | None:
        """The event as this listener should get it, or None if it should not."""
        if not isinstance(event, AnswerEvent):
            return event
        key = event.session, event.name
        if seen := self._seen.get(key):
            last = seen.event
            # A worker that takes a session on computes its version again, perhaps with another model.
            if event.version < last.version or (event.version, event.fingerprint) == (last.version, last.fingerprint):
                return None
            skipped = seen.unreported_skips + max(0, event.version - last.version - 1)
            event = event.model_copy(update={"skipped": skipped, "changed": event.answer != last.answer})
        withheld = self._changes_only and not event.changed
        self._seen[key] = _Seen(event, event.skipped if withheld else 0)
        return None if withheld else event
