"""One Triton kernel for a layer's whole attention. It reads the pool in place, and its plan from device memory.

So nothing about a launch depends on the sessions in the pass or on their lengths, and a graph can replay it.
"""

import torch
import triton
import triton.language as tl

TILE_TOKENS = 16
CHUNK_KEYS = 64
SMALLEST_PRODUCT = 16


@triton.jit  # type: ignore[untyped-decorator]
def attend_tile(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    out: tl.tensor,
    tiles: tl.tensor,
    cells: tl.tensor,
    seen_by: tl.tensor,
    scaling: float,
    table_size: int,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    TOKENS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    tile, head = tiles + 4 * tl.program_id(0), tl.program_id(1)
    first_token, tokens, first_entry, entries = tl.load(tile), tl.load(tile + 1), tl.load(tile + 2), tl.load(tile + 3)
    rows, columns = tl.arange(0, TOKENS), tl.arange(0, WIDTH)
    in_tile = (rows[:, None] < tokens) & (columns[None, :] < SIZE)
    places = ((first_token + rows[:, None]) * HEADS + head) * SIZE + columns[None, :]
    query = tl.load(queries + places, mask=in_tile, other=0.0)
    table = (head // GROUP).to(tl.int64) * table_size

    top = tl.full([TOKENS], -1e30, tl.float32)
    total = tl.zeros([TOKENS], tl.float32)
    mixed = tl.zeros([TOKENS, WIDTH], tl.float32)
    start = 0
    while start < entries:
        chunk = start + tl.arange(0, CHUNK)
        listed = chunk < entries
        cell = tl.load(cells + first_entry + chunk, mask=listed, other=0).to(tl.int64)
        bits = tl.load(seen_by + first_entry + chunk, mask=listed, other=0)
        stored = table + cell[:, None] * SIZE + columns[None, :]
        present = listed[:, None] & (columns[None, :] < SIZE)
        key = tl.load(keys + stored, mask=present, other=0.0)
        value = tl.load(values + stored, mask=present, other=0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scaling
        scores = tl.where(((bits[None, :] >> rows[:, None]) & 1) != 0, scores, -float("inf"))
        highest = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp(scores - highest[:, None]), tl.exp(top - highest)
        total = total * fade + tl.sum(weights, 1)
        mixed = mixed * fade[:, None] + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        top = highest
        start += CHUNK
    result = mixed / tl.maximum(total, 1e-30)[:, None]
    tl.store(out + places, result.to(out.dtype.element_ty), mask=in_tile)


def fused_attention(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    plan: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    scaling: float,
) -> torch.Tensor:
    """[T, H, D] and the pool's [KV, cells, D] -> [T, H, D]. A token in no tile is padding, and gets zeros."""
    _, heads, size = query.shape
    out = torch.zeros_like(query)
    attend_tile[len(plan[0]), heads](
        *(query, keys, values, out, *plan, scaling, keys.stride(0)),
        HEADS=heads,
        GROUP=heads // len(keys),
        SIZE=size,
        WIDTH=max(SMALLEST_PRODUCT, triton.next_power_of_2(size)),
        TOKENS=TILE_TOKENS,
        CHUNK=CHUNK_KEYS,
    )
    return out
