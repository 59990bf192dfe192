"""The calls for sessions and their records."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, Protocol

from headstart.client import frames
from headstart.client.transport import Calls, paged, path_of, query_of
from headstart.schemas.base import validated
from headstart.schemas.errors import MAX_PROBLEMS_NAMED, InvalidInput, NotFound
from headstart.schemas.mutations import Removal
from headstart.schemas.profile import Profile
from headstart.schemas.records import Record, Split
from headstart.schemas.sessions import (
    DEFAULT_PAGE,
    MAX_PAGE,
    Committed,
    Outcome,
    SessionInfo,
    SessionList,
    SessionWindow,
    StoryFilter,
    StoryPage,
)
from headstart.schemas.subscriptions import Rebuild

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

# Even of the longest headlines, so many fit into a request.
RECORDS_A_REQUEST = 1000


class DataFrame(Protocol):
    """pandas's, Polars's, or an Arrow table."""

    @property
    def columns(self) -> Any: ...


class RecordCalls(Calls):
    async def sessions(self) -> list[SessionInfo]:
        return (await self._call(SessionList, "GET", path_of("sessions"))).sessions

    async def session(self, session_id: str) -> SessionInfo:
        return await self._call(SessionInfo, "GET", path_of("sessions", session_id))

    async def put_session(self, session_id: str, profile: Profile | Mapping[str, Any] | None = None) -> SessionInfo:
        """Creates the session, or replaces its profile and keeps its records."""
        return await self._call(SessionInfo, "PUT", path_of("sessions", session_id), profile or {})

    async def delete_session(self, session_id: str) -> Committed:
        return await self._call(Committed, "DELETE", path_of("sessions", session_id))

    async def window(self, session_id: str) -> SessionWindow:
        """The bars and headlines that the model sees."""
        return await self._call(SessionWindow, "GET", path_of("sessions", session_id, "window"))

    async def stories(
        self,
        session_id: str,
        *,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        limit: int = DEFAULT_PAGE,
        next: str | None = None,
    ) -> StoryPage:
        """A page of stories with their judgements, oldest first. Pass its `next` to get the following one."""
        wanted = query_of(StoryFilter, {"from": since, "to": until, "limit": limit, "next": next})
        return await self._call(StoryPage, "GET", path_of("sessions", session_id, "stories", **wanted))

    async def stories_frame(
        self, session_id: str, *, since: datetime | str | None = None, until: datetime | str | None = None
    ) -> "pd.DataFrame":
        """All the stories. Each question has a column for its answer, and one for the basis."""
        pages = paged(partial(self.stories, session_id, since=since, until=until, limit=MAX_PAGE))
        return frames.of_stories([story async for page in pages for story in page.stories])

    async def push(
        self, session_id: str, records: Iterable[Record | Mapping[str, Any]] | DataFrame, *, daily: bool = False
    ) -> Outcome:
        """Returns once all are durable. They go 1,000 at a time, and an error leaves the earlier batches in.

        A DataFrame makes its session, if there is none. `daily` bars are kept beside those of a faster feed.
        """
        if is_frame := hasattr(records, "columns") or hasattr(records, "to_frame"):
            # Only those who have a frame pay for importing pyarrow.
            from headstart.ingest.files.frames import records_of

            records = await asyncio.to_thread(records_of, records, session_id)
        if isinstance(records, Mapping | str | bytes) or not isinstance(records, Iterable):
            raise InvalidInput("records: give a list of records, or a DataFrame")
        path = path_of("sessions", session_id, "records", daily=daily or None)
        tally = Counter[str]()
        reasons = list[str]()
        unsent = iter(records)
        batch = list(islice(unsent, RECORDS_A_REQUEST))
        while True:
            try:
                outcome = await self._call(Outcome, "POST", path, {"records": batch})
            except NotFound:
                if not is_frame or tally:
                    raise
                await self.put_session(session_id)
                outcome = await self._call(Outcome, "POST", path, {"records": batch})
            tally.update(outcome.tally)
            reasons += outcome.reasons
            if outcome.reasons:
                left_out = f"refused {outcome.refused}" if outcome.refused else f"skipped {outcome.skipped}"
                log.warning("%r %s records: %s", session_id, left_out, "; ".join(outcome.reasons))
            if not (batch := list(islice(unsent, RECORDS_A_REQUEST))):
                return outcome.model_copy(update={"reasons": reasons[:MAX_PROBLEMS_NAMED], **tally})

    async def remove_records(
        self,
        session_id: str,
        *,
        of: Literal["bars", "trades", "headlines"] | None = None,
        time: datetime | str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
    ) -> Outcome:
        """Removes the records at one `time`, or from `since` to `until`. The reply's `removed` counts them."""
        removal = query_of(Removal, {"of": of, "time": time, "since": since, "until": until})
        return await self._call(Outcome, "DELETE", path_of("sessions", session_id, "records", **removal))

    async def split(self, session_id: str, ratio: float | str, time: date | str) -> Outcome:
        """Adjusts the records before `time` for a split, given as 4 or "4:1". The reply's `corrected` counts them."""
        split = validated(Split, {"time": str(time), "ratio": _ratio(ratio) if isinstance(ratio, str) else ratio})
        return await self._call(Outcome, "POST", path_of("sessions", session_id, "split"), split)

    async def rollback(self, session_id: str, records: int) -> Committed:
        return await self._call(Committed, "POST", path_of("sessions", session_id, "rollback"), {"records": records})

    async def rebuild(self, session_id: str) -> Rebuild:
        """Starts to read the session again from Kafka. `rebuild_status` says how far that has got."""
        return await self._call(Rebuild, "POST", path_of("sessions", session_id, "rebuild"))

    async def rebuild_status(self, session_id: str) -> Rebuild:
        return await self._call(Rebuild, "GET", path_of("sessions", session_id, "rebuild"))


def _ratio(text: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)(?:(?::|/|-for-)(\d+(?:\.\d+)?))?", text)
    if not found or not float(found[2] or 1):
        raise InvalidInput("ratio: give the new shares and then the old ones, such as 4:1, or 1:10 for a reverse split")
    return float(found[1]) / float(found[2] or 1)
