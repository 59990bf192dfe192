"""Computes notes' keys and values, each behind the notes before it, and keeps them in the cache."""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, chain

from headstart.engine.cache.chunk_cache import ChunkCache
from headstart.engine.cache.chunks import Chunk
from headstart.engine.jobs import Export, Job, Priority, Skipped
from headstart.infra.process import metrics
from headstart.schemas.errors import TooLong
from headstart.sessions.prompt.branches import Tokens
from headstart.sessions.prompt.notes import Line, Notebook
from headstart.worker.services import Services

# Long notes are encoded behind fewer, so that a run fits into a small pool.
TOKENS_BEHIND = 512
TOKENIZED_KEPT = 4096
AHEAD_AT_ONCE = 16
AHEAD_AT_MOST = 10_000


class Encoder:
    def __init__(self, services: Services, cache: ChunkCache, notebook: Notebook) -> None:
        self._services = services
        self._cache = cache
        self._notebook = notebook
        self._model = services.engine.model
        self._tokenized = lru_cache(TOKENIZED_KEPT)(self._model.tokenizer.encode)

    def tokens(self, line: Line) -> Tokens:
        return self._tokenized(line.text)

    def forget(self, note_id: str) -> None:
        self._cache.drop(self._key(note_id))

    async def chunks(self, lines: Sequence[Line]) -> list[Chunk]:
        """Gives the chunks of notes that are in the notebook, and computes those that the cache lacks."""
        found = {line: chunk for line in lines if (chunk := self._cache.get(self._key(line.id))) is not None}
        metrics.NOTES_RECALLED.labels("cached").inc(len(found))
        if missing := [line for line in lines if line not in found]:
            metrics.NOTES_RECALLED.labels("encoded").inc(len(missing))
            found |= await self._encode(missing, Priority.QUERY)
        return [found[line] for line in lines]

    async def encode_ahead(self) -> bool:
        """Encodes the newest notes as idle work, while the cache has room. Says whether it got through them all."""
        pool = self._model.runner.pool
        cell_bytes = pool.size // pool.cells
        newest = await asyncio.to_thread(heapq.nlargest, AHEAD_AT_MOST, list(self._notebook.lines.values()))
        for start in range(0, len(newest), AHEAD_AT_ONCE):
            batch = newest[start : start + AHEAD_AT_ONCE]
            lacking = [line for line in batch if self._is_current(line) and self._key(line.id) not in self._cache]
            sizes = accumulate(cell_bytes * len(self.tokens(line)) for line in lacking)
            fitting = [line for line, size in zip(lacking, sizes, strict=True) if size <= self._cache.free]
            try:
                with suppress(TooLong):
                    await self._encode(fitting, Priority.IDLE)
            except Skipped:
                return False
            if len(fitting) < len(lacking):
                break
        return True

    async def _encode(self, lines: Sequence[Line], priority: Priority) -> dict[Line, Chunk]:
        """Computes notes' chunks. Those whose contexts start with one note are prefixes of one text, in one job."""
        contexts = {line: self._context(line) for line in lines}
        runs: dict[Line, list[Line]] = defaultdict(list)
        for line in sorted(lines):
            runs[contexts[line][0]].append(line)
        opening = self._model.tokenizer.opening("", "")
        jobs = []
        chunks = dict[Line, Chunk]()
        try:
            for run in runs.values():
                pieces = [self.tokens(line) for line in contexts[run[-1]]]
                starts = list(accumulate(map(len, pieces), initial=len(opening)))
                export = Export([range(*starts[len(contexts[line]) - 1 : len(contexts[line]) + 1]) for line in run])
                job = self._services.submit(Job(tuple(chain(opening, *pieces)), [], priority, export=export))
                jobs.append((run, job, export))
            for run, _, export in jobs:
                for line, chunk in zip(run, await asyncio.wrap_future(export.chunks), strict=True):
                    chunks[line] = chunk
                    # A note may have changed during the pass.
                    if self._is_current(line) and self._context(line) == contexts[line]:
                        self._cache.put(self._key(line.id), chunk)
        finally:
            for _, job, _ in jobs:
                job.cancel()
        return chunks

    def _context(self, line: Line) -> tuple[Line, ...]:
        """Gives the notes that one is encoded behind, and then itself."""
        behind = self._notebook.behind(line)
        while sum(len(self.tokens(each)) for each in behind) > min(TOKENS_BEHIND, self._model.max_context // 4):
            behind = behind[1:]
        return (*behind, line)

    def _is_current(self, line: Line) -> bool:
        return self._notebook.lines.get(line.id) == line

    def _key(self, note_id: str) -> tuple[str, str]:
        return self._services.store.tenant, note_id
