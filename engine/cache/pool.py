"""The KV pool: every layer's keys and values, on the model's device. A CPU's takes memory as it is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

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
        self.cells = cells
        self.device = device
        self.spare_cell = cells
        """Padding tokens write here, and nothing reads it."""

        def stack(layer: LayerShape, count: int, size: int) -> torch.Tensor:
            shape = count, layer.heads, cells + 1, size
            if device.type == "cpu":
                return zeros_on_cpu(shape, layer.dtype)
            return torch.zeros(shape, dtype=layer.dtype, device=device)

        alike = [(layer, len(list(run))) for layer, run in groupby(layers)]
        self.stacks = [(stack(each, n, each.key_size), stack(each, n, each.value_size)) for each, n in alike]
        """The keys and values of neighbouring layers of one shape, which can then be copied in one step."""
        self.keys = [table for keys, _ in self.stacks for table in keys]
        self.values = [table for _, values in self.stacks for table in values]

    @property
    def size(self) -> int:
        return sum(keys.nbytes + values.nbytes for keys, values in self.stacks)
