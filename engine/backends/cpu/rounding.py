"""How weights and the cache are rounded to integers, called levels, so that no sum of their products overflows."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import torch
from torch.nn.functional import pad

LENGTH = 32700
"""The length, as a vector, of a group of activations in levels. vectors.h has the same."""
GROUP_IN_8_BITS = 64
# A longer group is rounded more coarsely, and its weights no longer fit the nearest cache.
GROUPS = range(256, 63, -32)
# Widened at once. They then stay in the caches, and take no new pages.
SLICE_WEIGHTS = 2**18
TINY = 1e-30


class Format(IntEnum):
    """How a matrix is stored. With bfloat16 weights the arithmetic is float32."""

    BFLOAT16 = 0
    INT16 = 1
    INT8 = 2


def group_for(form: Format, inputs: Sequence[int]) -> int:
    """Gives how many inputs share a step: the most that pad matrices of these widths least."""
    return GROUP_IN_8_BITS if form is Format.INT8 else min(GROUPS, key=lambda size: sum(-n % size for n in inputs))


def in_groups(weights: torch.Tensor, group: int) -> torch.Tensor:
    missing = -weights.shape[-1] % group
    return torch.unflatten(pad(weights, (0, missing)) if missing else weights, -1, (-1, group))


def levels_and_steps(weights: torch.Tensor, form: Format, group: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Rounds [..., inputs] to [..., groups, group], and gives what a level is worth in each of [..., groups]."""
    groups = in_groups(weights, group).to(torch.float32, copy=True)
    steps = groups.abs().amax(-1).clamp(min=TINY) / (127 if form is Format.INT8 else LENGTH)
    if form is Format.INT16:
        steps = steps.maximum(groups.norm(dim=-1) / (2 * LENGTH))
    return groups.div_(steps[..., None]).round_(), steps


def cache_steps(layer: Any, rotary: Any) -> torch.Tensor:
    """Gives [2, key heads]: what a level of a layer's keys is worth, and of its values.

    A normalized state has a known length, so the weights bound every key's length and every value's numbers. No
    prompt can overflow these steps, however large a model's keys are, and rotating a key keeps it in range.
    """
    attention = layer.self_attn
    gain = layer.input_layernorm.weight.float()
    keys, values = (
        (each.weight * (gain * math.sqrt(len(gain)))).unflatten(0, (-1, attention.head_dim))
        for each in (attention.k_proj, attention.v_proj)
    )
    longest = torch.linalg.eigvalsh(keys @ keys.mT)[:, -1].sqrt()
    largest = values.norm(dim=-1)
    if attention.k_proj.bias is not None:
        longest += attention.k_proj.bias.float().view(len(keys), -1).norm(dim=-1)
    if attention.v_proj.bias is not None:
        largest += attention.v_proj.bias.view(len(keys), -1).abs()
    if norm := getattr(attention, "k_norm", None):
        longest[:] = norm.weight.float().abs().max() * math.sqrt(attention.head_dim)
    return torch.stack([longest * rotary.attention_scaling, largest.amax(-1)]).clamp(min=TINY) / LENGTH
