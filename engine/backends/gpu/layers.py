"""The kernels between a layer's matrix products. Each first adds up the splits, [splits, tokens, N], of a product."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

NO_TAP = -1


@triton.jit
def summed(places: tl.tensor, stride: int, mask: tl.tensor, SPLITS: tl.constexpr) -> tl.tensor:
    total = tl.load(places, mask=mask, other=0.0).to(tl.float32)
    for split in tl.static_range(1, SPLITS):
        total += tl.load(places + split * stride, mask=mask, other=0.0)
    return total


@triton.jit(do_not_specialize=["layer"])
def add_and_norm(
    stream: tl.tensor,
    parts: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    taps: tl.tensor,
    tapped: tl.tensor,
    layer: int,
    stride: int,
    EPSILON: tl.constexpr,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    SPLITS: tl.constexpr,
    LAST: tl.constexpr,
) -> None:
    token, columns = tl.program_id(0), tl.arange(0, WIDTH)
    places, inside = token * SIZE + columns, columns < SIZE
    scale, is_tapped = tl.load(weight + columns, mask=inside, other=0.0), tl.load(taps + token) == layer
    row = tl.load(stream + places, mask=inside, other=0.0) + summed(parts + places, stride, inside, SPLITS)
    tl.store(stream + places, row, mask=inside)
    normal = row * tl.rsqrt(tl.sum(row * row) / SIZE + EPSILON) * scale
    tl.store(out + places, normal, mask=inside)
    if is_tapped:
        tl.store(tapped + places, normal if LAST else row, mask=inside)


@dataclass(frozen=True)
class Stream:
    """The residual stream, in float32. A token's row is copied to `tapped` after as many layers as its tap says."""

    rows: torch.Tensor
    taps: torch.Tensor
    tapped: torch.Tensor
    layers: int
    epsilon: float

    def add_and_norm(self, parts: torch.Tensor, weight: torch.Tensor, layers_done: int | None = None) -> torch.Tensor:
        out, (tokens, size) = torch.empty_like(self.rows, dtype=weight.dtype), self.rows.shape
        layer, width = NO_TAP - 1 if layers_done is None else layers_done, triton.next_power_of_2(size)
        add_and_norm[(tokens,)](
            *(self.rows, parts, weight, out, self.taps, self.tapped, layer, parts.stride(0)),
            EPSILON=self.epsilon,
            SIZE=size,
            WIDTH=width,
            SPLITS=len(parts),
            LAST=layer == self.layers,
            num_warps=max(4, min(32, width // 256)),
        )
        return out


@triton.jit(do_not_specialize=["cells"])
def rotate_and_store(
    parts: tl.tensor,
    rotation: tl.tensor,
    norms: tl.tensor,
    written: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    stride: int,
    cells: int,
    EPSILON: tl.constexpr,
    HEADS: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """Takes one head of one token: a query goes to `queries`, and a key or a value to the token's cell."""
    token, head, half = tl.program_id(0), tl.program_id(1), tl.arange(0, WIDTH // 2)
    places, inside = parts + (token * (HEADS + 2 * KEY_HEADS) + head) * SIZE + half, half < SIZE // 2
    cell = tl.load(written + token)
    cos = tl.load(rotation + token * SIZE + half, mask=inside, other=0.0)
    sin = tl.load(rotation + token * SIZE + SIZE // 2 + half, mask=inside, other=0.0)
    first, second = summed(places, stride, inside, SPLITS), summed(places + SIZE // 2, stride, inside, SPLITS)
    if head < HEADS + KEY_HEADS:
        if norms is not None:
            weights = norms + tl.where(head < HEADS, 0, SIZE) + half
            shrink = tl.rsqrt(tl.sum(first * first + second * second) / SIZE + EPSILON)
            first *= shrink * tl.load(weights, mask=inside, other=0.0)
            second *= shrink * tl.load(weights + SIZE // 2, mask=inside, other=0.0)
        first, second = first * cos - second * sin, second * cos + first * sin
    if head < HEADS:
        target = queries + (token * HEADS + head).to(tl.int64) * SIZE
    elif head < HEADS + KEY_HEADS:
        target = keys + ((head - HEADS).to(tl.int64) * cells + cell) * SIZE
    else:
        target = values + ((head - HEADS - KEY_HEADS).to(tl.int64) * cells + cell) * SIZE
    tl.store(target + half, first, mask=inside)
    tl.store(target + SIZE // 2 + half, second, mask=inside)


def rotate(
    parts: torch.Tensor,
    rotation: torch.Tensor,
    norms: torch.Tensor | None,
    epsilon: float,
    written: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
) -> torch.Tensor:
    """Stores the keys and values, and gives the queries. `rotation` has each token's cosines, and then its sines."""
    (splits, tokens, outputs), (key_heads, cells, size) = parts.shape, keys.shape
    queries = keys.new_empty(tokens, outputs // size - 2 * key_heads, size)
    rotate_and_store[tokens, outputs // size](
        *(parts, rotation, norms, written, queries, keys, values, parts.stride(0), cells),
        EPSILON=epsilon,
        HEADS=queries.shape[1],
        KEY_HEADS=key_heads,
        SIZE=size,
        WIDTH=triton.next_power_of_2(size),
        SPLITS=splits,
        num_warps=1,
    )
    return queries


@triton.jit
def gated_silu(
    parts: tl.tensor, out: tl.tensor, stride: int, SIZE: tl.constexpr, WIDTH: tl.constexpr, SPLITS: tl.constexpr
) -> None:
    token, columns = tl.program_id(0), tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    places, inside = parts + token * 2 * SIZE + columns, columns < SIZE
    gate, up = summed(places, stride, inside, SPLITS), summed(places + SIZE, stride, inside, SPLITS)
    tl.store(out + token * SIZE + columns, gate * tl.sigmoid(gate) * up, mask=inside)


def activate(parts: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    splits, tokens, outputs = parts.shape
    out, width = parts.new_empty(tokens, outputs // 2, dtype=dtype), 1024
    gated_silu[tokens, triton.cdiv(outputs // 2, width)](parts, out, parts.stride(0), outputs // 2, width, splits)
    return out
