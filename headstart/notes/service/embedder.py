"""The embedding model. It is loaded when the first note is seen, and all tenants share it."""

import asyncio
import importlib.util
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from headstart.engine.backends.packed_linear import pack_linears
from headstart.engine.batch import Floats
from headstart.engine.engine import Engine
from headstart.engine.model.loader import on_a_thread_that_ends, refusing
from headstart.infra.tasks import clock
from headstart.schemas.errors import Unavailable, UnusableModel

log = logging.getLogger(__name__)

# The engine's passes wait for each batch.
BATCH_CHARACTERS = 2000
RETRY_SECONDS = 30


class Embedder:
    def __init__(self, name: str, engine: Engine) -> None:
        self.name = name
        self._engine = engine
        self._loading: asyncio.Future[Any] | None = None
        self._tried_at = 0.0

    async def dimensions(self) -> int:
        return int((await self._model()).get_embedding_dimension())

    async def of_question(self, text: str) -> Floats:
        return await self._run((await self._model()).encode_query, [text[-BATCH_CHARACTERS:]])

    async def of_notes(self, texts: Sequence[str]) -> Floats:
        """Embeds texts. A batch is padded to its longest, so those of one length go together."""
        model = await self._model()
        order = sorted(range(len(texts)), key=lambda number: -len(texts[number]))
        vectors = np.empty((len(texts), await self.dimensions()), np.float32)
        while order:
            count = max(1, BATCH_CHARACTERS // len(texts[order[0]]))
            batch, order = order[:count], order[count:]
            vectors[batch] = await self._run(model.encode_document, [texts[number] for number in batch])
        return vectors

    async def _run(self, encode: Any, texts: list[str]) -> Floats:
        options = {"batch_size": len(texts), "normalize_embeddings": True, "show_progress_bar": False}
        return np.asarray(await asyncio.wrap_future(self._engine.call(lambda: encode(texts, **options))), np.float32)

    async def _model(self) -> Any:
        failed = self._loading and self._loading.done() and self._loading.exception()
        if self._loading is None or (failed and clock.now() - self._tried_at > RETRY_SECONDS):
            self._loading = asyncio.wrap_future(on_a_thread_that_ends(self._load))
            self._tried_at = clock.now()
        try:
            return await asyncio.shield(self._loading)
        except UnusableModel as error:
            raise Unavailable(f"notes cannot be recalled: {error}") from None

    def _load(self) -> Any:
        if not all(map(importlib.util.find_spec, ("faiss", "sentence_transformers"))):
            raise UnusableModel("install headstart's `notes` extra on every worker")
        log.info("loading %s, to find notes", self.name)
        importlib.import_module("faiss")
        from sentence_transformers import SentenceTransformer

        with refusing(f"the embedding model {self.name!r}"):
            device = self._engine.model.runner.pool.device
            options = {"use_safetensors": True, "dtype": "float32"}
            model = SentenceTransformer(self.name, device=str(device), model_kwargs=options)
        if device.type == "cpu":
            # Rounding the weights to float16 hardly moves an embedding, and takes a fifth off a question's time.
            pack_linears(model.half().float())
        return model
