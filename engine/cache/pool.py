"""The KV pool: every layer's keys and values, allocated once on the model's device."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from headstart.engine.cache.memory import zeros_on_cpu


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
        self.cells, self.device = cells, device
        self.spare_cell = cells
        """Padding tokens write here, and nothing reads it."""

        def table(layer: LayerShape, size: int) -> torch.Tensor:
            shape = layer.heads, cells + 1, size
            if device.type == "cpu":
                return zeros_on_cpu(shape, layer.dtype)
            return torch.zeros(shape, dtype=layer.dtype, device=device)

        self.keys = [table(layer, layer.key_size) for layer in layers]
        self.values = [table(layer, layer.value_size) for layer in layers]

    def claim(self) -> None:
        """Takes the memory now and not under load. Every cell is lost."""
        for table in (*self.keys, *self.values):
            table.zero_()
