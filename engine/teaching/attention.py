"""Attention while a lesson is trained, which needs gradients and no pool.

Shapes: T tokens; N keys of a trunk; KV key heads, each with G query heads; D the head size.
"""

import math
from collections.abc import Sequence

import torch
from torch.nn import functional

from headstart.engine.backends.attention import LayerOptions


def tree_mask(lengths: Sequence[int], ends: Sequence[int] = (), trunk: int = 0) -> torch.Tensor:
    """Says what packed branches see, [T, N + T]: their own tokens, and the trunk up to each one's end."""
    owner = torch.repeat_interleave(torch.tensor(lengths))
    own = (owner[:, None] == owner).tril()
    return torch.cat([torch.arange(trunk) < torch.tensor(ends)[owner, None], own], 1) if trunk else own


class PackedAttention:
    """Attention for prompts that follow no trunk."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self._hidden = _additive(tree_mask(lengths), device)

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: LayerOptions
    ) -> torch.Tensor:
        return _attend(query, key, value, self._hidden, options)


class TrunkAttention:
    """Attention for the branches of several trunks, whose keys and values are given as [layers, 2, KV, N, D]."""

    def __init__(self, trunks: Sequence[torch.Tensor], masks: Sequence[torch.Tensor], device: torch.device) -> None:
        self._layers = zip(*(trunk.to(device) for trunk in trunks), strict=True)
        self._hidden = [_additive(mask, device) for mask in masks]

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: LayerOptions
    ) -> torch.Tensor:
        outputs = []
        own = (each.float().split(list(map(len, self._hidden)), 1) for each in (query, key, value))
        # In float32, since a CPU would compile a bfloat16 kernel for each length of trunk.
        with torch.autocast(query.device.type, enabled=False):
            for trunk, hidden, queries, keys, values in zip(next(self._layers), self._hidden, *own, strict=True):
                keys = torch.cat([trunk[0].float(), keys], 1)
                values = torch.cat([trunk[1].float(), values], 1)
                outputs.append(_attend(queries, keys, values, hidden, options))
        return torch.cat(outputs)


class RecordingAttention:
    """Attention for one trunk with its branches, in a single pass. It keeps each layer's keys and values."""

    def __init__(self, seen: torch.Tensor) -> None:
        self._seen = seen
        self.layers: list[torch.Tensor] = []

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: LayerOptions
    ) -> torch.Tensor:
        self.layers.append(torch.stack([key.bfloat16(), value.bfloat16()]))
        heads = query[None], key[None], value[None]
        output = functional.scaled_dot_product_attention(*heads, self._seen, scale=options.scaling, enable_gqa=True)
        return output[0].transpose(0, 1)


def _additive(seen: torch.Tensor, device: torch.device) -> torch.Tensor:
    return torch.where(seen, 0, -math.inf).to(device)


def _attend(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, hidden: torch.Tensor, options: LayerOptions
) -> torch.Tensor:
    heads, tokens, size = query.shape
    scores = (query * options.scaling).reshape(len(keys), -1, size) @ keys.mT  # [KV, G*T, keys]
    if options.softcap:
        scores = torch.tanh(scores / options.softcap) * options.softcap
    weights = (scores.view(heads, tokens, -1) + hidden.to(scores.dtype)).softmax(-1)
    return (weights.view(scores.shape) @ values).view(heads, tokens, -1).transpose(0, 1)
