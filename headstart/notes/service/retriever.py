"""Keeps a worker's copy of a tenant's notes current, and finds those that bear on a question."""

import asyncio
import base64
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import numpy as np

from headstart.engine.batch import Floats
from headstart.infra.process.logs import warn_once
from headstart.infra.tasks.shared_calls import SharedCalls
from headstart.notes.service.embedder import Embedder
from headstart.notes.service.vector_index import VectorIndex
from headstart.notes.stored import Notes, read_row
from headstart.schemas.base import digest
from headstart.schemas.errors import UnreadableState
from headstart.sessions.prompt.notes import Line, Notebook

T = TypeVar("T")


class Retriever:
    def __init__(self, notes: Notes, embedder: Embedder, on_outdated: Callable[[str], object]) -> None:
        """`on_outdated` is told each note whose text, or any that it is encoded behind, has changed."""
        self._notes = notes
        self._embedder = embedder
        self._on_outdated = on_outdated
        self.notebook = Notebook()
        self._stamps: dict[int, str | None] = {}
        self._row_hashes: dict[int, dict[str, int]] = {}
        self._index: VectorIndex | None = None
        self._thread = ThreadPoolExecutor(1, "notes")
        self._reads = SharedCalls(self._read_changes)
        self.changes = 0

    async def close(self) -> None:
        await self._reads.close()
        self._thread.shutdown(wait=False)

    async def catch_up(self) -> None:
        """Returns once every change that was acknowledged before the call is taken in."""
        await self._reads(None)

    async def find(self, question: str, wanted: int, symbols: Collection[str] | None) -> list[Line]:
        """Gives the notes that are nearest to the question, the best first."""
        await self.catch_up()
        if not (index := self._index) or not self.notebook.lines:
            return []
        vector = await self._embedder.of_question(question)
        found = await self._on_thread(lambda: index.nearest(vector, wanted, symbols))
        return [line for line in found if self.notebook.lines.get(line.id) == line]

    async def _read_changes(self, _: None) -> None:
        stamps = await self._notes.stamps()
        for shard in sorted(stamps.keys() | self._stamps.keys()):
            if stamps.get(shard) != self._stamps.get(shard):
                await self._read_shard(shard)
                self._stamps[shard] = stamps.get(shard)

    async def _read_shard(self, shard: int) -> None:
        rows = await self._notes.rows(shard)
        before = self._row_hashes.get(shard, {})
        lines = self.notebook.lines
        hashes = {note_id: hash(row) for note_id, row in rows.items()}
        if changed := {note_id for note_id, _ in hashes.items() ^ before.items()}:
            added = await self._on_thread(lambda: _lines_of({each: rows[each] for each in changed & rows.keys()}))
            removed = [lines[note_id] for note_id in changed & lines.keys()]
            vectors = await self._vectors(shard, added, rows.keys())
            index = self._index = self._index or await self._on_thread(lambda: VectorIndex(vectors.shape[1]))
            await self._on_thread(lambda: index.update(removed, added, vectors))
            self._apply(removed, added)
        self._row_hashes[shard] = hashes

    def _apply(self, removed: list[Line], added: list[Line]) -> None:
        outdated = []
        for line in removed:
            outdated += [line, *self.notebook.readers(line)]
            self.notebook.remove(line)
        for line in added:
            self.notebook.add(line)
            outdated += self.notebook.readers(line)
        for note_id in {line.id for line in outdated}:
            self._on_outdated(note_id)
        self.changes += 1

    async def _vectors(self, shard: int, lines: list[Line], existing: Collection[str]) -> Floats:
        """Gives notes' embeddings. They are stored, so that a restart or another worker need not compute them again."""
        stored = await self._notes.vectors(shard)
        await self._notes.delete_vectors(shard, [note_id for note_id in stored if note_id not in existing])
        vectors = np.full((len(lines), await self._embedder.dimensions()), np.nan, np.float32)
        labels = [digest(self._embedder.name, line.text) for line in lines]
        for row, (line, label) in enumerate(zip(lines, labels, strict=True)):
            if (found := stored.get(line.id, "")).startswith(label):
                with suppress(ValueError):
                    vectors[row] = np.frombuffer(base64.b64decode(found.removeprefix(label)), "<f2")
        if missing := np.flatnonzero(~np.isfinite(vectors).all(1)).tolist():
            # Rounded as they are stored, so that every worker ranks them alike.
            vectors[missing] = (await self._embedder.of_notes([lines[row].text for row in missing])).astype("<f2")
            await self._notes.put_vectors(
                shard, {lines[row].id: labels[row] + _packed(vectors[row]) for row in missing}
            )
        return vectors

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)


def _packed(vector: Floats) -> str:
    return base64.b64encode(vector.astype("<f2").tobytes()).decode()


def _lines_of(rows: dict[str, str]) -> list[Line]:
    lines = []
    for note_id, row in rows.items():
        try:
            lines.append(Line.of(read_row(note_id, row)))
        except UnreadableState as error:
            warn_once(f"ignoring a note: {error}")
    return lines
