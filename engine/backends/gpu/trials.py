"""The passes on which a GPU decoder is checked against the general path, and timed, before it serves."""

import statistics
import time
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from headstart.engine import parity
from headstart.engine.adapter import Adapter
from headstart.engine.backends.general import GeneralDecoder
from headstart.engine.backends.llama import MATRICES
from headstart.engine.batch import Batch, Decoder, Floats, Span, Wanted
from headstart.sessions.prompt.branches import Tokens

# A question and a refresh. A card with no matrix units for our kernels keeps up only on few tokens and few keys.
TIMED_TOKENS = (18, 192)
TIMED_CONTEXT = 1000
TIMED_ROUNDS = 3


class Trials:
    """Checks and times decoders. No token depends on later ones, so one general pass is every size's reference."""

    def __init__(self, general: GeneralDecoder, sample: Tokens, sizes: Sequence[int], max_context: int) -> None:
        self._general = general
        self._max_context = max_context
        self._lengths = [min(size, general.pool.cells) for size in sizes]
        self._tokens = tuple(sample[index % len(sample)] for index in range(self._lengths[-1]))

    def check(self, decoder: Decoder, *, with_adapter: bool) -> None:
        """Raises `Mismatch` unless every graph gives what the general path gives."""
        float32 = self._general.network.dtype == torch.float32
        for adapter in [None, self._adapter()] if with_adapter else [None]:
            expected = self._run(self._general, self._lengths, adapter)
            for count in range(1, len(self._lengths) + 1):
                parity.compare(self._run(decoder, self._lengths[:count], adapter), expected[:count], float32)

    def milliseconds(self, decoder: Decoder) -> float:
        """Times a question and a refresh, each at the end of a session's prompt."""
        return sum(self._milliseconds(decoder, min(tokens, self._lengths[-1])) for tokens in TIMED_TOKENS)

    def _milliseconds(self, decoder: Decoder, tokens: int) -> float:
        cells = np.arange(min(TIMED_CONTEXT + tokens, self._general.pool.cells))
        times = []
        batch = Batch([[Span(self._tokens[:tokens], cells[-tokens:] % self._max_context, cells, Wanted(1, top=1))]])
        for _ in range(TIMED_ROUNDS):
            started = time.perf_counter()
            decoder(batch)
            times.append((time.perf_counter() - started) * 1000)
        return statistics.median(times)

    def _run(self, decoder: Decoder, ends: Sequence[int], adapter: Adapter | None) -> Floats:
        pool = self._general.pool
        # Or a graph that stores nothing would pass on the keys that the last trial left.
        for table in (*pool.keys, *pool.values):
            table[:, : ends[-1]] = 0
        results = decoder(self._batch(ends, adapter))
        return np.concatenate([result.hidden if adapter else result.logits for result in results])

    def _batch(self, ends: Sequence[int], adapter: Adapter | None) -> Batch:
        wanted, name = (Wanted(1, hidden=adapter.depth), "trial") if adapter else (Wanted(1, logits=True), None)
        spans = [
            Span(self._tokens[start:end], np.arange(start, end) % self._max_context, np.arange(end), wanted, name)
            for start, end in pairwise([0, *ends])
        ]
        return Batch([spans], adapters={"trial": adapter} if adapter else {})

    def _adapter(self) -> Adapter:
        """Makes random updates to the first layer that are about as large as its projections' own outputs."""
        network = self._general.network
        generator = torch.Generator().manual_seed(0)
        rank = 8

        def random(outputs: int, inputs: int) -> torch.Tensor:
            weight: torch.Tensor = torch.randn(outputs, inputs, generator=generator) / inputs**0.5
            return weight.bfloat16().to(network.device, torch.float32)

        paths = [f"model.layers.0.{path}" for paths in MATRICES.values() for path in paths]
        updates = {
            path: (random(rank, module.in_features), random(module.out_features, rank))
            for path, module in zip(paths, map(network.get_submodule, paths), strict=True)
        }
        return Adapter(updates, 0.5, np.zeros((0, 0), np.float32), np.zeros(0, np.float32))
