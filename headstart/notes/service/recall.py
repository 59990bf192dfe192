"""Recalls a tenant's notes for a query or a chat."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain

import torch

from headstart.engine.cache.chunk_cache import ChunkCache
from headstart.engine.cache.chunks import Chunk, Injection
from headstart.engine.engine import Engine
from headstart.infra.process import metrics
from headstart.infra.settings import ServerSettings
from headstart.notes.service.embedder import Embedder
from headstart.notes.service.encoder import Encoder
from headstart.notes.service.retriever import Retriever
from headstart.notes.stored import Notes
from headstart.schemas.errors import InvalidInput, TooLong, Unavailable
from headstart.schemas.notes import RecallAs
from headstart.sessions.prompt.branches import Tokens
from headstart.sessions.prompt.headline import symbol_of
from headstart.sessions.state.checkpoint import Checkpoint
from headstart.worker.services import Services

MB = 2**20


class SharedByNotes:
    """The embedding model and the cache of notes' keys and values, which all of a worker's tenants share."""

    def __init__(self, engine: Engine, settings: ServerSettings) -> None:
        self._engine = engine
        self.embedder = Embedder(settings.embedding_model, engine)
        self.cache = ChunkCache(settings.notes_mb * MB, settings.notes_host_mb * MB, self._move)

    def report(self) -> None:
        for place, size in self.cache.sizes.items():
            metrics.NOTE_BYTES.labels(place).set(size)

    def _move(self, chunk: Chunk, to_device: bool) -> None:
        device = self._engine.model.runner.pool.device
        if device.type != "cpu":
            with suppress(Unavailable):
                self._engine.call(partial(chunk.move_to, device if to_device else torch.device("cpu")))


@dataclass(frozen=True)
class Recalled:
    ids: list[str]
    """The notes' ids, the best first."""
    tokens: Tokens = ()
    """Their text, with the best note last, where it is nearest to the question."""
    chunks: Sequence[Chunk] = ()
    """Empty if the model is to read the tokens."""

    def at(self, position: int) -> Injection | None:
        return Injection(position, self.chunks) if self.chunks else None


class Recaller:
    def __init__(self, services: Services, shared: SharedByNotes) -> None:
        self._services = services
        self._model = services.engine.model
        self._retriever = Retriever(Notes(services.store), shared.embedder, lambda each: self._encoder.forget(each))
        self._encoder: Encoder = Encoder(services, shared.cache, self._retriever.notebook)
        self.catch_up = self._retriever.catch_up
        self.close = self._retriever.close
        self._encoded_after = 0

    async def recall(self, question: str, wanted: int, form: RecallAs | None, state: Checkpoint | None) -> Recalled:
        """Finds the notes for a question, among those of a session's symbol, or with no session among all."""
        as_text = (form or self._services.settings.recall_as) == "text" or not self._model.runner.rope
        if as_text and form == "kv":
            raise InvalidInput("recall_as: keys cannot be injected through --engine, or into this model: use text")
        symbols = {state.id, symbol_of(state.id), self._services.symbol_of(state)} if state else None
        started = time.perf_counter()
        lines = await self._retriever.find(question, wanted, symbols)
        metrics.RETRIEVAL_SECONDS.observe(time.perf_counter() - started)
        tokens = tuple(chain(*map(self._encoder.tokens, reversed(lines))))
        if len(tokens) >= self._model.max_context:
            raise TooLong(
                f"recall: these {len(lines)} notes have {len(tokens)} tokens, and the model's context or the KV pool "
                f"holds {self._model.max_context}: recall fewer"
            )
        return Recalled([line.id for line in lines], tokens, () if as_text else await self._encoder.chunks(lines[::-1]))

    async def encode_ahead(self) -> None:
        changes = self._retriever.changes
        injecting = self._services.settings.recall_as == "kv"
        if changes != self._encoded_after and injecting and self._model.runner.rope:
            self._encoded_after = changes if await self._encoder.encode_ahead() else self._encoded_after
