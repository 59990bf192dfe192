"""Tree-masked attention over the KV pool, plugged into transformers' models.

Shapes: H query heads, G of them to each of KV key heads; T new tokens; K keys; D the head size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from transformers import AttentionInterface

from headstart.engine.batch import Batch, Interrupted, Span, cut
from headstart.engine.cache.cells import runs_of
from headstart.engine.cache.pool import KVPool, LayerShape
from headstart.schemas.errors import UnusableModel

IMPLEMENTATION = "headstart"
# A head's scores take tokens times keys floats, several times over. This keeps a long context within bounds.
SCORES_AT_ONCE = 2**17
# Each run takes two products. A full pool scatters a prompt over dozens, and one copy of them is then quicker.
RUNS_READ_IN_PLACE = 8


@dataclass(frozen=True)
class LayerOptions:
    scaling: float
    sliding_window: int | None
    softcap: float | None


class Attention(Protocol):
    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: LayerOptions
    ) -> torch.Tensor:
        """One layer's attention: [H, T, D], [KV, T, D], [KV, T, D] -> [T, H, D]."""


class Group:
    """Spans that share a trunk, and so attend together. Each sees only its own path through the tree."""

    def __init__(self, spans: Sequence[Span], device: torch.device) -> None:
        cells = np.unique(np.concatenate([span.cells for span in spans]))
        runs = runs_of(cells)
        self.runs: list[slice | torch.Tensor] = [slice(run.start, run.stop) for run in runs]
        self.run_lengths = [len(run) for run in runs]
        if len(self.runs) > RUNS_READ_IN_PLACE:
            self.runs = [torch.from_numpy(cells).to(device)]
            self.run_lengths = [len(cells)]
        distances = []
        for span in spans:
            # A key on another path counts as lying in the future.
            key_places = np.full(len(cells), len(span.cells), np.int32)
            key_places[np.searchsorted(cells, span.cells)] = np.arange(len(span.cells))
            distances.append(np.arange(span.start, len(span.cells), dtype=np.int32)[:, None] - key_places)
        self._distance = torch.from_numpy(np.concatenate(distances)).to(device)  # [T, K]
        self.tokens = len(self._distance)
        self._masks: dict[int | None, torch.Tensor] = {}

    def attend(
        self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, options: LayerOptions
    ) -> torch.Tensor:
        heads, tokens, size = query.shape
        # Folding each key head's G query heads into the length axis spares a copy of the keys and values.
        folded = (query.float() * options.scaling).reshape(len(keys), -1, size)  # [KV, G*T, D]
        # In float32: with Qwen 2's biases, q·k is too large for 16 bits to keep the differences that matter.
        scores = torch.cat([torch.bmm(folded, keys[:, run].float().mT) for run in self.runs], dim=-1)  # [KV, G*T, K]
        if options.softcap:
            scores = torch.tanh(scores / options.softcap) * options.softcap
        scores.view(heads, tokens, -1).add_(self._mask(options.sliding_window))
        weights = scores.softmax(dim=-1).to(values.dtype).split(self.run_lengths, dim=-1)
        output = torch.bmm(weights[0], values[:, self.runs[0]])
        for part, run in zip(weights[1:], self.runs[1:], strict=True):
            output.baddbmm_(part, values[:, run])
        return output.view(heads, tokens, -1).transpose(0, 1)

    def _mask(self, sliding_window: int | None) -> torch.Tensor:
        if sliding_window not in self._masks:
            hidden = self._distance < 0
            if sliding_window:
                hidden |= self._distance >= sliding_window
            self._masks[sliding_window] = torch.where(hidden, -torch.inf, 0.0)
        return self._masks[sliding_window]


class PoolAttention:
    """One pass: writes the new tokens' keys and values to their cells, then reads the pool in place."""

    def __init__(self, pool: KVPool, batch: Batch) -> None:
        self._layers = zip(pool.keys, pool.values, strict=True)
        self._groups = [Group(tile, pool.device) for spans in batch.groups for tile in _bounded(spans)]
        self._interrupt = batch.interrupt
        self._written = torch.from_numpy(batch.written).to(pool.device)

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: LayerOptions
    ) -> torch.Tensor:
        if self._interrupt:
            raise Interrupted
        keys, values = next(self._layers)
        keys.index_copy_(1, self._written, key.to(keys.dtype))
        values.index_copy_(1, self._written, value)
        parts = query.to(keys.dtype).split([group.tokens for group in self._groups], dim=1)
        return torch.cat(
            [group.attend(part, keys, values, options) for group, part in zip(self._groups, parts, strict=True)]
        )


def _bounded(spans: Sequence[Span]) -> list[list[Span]]:
    return cut(spans, max(1, SCORES_AT_ONCE // max(len(span.cells) for span in spans)))


@dataclass
class LayerProbe:
    """A pass that only notes what each layer would store. Configs don't say so in any one way."""

    layers: list[LayerShape] = field(default_factory=list)
    honours_sliding_window: bool = False
    plain_attention: bool = True
    """No sliding window, no capped scores, and values as wide as keys: what the fused kernel computes."""

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: LayerOptions
    ) -> torch.Tensor:
        self.layers.append(LayerShape(len(key), key.shape[-1], value.shape[-1], value.dtype))
        self.honours_sliding_window |= bool(options.sliding_window)
        self.plain_attention &= not (options.sliding_window or options.softcap) and key.shape == value.shape
        return value.new_zeros(query.shape[1], query.shape[0], value.shape[-1])


def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    headstart_attention: Attention,
    **given: Any,
) -> tuple[torch.Tensor, None]:
    if given.get("s_aux") is not None:
        raise UnusableModel("it uses attention sinks")
    scaling = given.get("scaling") or query.shape[-1] ** -0.5
    options = LayerOptions(scaling, given.get("sliding_window"), given.get("softcap"))
    return headstart_attention.attend(query[0], key[0], value[0], options)[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)
