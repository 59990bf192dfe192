"""What the notes of all of a worker's tenants share."""

from contextlib import suppress
from functools import partial

import torch

from headstart.engine.cache.chunk_cache import ChunkCache
from headstart.engine.cache.chunks import Chunk
from headstart.engine.engine import Engine
from headstart.infra.process import metrics
from headstart.infra.settings import ServerSettings
from headstart.notes.service.embedder import Embedder
from headstart.schemas.errors import Unavailable

MB = 2**20


class SharedByNotes:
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
