"""Reads a session's history from the store, a slice at a time."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from headstart.infra.process.logs import warn_once
from headstart.infra.store.base import Store
from headstart.infra.store.journal import KINDS
from headstart.infra.tasks.pacing import Pacer
from headstart.schemas.history import HistoryEntry, HistoryFilter, HistoryPage, Kind
from headstart.schemas.sessions import DEFAULT_PAGE
from headstart.sessions.answers.history_rows import entries_of, number_of

ROWS_A_READ = 200


async def page(store: Store, session_id: str, wanted: HistoryFilter, pacer: Pacer) -> HistoryPage:
    found: list[HistoryEntry] = []
    async with aclosing(entries(store, session_id, wanted, pacer)) as selected:
        async for cursor, entry in selected:
            if len(found) == (wanted.limit or DEFAULT_PAGE):
                return HistoryPage(answers=found, next=cursor)
            found.append(entry)
    return HistoryPage(answers=found, next=None)


async def entries(
    store: Store, session_id: str, wanted: HistoryFilter, pacer: Pacer
) -> AsyncGenerator[tuple[str, HistoryEntry]]:
    """Gives the entries that are wanted, oldest first, each with the cursor that starts at it."""
    start = tuple(map(int, (wanted.next or "0.0").split(".")))
    if wanted.since and wanted.by == "published":
        start = max(start, (number_of(wanted.since), 0))
    async for rows in _rows(store, session_id, (wanted.kind,) if wanted.kind else KINDS, start[0]):
        async for number, kind, row in pacer.sliced(rows):
            try:
                selected = entries_of(kind, number, row, wanted)
            except ValueError:
                warn_once(f"a row of the history of session {session_id!r} is damaged, and is left out")
                continue
            for place, entry in selected:
                if (number, place) >= start:
                    yield f"{number}.{place}", entry


async def _rows(
    store: Store, session_id: str, kinds: tuple[Kind, ...], start: int
) -> AsyncIterator[list[tuple[int, Kind, str]]]:
    """Merges the kinds by number. They are read in one step, so no row can slip in behind one that was given."""
    while True:
        read = await store.history(session_id, kinds, start, ROWS_A_READ)
        # A kind that filled its read may have more rows before the other kind's later ones.
        end = min((rows[-1][0] for rows in read.values() if len(rows) == ROWS_A_READ), default=None)
        merged = sorted((number, kind, row) for kind, rows in read.items() for number, row in rows)
        yield [each for each in merged if end is None or each[0] <= end]
        if end is None:
            return
        start = end + 1
