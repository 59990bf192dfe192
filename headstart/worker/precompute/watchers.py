"""Who is watching this worker's sessions, and getting events to them."""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import Field, TypeAdapter

from headstart.infra.store.bus import EVENTS_KEPT, Bus
from headstart.infra.tasks import clock
from headstart.infra.tasks.background import stop
from headstart.schemas.errors import Unavailable
from headstart.schemas.events import SessionEvent
from headstart.schemas.workers import UsageNote
from headstart.sessions.state.checkpoint import Checkpoint

# How long one note from a gateway holds. Listeners repeat theirs every 2 seconds.
WATCH_SECONDS = 5
POLL_SECONDS = 60
EVENTS_AT_ONCE = 2000
RETRY_SECONDS = 0.25
CLOSING_SECONDS = 2
_SESSION_EVENT: TypeAdapter[SessionEvent] = TypeAdapter(Annotated[SessionEvent, Field(discriminator="kind")])

Output = Callable[[SessionEvent], None]
OutputOf = Callable[[str], Output | None]
"""Gives what takes the events for a subscription's output topic, if it has one."""


class Watchers:
    def __init__(self, bus: Bus, output_of: OutputOf) -> None:
        self._bus = bus
        self._output_of = output_of
        self._until: dict[tuple[str | None, bool], float] = {}  # by session, or None for all, and by `listening`
        self._next_sweep = -math.inf
        self._untold: list[str] = []
        self._telling: asyncio.Task[None] | None = None

    def take(self, note: UsageNote) -> set[str | None]:
        """Gives the sessions that nobody watched until now. None stands for all of them."""
        now = clock.now()
        if now >= self._next_sweep:
            self._until = {key: until for key, until in self._until.items() if until > now}
            self._next_sweep = now + WATCH_SECONDS
        named: list[str | None] = [None] if note.all_watched else list(note.watched)
        newly = {
            each for each in named if not (self._noted(each, listening=True) or self._noted(each, listening=False))
        }
        for session_id in named:
            self._until[session_id, note.listening] = now + (WATCH_SECONDS if note.listening else POLL_SECONDS)
        return newly

    def listening(self, state: Checkpoint) -> bool:
        """Says whether every answer of the session reaches someone."""
        return self._noted(state.id, listening=True) or bool(self._outputs(state))

    def watching(self, state: Checkpoint) -> bool:
        """Says whether someone listens to the session's answers, or polls for them."""
        return self.listening(state) or self._noted(state.id, listening=False)

    def tell(self, state: Checkpoint, events: Sequence[str]) -> None:
        """Sends events on, in order and in batches. While the store is away, as many wait as its log would hold."""
        if outputs := events and self._outputs(state):
            for event in map(_SESSION_EVENT.validate_json, events):
                for output in outputs:
                    output(event)
        self._untold += events
        if self._untold and not self._telling:
            self._telling = asyncio.create_task(self._keep_telling())

    async def close(self) -> None:
        if telling := self._telling:
            await asyncio.wait([telling], timeout=CLOSING_SECONDS)
            await stop(telling)

    async def _keep_telling(self) -> None:
        try:
            while self._untold:
                events, self._untold = self._untold[:EVENTS_AT_ONCE], self._untold[EVENTS_AT_ONCE:]
                try:
                    await self._bus.append_events(events)
                except Unavailable:
                    self._untold = (events + self._untold)[-EVENTS_KEPT:]
                    await asyncio.sleep(RETRY_SECONDS)
        finally:
            self._telling = None

    def _noted(self, session_id: str | None, *, listening: bool) -> bool:
        return bool(self._until) and any(
            self._until.get((key, listening), -math.inf) > clock.now() for key in (session_id, None)
        )

    def _outputs(self, state: Checkpoint) -> list[Output]:
        return [output for name in state.templates if (output := self._output_of(name))]
