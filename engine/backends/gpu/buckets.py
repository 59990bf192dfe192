"""Pads every pass to one of a few sizes, and replays that size's CUDA graph."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from headstart.engine.backends.general import GeneralDecoder
from headstart.engine.backends.gpu.fused import FusedPass
from headstart.engine.backends.gpu.graphs import Capture
from headstart.engine.backends.gpu.inputs import MAX_PLAN_ENTRIES
from headstart.engine.backends.gpu.modules import ModulePass
from headstart.engine.backends.results import collect
from headstart.engine.backends.tiles import plan_tiles
from headstart.engine.batch import Batch, Result
from headstart.infra.process import metrics

log = logging.getLogger(__name__)


class BucketedDecoder:
    """A pass that no graph can take is counted and logged, and takes the general path."""

    def __init__(
        self, kind: FusedPass | ModulePass, general: GeneralDecoder, sizes: Sequence[int], capture: Capture
    ) -> None:
        self.kind = kind
        self._general = general
        self.sizes = sorted(sizes)
        self._reasons_logged: set[str] = set()
        # Largest first, so that the smaller graphs fit into the memory that it took.
        self._replays = {
            (size, adapted): capture(partial(kind.step, size, adapted))
            for size in reversed(self.sizes)
            for adapted in ((True, False) if kind.adapters else (False,))
        }

    @torch.inference_mode()
    def __call__(self, batch: Batch) -> list[Result]:
        kind = self.kind
        size = next((size for size in self.sizes if size >= len(batch.tokens)), None)
        if size is None:
            return self._ungraphed(batch, f"it has over {self.sizes[-1]} tokens")
        if reason := kind.cannot_take(batch):
            return self._ungraphed(batch, reason)
        plan = plan_tiles(batch.groups, kind.attention.tile_tokens)
        if len(plan.cells) > MAX_PLAN_ENTRIES:
            return self._ungraphed(batch, f"its tiles attend to over {MAX_PLAN_ENTRIES} keys in all")
        adapter_tiles = kind.adapters.tiles(batch.adapted) if kind.adapters else np.zeros((0, 3), np.int64)
        kind.inputs.fill(batch, size, plan, kind.attention.splits(len(plan.tiles), size), adapter_tiles)
        return collect(batch, *kind.read_out(batch, self._replays[size, bool(batch.adapted)]()))

    def _ungraphed(self, batch: Batch, reason: str) -> list[Result]:
        metrics.UNGRAPHED_PASSES.inc()
        if reason not in self._reasons_logged:
            self._reasons_logged.add(reason)
            log.warning("a pass ran outside the CUDA graphs, and more slowly: %s", reason)
        return self._general(batch)
