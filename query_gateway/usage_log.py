"""Tells the workers what this gateway served and who is watching, off the path of any request."""

from collections import Counter
from collections.abc import Collection

from headstart.infra.store.bus import Bus
from headstart.schemas.usage import Hits, UsageNote

FLUSH_SECONDS = 0.2


class UsageLog:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._hits: Counter[tuple[str, int, str]] = Counter()

    def hit(self, session_id: str, version: int, field: str) -> None:
        self._hits[session_id, version, field] += 1

    async def flush(self) -> None:
        counted, self._hits = self._hits, Counter()
        hits = [Hits(session=id, version=version, field=field, count=n) for (id, version, field), n in counted.items()]
        if hits:
            await self._bus.send_usage(UsageNote(hits=hits).model_dump_json())

    async def watch(self, session_ids: Collection[str] | None, *, listening: bool) -> None:
        """Marks sessions as watched, or with None all of them. That lasts seconds, so a listener repeats it."""
        note = UsageNote(watched=list(session_ids or ()), all_watched=session_ids is None, listening=listening)
        await self._bus.send_usage(note.model_dump_json())
