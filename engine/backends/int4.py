"""Weights in 4 bits, in groups that share a scale and a zero: weight = (level - zero) * scale.

Shapes: N outputs; K inputs; G inputs in a group.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import nn
from torch.nn import functional

BLOCK = 128
"""The kernel takes this many inputs at a time, as four planes of nibbles."""
PLANE = BLOCK // 4
# With a level in the low bits of its mantissa, this number becomes OFFSET + level: no conversion is needed.
OFFSET = {torch.bfloat16: 128, torch.float16: 1024}


@dataclass(frozen=True)
class Quantized:
    levels: torch.Tensor  # [N, K], from 0 to 15
    scales: torch.Tensor  # [N, groups]
    zeros: torch.Tensor  # [N, groups]
    group: int
    order: torch.Tensor | None = None
    """The input that each column of `levels` multiplies, if they are not in order."""


def half_of(dtype: torch.dtype) -> torch.dtype:
    """Gives the type in which scales are kept."""
    return dtype if dtype in OFFSET else torch.float16


def quantize(weight: torch.Tensor, dtype: torch.dtype) -> Quantized:
    """Rounds each weight to the nearest of 16 levels that span its group, and zero."""
    outputs, inputs = weight.shape
    groups = functional.pad(weight.float(), (0, -inputs % BLOCK)).view(outputs, -1, BLOCK)
    low, high = groups.amin(-1).clamp(max=0), groups.amax(-1).clamp(min=0)
    scales = ((high - low) / 15).clamp(min=2**-24).to(half_of(dtype)).float()
    zeros = (-low / scales).round().clamp(0, 15)
    levels = (groups / scales[..., None]).add_(zeros[..., None]).round_().clamp_(0, 15)
    return Quantized(levels.to(torch.uint8).flatten(1)[:, :inputs], scales, zeros, BLOCK)


class Int4Linear(nn.Module):
    """Its own `forward` writes the weights out first. That is slow, and is what the GPU kernel is checked against."""

    words: torch.Tensor  # [blocks, N, PLANE], int16: nibble p of word j is input p * PLANE + j of the block
    pairs: torch.Tensor  # [groups, N], int32: OFFSET + zero, and the scale, in one load that can be pipelined
    order: torch.Tensor | None
    bias: torch.Tensor | None

    def __init__(self, inputs: int, dtype: torch.dtype, **buffers: torch.Tensor | None) -> None:
        super().__init__()
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)
        self.in_features = inputs
        self.out_features = self.pairs.shape[1]
        self.half_type = half_of(dtype)
        self.group = len(self.words) * BLOCK // len(self.pairs)
        self.kernel: Callable[[torch.Tensor], torch.Tensor] | None = None
        """Stands in for `forward` while it is set."""

    @classmethod
    def packed(cls, weight: Quantized, bias: torch.Tensor | None, dtype: torch.dtype) -> Self:
        outputs, inputs = weight.levels.shape
        half = half_of(dtype)
        group = BLOCK if weight.group >= inputs else math.gcd(weight.group, BLOCK)
        if group < PLANE:
            raise ValueError(f"its groups of {weight.group} weights are no multiple of {PLANE}")
        planes = functional.pad(weight.levels, (0, -inputs % BLOCK)).view(outputs, -1, 4, PLANE).short()
        words = planes[:, :, 0] | planes[:, :, 1] << 4 | planes[:, :, 2] << 8 | planes[:, :, 3] << 12
        # A group that is larger than the kernel's repeats its scale.
        starts = torch.arange(0, words.shape[1] * BLOCK, group, device=words.device)
        source = starts.clamp(max=inputs - 1) // weight.group
        halves = (weight.zeros.float() + OFFSET[half]).to(half), weight.scales.to(half)
        pairs = torch.stack(halves, -1).view(torch.int32)[:, source, 0]
        # Block by block, so that what a program of the kernel reads next is one run of memory.
        words, pairs = words.transpose(0, 1).contiguous(), pairs.T.contiguous()
        return cls(inputs, dtype, words=words, pairs=pairs, order=weight.order, bias=bias)

    @classmethod
    def joined(cls, parts: Sequence[Self], bias: torch.Tensor | None) -> Self:
        """Gives one layer with all their outputs. The parts then share its memory."""
        words = torch.cat([part.words for part in parts], 1)
        pairs = torch.cat([part.pairs for part in parts], 1)
        widths = [part.out_features for part in parts]
        first = parts[0]
        for part, its_words, its_pairs in zip(parts, words.split(widths, 1), pairs.split(widths, 1), strict=True):
            part.words = its_words
            part.pairs = its_pairs
        return cls(first.in_features, first.half_type, words=words, pairs=pairs, order=first.order, bias=bias)

    def joins(self, other: Self) -> bool:
        if self.order is None or other.order is None:
            return self.order is other.order and self.group == other.group
        return self.group == other.group and torch.equal(self.order, other.order)

    def written_out(self, dtype: torch.dtype) -> torch.Tensor:
        """Gives the weights, [N, K], with their columns in `order`."""
        words = self.words.transpose(0, 1)
        levels = torch.stack([(words >> shift & 15).to(dtype) for shift in range(0, 16, 4)], 2)
        zeros, scales = self.pairs.T.contiguous()[..., None].view(self.half_type).to(dtype).split(1, -1)
        weight = levels.view(self.out_features, -1, self.group).sub_(zeros - OFFSET[self.half_type]).mul_(scales)
        return weight.flatten(1)[:, : self.in_features]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.kernel:
            return self.kernel(x)
        return functional.linear(x if self.order is None else x[..., self.order], self.written_out(x.dtype), self.bias)
