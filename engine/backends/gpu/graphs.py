"""Captures a CUDA graph for each bucket, and trusts it only once it has matched the general path."""

import logging
from typing import TYPE_CHECKING

import numpy as np
import torch

from headstart.engine.backends.general import GeneralDecoder
from headstart.engine.batch import Batch, Decoder, Wanted, plain_span
from headstart.engine.model import parity
from headstart.sessions.prompt.branches import Tokens

if TYPE_CHECKING:
    from headstart.engine.backends.gpu.buckets import Capture, Replay

log = logging.getLogger(__name__)

BUCKETS = 1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024


class GraphCapture:
    def __init__(self) -> None:
        self._memory = torch.cuda.graph_pool_handle()

    def __call__(self, step: "Replay") -> "Replay":
        # A first run compiles the kernel and makes the libraries' workspaces, which a capture may not do.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._memory, stream=side):
            logits = step()

        def replay() -> torch.Tensor:
            graph.replay()
            return logits

        return replay


def graphed(general: GeneralDecoder, sample: Tokens, max_context: int, capture: "Capture") -> Decoder:
    """Falls back to the general path, with a warning, if anything about the graphs is wrong."""
    try:
        # Triton comes with torch's CUDA builds for Linux, and with no others.
        from headstart.engine.backends.gpu.buckets import BucketedDecoder

        decoder = BucketedDecoder(general, [size for size in BUCKETS if size <= max_context], capture)
        for smaller in [0, *decoder.sizes[:-1]]:
            batch = _trial(sample, smaller + 1)
            # The graph goes first, or it could pass on keys that the general path had left in the pool.
            parity.compare(decoder(batch)[0].logits, general(batch)[0].logits, general.network.dtype == torch.float32)
    except Exception as error:
        log.warning("CUDA graphs are off, and passes will be slower: %s", error)
        return general
    return decoder


def _trial(sample: Tokens, length: int) -> Batch:
    """Each length has other tokens, so that no trial finds its keys left by the one before."""
    tokens = tuple(sample[(length + position) % len(sample)] for position in range(length))
    return Batch([[plain_span(tokens, np.arange(length), Wanted(min(length, 4), logits=True))]])
