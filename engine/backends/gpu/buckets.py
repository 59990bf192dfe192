"""Pads every pass to one of a few sizes, with its inputs always at the same addresses."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from headstart.engine.backends.attention import LayerOptions
from headstart.engine.backends.general import GeneralDecoder, forward
from headstart.engine.backends.gpu.fused_attention import TILE_TOKENS, fused_attention
from headstart.engine.backends.results import collect
from headstart.engine.backends.tiles import plan_tiles
from headstart.engine.batch import Batch, Result
from headstart.engine.cache.pool import KVPool

MAX_LOGIT_ROWS = 64
MAX_PLAN_ENTRIES = 2**21

Replay = Callable[[], torch.Tensor]
Capture = Callable[[Replay], Replay]


class Input:
    """Filled without waiting for the device. The wait for a pass's result makes it safe to fill again."""

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, padding: int = 0) -> None:
        self._padding = padding
        self._host = torch.full(shape, padding, dtype=dtype, pin_memory=device.type == "cuda")
        self.tensor = self._host.to(device, copy=True)

    def fill(self, values: NDArray[np.integer], padded_length: int) -> None:
        host = self._host.numpy()
        host[: len(values)], host[len(values) : padded_length] = values, self._padding
        self.tensor[:padded_length].copy_(self._host[:padded_length], non_blocking=True)


class FusedAttention:
    def __init__(self, pool: KVPool, written: torch.Tensor, plan: tuple[torch.Tensor, torch.Tensor, torch.Tensor]):
        self._layers = zip(pool.keys, pool.values, strict=True)
        self._written, self._plan = written, plan

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: LayerOptions
    ) -> torch.Tensor:
        keys, values = next(self._layers)
        keys.index_copy_(1, self._written, key.to(keys.dtype))
        values.index_copy_(1, self._written, value)
        by_token = query.transpose(0, 1).to(keys.dtype).contiguous()
        return fused_attention(by_token, keys, values, self._plan, options.scaling)


class BucketedDecoder:
    """A pass that fits no bucket, has an adapter or wants hidden states takes the general path."""

    def __init__(self, general: GeneralDecoder, sizes: Sequence[int], capture: Capture) -> None:
        self._general, self.sizes = general, sorted(sizes)
        pool, largest = general.pool, self.sizes[-1]
        self._tokens, self._positions, self._wanted = (Input((largest,), torch.int64, pool.device) for _ in range(3))
        self._written = Input((largest,), torch.int64, pool.device, padding=pool.spare_cell)
        self._tiles = Input((largest, 4), torch.int32, pool.device)
        self._cells, self._seen_by = (Input((MAX_PLAN_ENTRIES,), torch.int32, pool.device) for _ in range(2))
        # Largest first, so that the smaller graphs fit into the memory that it took.
        self._replays = {size: capture(partial(self._step, size)) for size in reversed(self.sizes)}

    def __call__(self, batch: Batch) -> list[Result]:
        size = next((size for size in self.sizes if size >= len(batch.tokens)), None)
        plan = plan_tiles(batch.groups, TILE_TOKENS)
        too_large = len(batch.logit_rows) > MAX_LOGIT_ROWS or len(plan.cells) > MAX_PLAN_ENTRIES
        if size is None or too_large or len(batch.hidden_rows) or batch.adapted:
            return self._general(batch)
        self._tokens.fill(batch.tokens, size)
        self._positions.fill(batch.positions, size)
        self._wanted.fill(batch.logit_rows, size)
        self._written.fill(batch.written, size)
        self._tiles.fill(plan.tiles, size)
        self._cells.fill(plan.cells, len(plan.cells))
        self._seen_by.fill(plan.seen_by.view(np.int32), len(plan.cells))
        return collect(batch, self._replays[size]())

    def _step(self, size: int) -> torch.Tensor:
        plan = self._tiles.tensor[:size], self._cells.tensor, self._seen_by.tensor
        logits: torch.Tensor = forward(
            self._general.network,
            FusedAttention(self._general.pool, self._written.tensor[:size], plan),
            self._tokens.tensor[:size],
            self._positions.tensor[:size],
            self._wanted.tensor[: min(size, MAX_LOGIT_ROWS)],
        ).logits[0]
        return logits
