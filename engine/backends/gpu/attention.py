"""A layer's whole attention. It reads the pool in place, and its plan from device memory.

So no launch depends on the sessions in the pass or on their lengths, and a graph can replay it. A program takes a tile
of tokens with all the query heads of one key head, so that each key is read once. Where there are few tiles, each one's
keys are split among several programs, whose results a second kernel merges.
"""

import torch
import triton
import triton.language as tl

from headstart.engine.backends.tiles import MAX_TILE_TOKENS

SMALLEST_PRODUCT = 16
MAX_SPLITS = 32
CHUNK_BYTES = 2**14
TILE_BYTES = 2**14
PROGRAMS_PER_PROCESSOR = 2


@triton.jit(do_not_specialize=["cells", "padded"])
def attend(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    mixes: tl.tensor,
    logs: tl.tensor,
    counts: tl.tensor,
    tiles: tl.tensor,
    entries: tl.tensor,
    scaling: float,
    cells: int,
    padded: int,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    key_head, splits = tl.program_id(1), tl.load(counts + 1).to(tl.int32)
    token, columns = tl.arange(0, ROWS) // GROUP, tl.arange(0, WIDTH)
    inside = columns[None, :] < SIZE
    for item in range(tl.program_id(0), tl.load(counts).to(tl.int32) * splits, tl.num_programs(0)):
        tile, split = tiles + 4 * (item // splits), item % splits
        first_token, real = tl.load(tile).to(tl.int32), token < tl.load(tile + 1)
        listed, count = entries + tl.load(tile + 2), tl.load(tile + 3).to(tl.int32)
        row = (first_token + token) * HEADS + key_head * GROUP + tl.arange(0, ROWS) % GROUP
        query = tl.load(queries + row[:, None] * SIZE + columns[None, :], mask=real[:, None] & inside, other=0.0)
        share = tl.cdiv(tl.cdiv(count, CHUNK), splits) * CHUNK
        top, total = tl.full([ROWS], -1e30, tl.float32), tl.zeros([ROWS], tl.float32)
        mixed = tl.zeros([ROWS, WIDTH], tl.float32)
        for start in range(split * share, tl.minimum(count, split * share + share), CHUNK):
            chunk = start + tl.arange(0, CHUNK)
            halves = listed.to(tl.pointer_type(tl.int32)) + 2 * tl.minimum(chunk, count - 1)
            cell, seen_by = tl.load(halves), tl.load(halves + 1, mask=chunk < count, other=0)
            stored = (key_head.to(tl.int64) * cells + cell[:, None]) * SIZE + columns[None, :]
            key = tl.load(keys + stored, mask=inside, other=0.0)
            value = tl.load(values + stored, mask=inside, other=0.0)
            scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scaling
            scores = tl.where(((seen_by[None, :] >> (token[:, None] & 31)) & 1) != 0, scores, -float("inf"))
            highest = tl.maximum(top, tl.max(scores, 1))
            weights, fade = tl.exp(scores - highest[:, None]), tl.exp(top - highest)
            total = total * fade + tl.sum(weights, 1)
            mixed = tl.dot(weights.to(value.dtype), value, mixed * fade[:, None], input_precision="ieee")
            top = highest
        total = tl.maximum(total, 1e-30)
        row += split * padded * HEADS
        tl.store(mixes + row[:, None] * SIZE + columns[None, :], mixed / total[:, None], mask=real[:, None] & inside)
        if logs is not None:
            tl.store(logs + row, top + tl.log(total), mask=real)


@triton.jit(do_not_specialize=["rows"])
def merge(
    mixes: tl.tensor,
    logs: tl.tensor,
    counts: tl.tensor,
    out: tl.tensor,
    rows: int,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """Weighs each split's mix of values by its share of the softmax, of which `logs` has the logarithm."""
    splits, columns = tl.arange(0, SPLITS), tl.arange(0, WIDTH)
    row, used, inside = splits * rows + tl.program_id(0), splits < tl.load(counts + 1), columns < SIZE
    log = tl.load(logs + row, mask=used, other=-float("inf"))
    mixed = tl.load(mixes + row[:, None] * SIZE + columns[None, :], mask=used[:, None] & inside[None, :], other=0.0)
    weights = tl.exp(log - tl.max(log))
    merged = tl.sum(mixed * weights[:, None], 0) / tl.sum(weights)
    tl.store(out + tl.program_id(0) * SIZE + columns, merged, mask=inside)


def processors(device: torch.device) -> int:
    """Counts a GPU's multiprocessors. The interpreter, which runs one program at a time, is given a few."""
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 4


class TiledAttention:
    """Attention for the layers of one model, in passes of up to `largest` tokens."""

    def __init__(self, heads: int, keys: torch.Tensor, largest: int) -> None:
        key_heads, _, size = keys.shape
        self._group = heads // key_heads
        self._width = max(SMALLEST_PRODUCT, triton.next_power_of_2(size))
        row_bytes = self._width * keys.dtype.itemsize
        self._chunk = min(64, max(SMALLEST_PRODUCT, CHUNK_BYTES // row_bytes))
        self.tile_tokens: int = max(1, min(MAX_TILE_TOKENS, min(128, TILE_BYTES // row_bytes) // self._group))
        self._programs = max(1, PROGRAMS_PER_PROCESSOR * processors(keys.device) // key_heads)
        rows = heads * max(tokens * self._most_splits(tokens) for tokens in range(1, largest + 1))
        # No program writes a padding token's rows, so they start as zeros to be finite.
        self._mixes, self._logs = (keys.new_zeros(rows, width, dtype=torch.float32) for width in (size, 1))
        self._whole = keys.new_zeros(largest, heads, size)

    def splits(self, tiles: int, tokens: int) -> int:
        """Says among how many programs a tile's keys are split, so that every multiprocessor has work."""
        return max(1, min(self._most_splits(tokens), self._programs // tiles))

    def _most_splits(self, tokens: int) -> int:
        return max(1, min(MAX_SPLITS, self._programs // -(-tokens // self.tile_tokens)))

    def __call__(
        self,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        plan: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
        scaling: float,
    ) -> torch.Tensor:
        """[T, H, D] and the pool's [KV, cells, D] -> [T, H, D], which holds until the next call."""
        (tokens, heads, size), (key_heads, cells, _) = queries.shape, keys.shape
        splits, out = self._most_splits(tokens), self._whole[:tokens]
        rows = max(SMALLEST_PRODUCT, triton.next_power_of_2(min(tokens, self.tile_tokens) * self._group))
        targets = (self._mixes, self._logs) if splits > 1 else (out, None)
        attend[self._programs, key_heads](
            *(queries, keys, values, *targets, *plan, scaling, cells, tokens),
            HEADS=heads,
            GROUP=self._group,
            SIZE=size,
            WIDTH=self._width,
            ROWS=rows,
            CHUNK=self._chunk,
            num_warps=8 if rows > 64 else 4,
            num_stages=3,
        )
        if splits > 1:
            sizes = size, self._width, triton.next_power_of_2(splits)
            merge[(tokens * heads,)](*targets, plan[0], out, tokens * heads, *sizes, num_warps=2 if splits > 8 else 1)
        return out
