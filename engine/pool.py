"""The KV pool: every layer's keys and values, allocated once on the model's device."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class LayerShape:
    heads: int
    key_size: int
    value_size: int
    dtype: torch.dtype

    @property
    def cell_bytes(self) -> int:
        return self.heads * (self.key_size + self.value_size) * self.dtype.itemsize


class KVPool:
    def __init__(self, layers: Sequence[LayerShape], cells: int, device: torch.device) -> None:
        self.cells = cells

        # Zeroed, so that the memory is claimed now and not under load.
        def table(layer: LayerShape, size: int) -> torch.Tensor:
            return torch.zeros(layer.heads, cells, size, dtype=layer.dtype, device=device)

        self.keys = [table(layer, layer.key_size) for layer in layers]
        self.values = [table(layer, layer.value_size) for layer in layers]
