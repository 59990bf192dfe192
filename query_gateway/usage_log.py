"""Tells the workers what this gateway served and who is watching, in a few notes however many listeners it has."""

from collections import Counter
from collections.abc import Collection

from headstart.infra.store.bus import Bus
from headstart.infra.tasks.shared_calls import SharedCalls
from headstart.schemas.errors import Unavailable
from headstart.schemas.workers import Hits, UsageNote

FLUSH_SECONDS = 0.2
HITS_A_NOTE = 1000


class UsageLog:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._hits: Counter[tuple[str, int, str]] = Counter()
        # Not yet sent, by `listening`. None stands for all sessions.
        self._watched: dict[bool, set[str | None]] = {False: set(), True: set()}
        self._send_watched = SharedCalls(self._send)
        self._failure: str | None = None

    def hit(self, session_id: str, version: int, field: str) -> None:
        self._hits[session_id, version, field] += 1

    async def flush(self) -> None:
        counted = list(self._hits.items())
        self._hits = Counter()
        for listening in (True, False):
            await self._send_watched(listening)
        for start in range(0, len(counted), HITS_A_NOTE):
            part = counted[start : start + HITS_A_NOTE]
            hits = [Hits(session=id, version=version, field=field, count=n) for (id, version, field), n in part]
            await self._bus.send_usage(UsageNote(hits=hits).model_dump_json())

    async def watch(self, session_ids: Collection[str] | None, *, listening: bool) -> None:
        """Marks sessions as watched, or with None all of them. That lasts seconds, so a listener has to renew it."""
        self._watched[listening].update(session_ids or [None])
        await self._send_watched(listening)

    def keep_listening(self, session_ids: Collection[str] | None) -> None:
        """Renews a listener's mark with the next flush. Raises `Unavailable` if the last one missed the store."""
        if self._failure:
            raise Unavailable(self._failure)
        self._watched[True].update(session_ids or [None])

    async def _send(self, listening: bool) -> None:
        watched = self._watched[listening]
        self._watched[listening] = set()
        if not watched:
            return
        everything = None in watched
        named = [] if everything else list(filter(None, watched))
        try:
            await self._bus.send_usage(
                UsageNote(watched=named, all_watched=everything, listening=listening).model_dump_json()
            )
        except Unavailable as error:
            self._failure = str(error)
            raise
        self._failure = None
