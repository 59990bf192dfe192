"""Adapters inside a graph: two kernels that find each row's adapter by an address in the pass's inputs.

So one graph serves any number of adapters, and those that are loaded after it was captured.
"""

from collections.abc import Mapping, Sequence
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np
import torch
import triton
import triton.language as tl
from torch.nn.functional import pad

from headstart.engine.adapter import MAX_RANK, Adapter
from headstart.engine.backends.llama import MATRICES
from headstart.engine.batch import Indices

TILE = 16
"""A tile has this many rows, and the rank is taken in steps of as many."""
JOINED_RANK = MAX_RANK * max(map(len, MATRICES.values()))
SPLITS = 8
PROGRAMS = 16


@triton.jit
def update_of(tiles: tl.tensor, tile: int, matrix: int) -> tl.tensor:
    """Gives a tile's rows, which of them are real, and its adapter's entry for this matrix: A, B, rank and scale."""
    offsets = tl.arange(0, 16)
    rows, real = tl.load(tiles + 3 * tile).to(tl.int32) + offsets, offsets < tl.load(tiles + 3 * tile + 1)
    return rows, real[:, None], tl.load(tiles + 3 * tile + 2).to(tl.pointer_type(tl.int64)) + 4 * matrix


@triton.jit(do_not_specialize=["matrix"])
def times_a(
    x: tl.tensor,
    low: tl.tensor,
    counts: tl.tensor,
    tiles: tl.tensor,
    matrix: int,
    K: tl.constexpr,
    SHARE: tl.constexpr,
    RANK: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    split = tl.program_id(1)
    for tile in range(tl.program_id(0), tl.load(counts + 2).to(tl.int32), tl.num_programs(0)):
        rows, real, update = update_of(tiles, tile, matrix)
        a = tl.multiple_of(tl.load(update).to(x.dtype), 16)
        for first in range(16 * tl.program_id(2), tl.load(update + 2).to(tl.int32), 16 * tl.num_programs(2)):
            ranks, total = first + tl.arange(0, 16), tl.zeros([16, 16], tl.float32)
            for start in range(0, SHARE, 128):
                inputs = split * SHARE + start + tl.arange(0, 128)[None, :]
                given = tl.load(x + rows[:, None] * K + inputs, mask=real & (inputs < K), other=0.0)
                weights = tl.load(a + ranks[:, None] * K + inputs, mask=inputs < K, other=0.0)
                total = tl.dot(given, tl.trans(weights), total, input_precision="ieee")
            tl.store(low + (rows[:, None] * SPLITS + split) * RANK + ranks[None, :], total, mask=real)


@triton.jit(do_not_specialize=["matrix"])
def add_times_b(
    low: tl.tensor,
    out: tl.tensor,
    counts: tl.tensor,
    tiles: tl.tensor,
    matrix: int,
    TYPE: tl.constexpr,
    N: tl.constexpr,
    COLUMNS: tl.constexpr,
    RANK: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    for tile in range(tl.program_id(0), tl.load(counts + 2).to(tl.int32), tl.num_programs(0)):
        rows, real, update = update_of(tiles, tile, matrix)
        rank = tl.load(update + 2).to(tl.int32)
        if rank > 0:
            b = tl.multiple_of(tl.load(update + 1).to(tl.pointer_type(TYPE)), 16)
            total = tl.zeros([16, COLUMNS], tl.float32)
            for first in range(0, rank, 16):
                ranks, narrow = first + tl.arange(0, 16), tl.zeros([16, 16], tl.float32)
                for split in tl.static_range(SPLITS):
                    narrow += tl.load(low + (rows[:, None] * SPLITS + split) * RANK + ranks[None, :], real, other=0.0)
                weights = tl.load(b + ranks[:, None] * N + columns, mask=columns < N, other=0.0)
                total = tl.dot(narrow.to(TYPE), weights, total, input_precision="ieee")
            places, inside = out + rows[:, None] * N + columns, real & (columns < N)
            scale = tl.load(update + 3).to(tl.float64, bitcast=True).to(tl.float32)
            tl.store(places, tl.load(places, mask=inside, other=0.0) + scale * total, mask=inside)


class PackedAdapter:
    """An adapter's matrices, and a table of their addresses with a row for each of the model's matrices."""

    def __init__(self, adapter: Adapter, layers: int, outputs: Mapping[str, int], like: torch.Tensor) -> None:
        self._owned = []
        table = np.zeros((layers * len(MATRICES), 4), np.int64)
        table[:, 3] = np.float64(adapter.scale).view(np.int64)
        for index, (layer, paths) in enumerate(product(range(adapter.depth), MATRICES.values())):
            if joined := adapter.joined(layer, {path: outputs[path] for path in paths}):
                a, b = (
                    pad(half.to(like), (0, 0, 0, -len(half) % TILE)).contiguous() for half in (joined[0], joined[1].T)
                )
                table[index, :3] = a.data_ptr(), b.data_ptr(), len(a)
                self._owned += [a, b]
        self.table = torch.from_numpy(table).to(like.device)


class Adapters:
    def __init__(self, layers: int, outputs: Mapping[str, int], like: torch.Tensor, largest: int) -> None:
        """`outputs` has the width of each of a layer's projections, and `like` the model's type and device."""
        self._shape = layers, outputs, like
        self._packed: WeakKeyDictionary[Adapter, PackedAdapter] = WeakKeyDictionary()
        self._low = like.new_zeros(largest, SPLITS, JOINED_RANK, dtype=torch.float32)

    def tiles(self, adapted: Sequence[tuple[range, Adapter]]) -> Indices:
        """Gives a row for each tile: its first token, its tokens, and the address of its adapter's table."""
        tiles = []
        for rows, adapter in adapted:
            if adapter not in self._packed:
                self._packed[adapter] = PackedAdapter(adapter, *self._shape)
            address = self._packed[adapter].table.data_ptr()
            tiles += [(first, min(TILE, rows.stop - first), address) for first in rows[::TILE]]
        return np.array(tiles, np.int64).reshape(-1, 3)

    def add(self, x: torch.Tensor, out: torch.Tensor, matrix: int, plan: tuple[torch.Tensor, torch.Tensor]) -> None:
        """Adds each row's update to `out`. `matrix` counts the model's joined matrices from its first layer."""
        (tokens, inputs), outputs, columns = x.shape, out.shape[1], 256
        programs, share = min(PROGRAMS, triton.cdiv(tokens, TILE // 2)), triton.cdiv(inputs, 128 * SPLITS) * 128
        splits = triton.cdiv(inputs, share)
        times_a[programs, splits, 3](x, self._low, *plan, matrix, inputs, share, JOINED_RANK, splits)
        dtype = getattr(tl, str(x.dtype).removeprefix("torch."))
        add_times_b[programs, triton.cdiv(outputs, columns)](
            self._low, out, *plan, matrix, dtype, outputs, columns, JOINED_RANK, splits
        )
