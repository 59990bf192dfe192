"""A tenant's notes in the store, with their embeddings.

They are spread over several tables, so that no read is large. Each table has a stamp, which a write changes before it
is acknowledged. So a worker that has compared the stamps knows of every change that a user was told of.
"""

import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from headstart.infra.store.base import Store
from headstart.infra.store.delete_receipts import DeleteReceipts
from headstart.infra.tasks.pacing import Pacer
from headstart.schemas.base import restored
from headstart.schemas.errors import LimitReached, NotFound, UnreadableState
from headstart.schemas.notes import MAX_NOTES, Note, NotePage, StoredNote

SHARDS = 64
NOTES_TABLE = "notes:{}"
VECTORS_TABLE = "note-vectors:{}"
STAMPS_TABLE = "note-stamps"
DELETES_TABLE = "note-deletes"


def shard_of(note_id: str) -> int:
    # The lowest bits say whether a note opens a run.
    return (zlib.crc32(note_id.encode()) >> 16) % SHARDS


def read_row(note_id: str, row: str) -> StoredNote:
    stored = restored(StoredNote, row, f"note {note_id!r}")
    if stored.note.id != note_id:
        raise UnreadableState(f"note {note_id!r} is damaged: it has another id")
    return stored


class Notes:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def stamps(self) -> dict[int, str]:
        stored = await self._store.table(STAMPS_TABLE)
        return {shard: stored[str(shard)] for shard in range(SHARDS) if str(shard) in stored}

    async def rows(self, shard: int) -> dict[str, str]:
        return await self._store.table(NOTES_TABLE.format(shard))

    async def get(self, note_id: str) -> Note:
        if (row := await self._row(note_id)) is None:
            raise _unknown(note_id)
        return read_row(note_id, row).note

    async def put(self, notes: Sequence[Note]) -> None:
        """Makes or replaces notes, also damaged ones. One that is unchanged keeps its place in the order."""
        await self._store.enrol()
        before = {note.id: await self._row(note.id) for note in notes}
        now = time.time_ns() // 1000
        counts = (stamp.partition(" ")[0] for stamp in (await self.stamps()).values())
        added = sum(row is None for row in before.values())
        if added and added + sum(int(count) for count in counts if count.isdecimal()) > MAX_NOTES:
            raise LimitReached(f"there can be {MAX_NOTES:,} notes: remove some")
        changed: dict[int, dict[str, str]] = defaultdict(dict)
        for number, note in enumerate(notes):
            rows = changed[shard_of(note.id)]
            if not _holds(before[note.id], note):
                rows[note.id] = StoredNote(note=note, stored_at=now + number).model_dump_json(exclude_none=True)
        for shard, rows in changed.items():
            if rows:
                await self._store.put(NOTES_TABLE.format(shard), rows)
        await self._stamp(changed)

    async def delete(self, note_id: str, key: str | None = None) -> None:
        shard = shard_of(note_id)
        receipts = DeleteReceipts(self._store, DELETES_TABLE, str(shard))
        if found := await self._row(note_id) is not None:
            await receipts.add(note_id, key)
            await self._store.delete(NOTES_TABLE.format(shard), [note_id])
            await self.delete_vectors(shard, [note_id])
        # The shard is stamped even if the note is gone, as an earlier try may have failed just before this step.
        if found or shard in await self.stamps():
            await self._stamp([shard])
        if not found and not await receipts.has(note_id, key):
            raise _unknown(note_id)

    async def page(self, symbol: str | None, after: str | None, limit: int, pacer: Pacer) -> NotePage:
        notes, damaged = list[Note](), dict[str, str]()
        first = shard_of(after) if after else 0
        for shard in range(first, SHARDS):
            async for note_id, row in pacer.sliced(sorted((await self.rows(shard)).items())):
                if after and shard == first and note_id <= after:
                    continue
                try:
                    note = read_row(note_id, row).note
                    notes += [note] if symbol is None or symbol in note.symbols else []
                except UnreadableState as error:
                    damaged[note_id] = str(error)
                if len(notes) == limit:
                    return NotePage(notes=notes, damaged=damaged or None, next=note_id)
        return NotePage(notes=notes, damaged=damaged or None, next=None)

    async def vectors(self, shard: int) -> dict[str, str]:
        return await self._store.table(VECTORS_TABLE.format(shard))

    async def put_vectors(self, shard: int, vectors: Mapping[str, str]) -> None:
        await self._store.put(VECTORS_TABLE.format(shard), vectors)

    async def delete_vectors(self, shard: int, note_ids: Sequence[str]) -> None:
        await self._store.delete(VECTORS_TABLE.format(shard), note_ids)

    async def _row(self, note_id: str) -> str | None:
        return await self._store.row(NOTES_TABLE.format(shard_of(note_id)), note_id)

    async def _stamp(self, shards: Iterable[int]) -> None:
        counts = {shard: await self._store.count(NOTES_TABLE.format(shard)) for shard in shards}
        await self._store.put(STAMPS_TABLE, {str(shard): f"{n} {uuid.uuid4().hex}" for shard, n in counts.items()})


def _holds(row: str | None, note: Note) -> bool:
    try:
        return row is not None and read_row(note.id, row).note == note
    except UnreadableState:
        return False


def _unknown(note_id: str) -> NotFound:
    return NotFound(f"there is no note {note_id!r}")
