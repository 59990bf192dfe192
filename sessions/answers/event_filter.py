"""One listener's view of the events: what it has seen, and so what is new, changed or skipped."""

from dataclasses import dataclass

from headstart.schemas.events import AnswerEvent, SessionEvent


@dataclass(frozen=True)
class _Seen:
    event: AnswerEvent
    unreported_skips: int = 0
    newest: object = None
    """The last judgement of a headline that was then its session's newest."""


class EventFilter:
    def __init__(self, *, changes_only: bool = False) -> None:
        self._changes_only = changes_only
        self._seen: dict[tuple[str, str | None], _Seen] = {}

    def see(self, event: SessionEvent) -> SessionEvent | None:
        """The event as this listener should get it, or None if it should not."""
        if not isinstance(event, AnswerEvent):
            return event
        key = event.session, event.name
        seen = self._seen.get(key)
        if event.about == "headline":
            return self._see_judgement(event, seen)
        if seen:
            last = seen.event
            # A worker that takes a session on computes its version again, perhaps with another model.
            if event.version < last.version or (event.version, event.fingerprint) == (last.version, last.fingerprint):
                return None
            skipped = seen.unreported_skips + max(0, event.version - last.version - 1)
            event = event.model_copy(update={"skipped": skipped, "changed": event.answer != last.answer})
        withheld = self._changes_only and not event.changed
        self._seen[key] = _Seen(event, event.skipped if withheld else 0)
        return None if withheld else event

    def _see_judgement(self, event: AnswerEvent, seen: _Seen | None) -> AnswerEvent | None:
        """Lets a headline's event through once, whatever the version. Only the newest's is ever offered again."""
        newest = seen.newest if seen else None
        if not event.superseded:
            if newest == (judgement := (event.headline, event.answer, event.gap, event.basis)):
                return None
            newest = judgement
        event = event.model_copy(update={"changed": not seen or event.answer != seen.event.answer})
        self._seen[event.session, event.name] = _Seen(event, newest=newest)
        return None if self._changes_only and not event.changed else event
