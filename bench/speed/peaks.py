"""The most that a device was seen to read and to multiply in a second, and the least time that a pass can so take."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch

from headstart.engine.batch import Groups
from headstart.engine.cache.pool import KVPool

# The bytes that are read, far more than any cache holds, and the side of the matrices that are multiplied.
SIZES = {"cuda": (2**32, 8192), "cpu": (2**28, 1024)}
ROUNDS = 10


@dataclass(frozen=True)
class Peaks:
    bytes_a_second: float
    operations_a_second: float

    @classmethod
    def of(cls, device: torch.device, dtype: torch.dtype) -> Self:
        size, side = SIZES[device.type]
        memory, matrix = torch.ones(size // 4, device=device), torch.randn(side, side, device=device, dtype=dtype)
        return cls(size / _best_seconds(memory.sum), 2 * side**3 / _best_seconds(lambda: (matrix @ matrix.T)[0, 0]))

    def limits_ms(self, network: Any, pool: KVPool, groups: Groups) -> dict[str, float]:
        """Counts one read of the weights and of the longest prompt's keys, and the products of untaught tokens."""
        layers, spans = network.model.layers, [span for group in groups for span in group]
        weights = sum(each.nbytes for each in (*layers.parameters(), *layers.buffers(), network.lm_head.weight))
        keys = sum(table[:, : max(len(span.cells) for span in spans)].nbytes for table in (*pool.keys, *pool.values))
        products = sum(
            each.in_features * each.out_features for each in layers.modules() if hasattr(each, "in_features")
        )
        tokens = sum(len(span.tokens) for span in spans if span.adapter is None)
        return {
            "bandwidth limit ms": 1000 * (weights + keys) / self.bytes_a_second,
            "arithmetic limit ms": 1000 * 2 * products * tokens / self.operations_a_second,
        }


def _best_seconds(work: Callable[[], torch.Tensor]) -> float:
    return min(timeit.repeat(lambda: work().item(), number=1, repeat=ROUNDS))
