"""A pass's inputs, always at the same addresses, which is what a graph needs."""

from itertools import accumulate, pairwise

import numpy as np
import torch

from headstart.engine.backends.gpu.layers import NO_TAP
from headstart.engine.backends.tiles import TilePlan
from headstart.engine.batch import Batch, Indices
from headstart.engine.cache.pool import KVPool

MAX_PLAN_ENTRIES = 2**23


class Inputs:
    """One block, copied without waiting for the device. The wait for a pass's result makes it safe to fill again."""

    def __init__(self, largest: int, pool: KVPool) -> None:
        lengths = dict.fromkeys(("tokens", "positions", "written", "taps", "logit_rows", "hidden_rows"), largest)
        lengths |= {"counts": 3, "tiles": 4 * largest, "adapter_tiles": 3 * largest}
        # No token lists more than the whole pool.
        lengths["entries"] = min(MAX_PLAN_ENTRIES, largest * pool.cells)
        # Triton compiles a kernel again for an address that is not a multiple of 16 bytes.
        bounds = list(accumulate((length + length % 2 for length in lengths.values()), initial=0))
        self._places = {name: slice(*ends) for name, ends in zip(lengths, pairwise(bounds), strict=True)}
        self._pinned = torch.zeros(bounds[-1], dtype=torch.int64, pin_memory=pool.device.type == "cuda")
        self._host = {name: self._pinned.numpy()[place] for name, place in self._places.items()}
        self._padding = {"tokens": 0, "positions": 0, "written": pool.spare_cell, "taps": NO_TAP, "logit_rows": 0}
        self._pad(largest)
        self._host["counts"][1] = 1
        self._block = self._pinned.to(pool.device, copy=True)

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._block[self._places[name]]

    @property
    def attention_plan(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """`counts` has the tiles, the splits of each one's keys, and the adapters' tiles."""
        return self["counts"], self["tiles"], self["entries"]

    def fill(self, batch: Batch, size: int, plan: TilePlan, splits: int, adapter_tiles: Indices) -> None:
        self._pad(size)
        given = {
            "tokens": batch.tokens,
            "positions": batch.positions,
            "written": batch.written,
            "logit_rows": batch.logit_rows,
            "hidden_rows": batch.hidden_rows,
            "counts": np.array([len(plan.tiles), splits, len(adapter_tiles)]),
            "tiles": plan.tiles.ravel(),
            "adapter_tiles": adapter_tiles.ravel(),
        }
        for name, values in given.items():
            self._host[name][: len(values)] = values
        self._host["taps"][batch.hidden_rows] = batch.hidden_layers
        halves = self._host["entries"][: len(plan.cells)].view(np.uint32)
        halves[0::2] = plan.cells
        halves[1::2] = plan.seen_by
        end = self._places["entries"].start + len(plan.cells)
        self._block[:end].copy_(self._pinned[:end], non_blocking=True)

    def _pad(self, size: int) -> None:
        for name, padding in self._padding.items():
            self._host[name][:size] = padding
