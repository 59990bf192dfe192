"""The matrix product with 4-bit weights. They are unpacked in registers at every token count, and never written out."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from headstart.engine.backends.int4 import BLOCK, Int4Linear

ROWS = 16, 32, 48, 64, 96, 128
TILES = (128, 4, 3), (64, 4, 3), (128, 8, 3), (256, 8, 3)
"""Columns, warps and stages."""
SPLITS = 1, 2, 3, 4, 6, 8
SMALLEST_SHARE = 4 * BLOCK
# About this many programs fill a large card. Far more only add splits for the next kernel to read.
PROGRAMS, MOST_PROGRAMS = 400, 1600


@dataclass(frozen=True)
class Tiling:
    """A way to cut a product into programs."""

    rows: int
    columns: int
    splits: int
    warps: int
    stages: int


def candidates(tokens: int, outputs: int, inputs: int) -> list[Tiling]:
    """Lists the tilings that are worth timing. The first is a fair guess, and fits every card."""
    rows, found = next((rows for rows in ROWS if rows >= tokens), ROWS[-1]), []
    for columns, warps, stages in TILES:
        programs = -(-tokens // rows) * -(-outputs // columns)
        most = max(1, min(inputs // SMALLEST_SHARE, MOST_PROGRAMS // programs))
        splits = sorted((each for each in SPLITS if each <= most), key=lambda each: abs(each * programs - PROGRAMS))
        found += [Tiling(rows, columns, each, warps, stages) for each in splits]
    return found


@triton.jit
def unpack(
    words: tl.tensor, pair: tl.tensor, PLANE: tl.constexpr, HALF: tl.constexpr, TYPE: tl.constexpr, PTX: tl.constexpr
) -> tl.tensor:
    zero, scale = pair.to(tl.int16), (pair >> 16).to(tl.int16)
    SHIFT: tl.constexpr = 4 * PLANE
    OFFSET_BITS: tl.constexpr = 0x4300 if tl.bfloat16 == HALF else 0x6400
    if PTX:
        # Two weights an instruction. Before sm_90, bfloat16 has no other arithmetic than fma.
        OFFSETS: tl.constexpr = OFFSET_BITS * 0x10001
        MINUS_ONES: tl.constexpr = 0xBF80BF80 if tl.bfloat16 == HALF else 0xBC00BC00
        FMA: tl.constexpr = "fma.rn.bf16x2" if tl.bfloat16 == HALF else "fma.rn.f16x2"
        weights = tl.inline_asm_elementwise(
            f"{{ .reg .b32 t, c; shr.u32 t, $1, {SHIFT}; lop3.b32 t, t, 0x000f000f, {OFFSETS}, 0xea; "
            f"mov.b32 c, {MINUS_ONES}; {FMA} t, $2, c, t; mov.b32 c, 0x80008000; {FMA} $0, t, $3, c; }}",
            "=r,r,r,r",
            [words, zero, scale],
            tl.int16,
            True,
            2,
        ).to(HALF, bitcast=True)
    else:
        levels = (((words >> SHIFT) & 15) | OFFSET_BITS).to(tl.int16).to(HALF, bitcast=True).to(TYPE)
        weights = (levels - zero.to(HALF, bitcast=True).to(TYPE)) * scale.to(HALF, bitcast=True).to(TYPE)
    return weights


@triton.jit
def times_rows(
    weights: tl.tensor, rows: tl.tensor, inputs: tl.tensor, total: tl.tensor, K: int, WHOLE: tl.constexpr
) -> tl.tensor:
    places = rows[None, :] + inputs[:, None]
    x = tl.load(places) if WHOLE else tl.load(places, mask=inputs[:, None] < K, other=0.0)
    return tl.dot(weights, x, total, input_precision="ieee")


@triton.jit(do_not_specialize=["tokens", "share"])
def int4_product(
    x: tl.tensor,
    words: tl.tensor,
    pairs: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    tokens: int,
    share: int,
    N: int,
    K: int,
    stride: int,
    WHOLE_BLOCKS: tl.constexpr,
    WHOLE_COLUMNS: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    MORE_ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    HALF: tl.constexpr,
    PTX: tl.constexpr,
) -> None:
    """out[split] = x W^T over `share` blocks of K.

    The weights are the left operand, which Hopper's matrix units take from registers. A tile's sides are powers of
    two, so a tile of 48, 96 or 192 tokens is two that share the unpacked weights. N and K are no constants, so that
    a tiling is compiled once for all of a model's matrices.
    """
    TYPE: tl.constexpr = x.dtype.element_ty
    first_row, split = tl.program_id(0) * (ROWS + MORE_ROWS), tl.program_id(2)
    columns, lanes = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS), tl.arange(0, 32)
    read = columns if WHOLE_COLUMNS else tl.minimum(columns, N - 1)
    rows, total = first_row + tl.arange(0, ROWS), tl.zeros([COLUMNS, ROWS], tl.float32)
    starts = x + tl.minimum(rows, tokens - 1) * K
    if MORE_ROWS:
        more_rows, more = first_row + ROWS + tl.arange(0, MORE_ROWS), tl.zeros([COLUMNS, MORE_ROWS], tl.float32)
        more_starts = x + tl.minimum(more_rows, tokens - 1) * K
    first, end = split * share, tl.minimum(split * share + share, (K + 127) // 128)
    # If the loop could be skipped, ptxas would wait for each of Hopper's matrix instructions before the next.
    tl.assume(first < end)
    for block in range(first, end):
        word = tl.load(words + (block * stride + read[:, None]) * 32 + lanes[None, :])
        for plane in tl.static_range(4):
            if plane * 32 % GROUP == 0:
                pair = tl.load(pairs + (block * (128 // GROUP) + plane * 32 // GROUP) * stride + read)[:, None]
            weights, inputs = unpack(word, pair, plane, HALF, TYPE, PTX), block * 128 + plane * 32 + lanes
            total = times_rows(weights, starts, inputs, total, K, WHOLE_BLOCKS)
            if MORE_ROWS:
                more = times_rows(weights, more_starts, inputs, more, K, WHOLE_BLOCKS)
    added = 0.0 if bias is None else tl.where(split == 0, tl.load(bias + read), 0.0)[:, None]
    targets, inside = out + split * tokens * N + columns[:, None], columns[:, None] < N
    tl.store(targets + rows[None, :] * N, total + added, mask=inside & (rows[None, :] < tokens))
    if MORE_ROWS:
        tl.store(targets + more_rows[None, :] * N, more + added, mask=inside & (more_rows[None, :] < tokens))


def multiply(layer: Int4Linear, x: torch.Tensor, tile: Tiling) -> torch.Tensor:
    """[tokens, K] -> [splits, tokens, N]. The next kernel adds the splits up: atomics would not repeat exactly."""
    x = x.contiguous() if layer.order is None else x.index_select(1, layer.order)
    tokens, outputs = len(x), layer.out_features
    share = triton.cdiv(len(layer.words), tile.splits)
    splits = triton.cdiv(len(layer.words), share)  # none may be empty
    out = x.new_empty(splits, tokens, outputs, dtype=torch.float32 if splits > 1 else x.dtype)
    rows = 1 << tile.rows.bit_length() - 1
    int4_product[triton.cdiv(tokens, tile.rows), triton.cdiv(outputs, tile.columns), splits](
        *(x, layer.words, layer.pairs, layer.bias, out, tokens, share),
        N=outputs,
        K=layer.in_features,
        stride=layer.pairs.stride(0),
        WHOLE_BLOCKS=layer.in_features % BLOCK == 0,
        WHOLE_COLUMNS=outputs % tile.columns == 0,
        GROUP=min(layer.group, BLOCK),
        ROWS=rows,
        MORE_ROWS=tile.rows - rows,
        COLUMNS=tile.columns,
        HALF=tl.bfloat16 if layer.half_type == torch.bfloat16 else tl.float16,
        PTX=x.dtype == layer.half_type and not triton.knobs.runtime.interpret,
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
    return out
