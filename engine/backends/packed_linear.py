"""Faster matrix products on CPU: weights packed as float16, arithmetic in float32."""

import torch
from torch import nn

from headstart.engine.cache.memory import return_freed_memory

# Float16 holds any bfloat16 weight exactly, but for the tiniest, which move by less than this.
MAX_ROUNDING = 1e-7


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        # Some models look at a layer's weight for its type and device.
        self.weight = linear.weight.new_empty(0)
        self._packed = torch.ops.quantized.linear_prepack_fp16(linear.weight, linear.bias)
        self._multiply = torch.ops.quantized.linear_dynamic_fp16.default

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        product: torch.Tensor = self._multiply(hidden, self._packed)
        return product


@torch.no_grad()
def pack_linears(network: nn.Module) -> None:
    """Packs every layer that loses nothing by it. The others, and all where torch can't, stay as they are."""
    if not packing_works():
        return
    # By name, so that each layer's float32 weights are freed as soon as it is replaced.
    for name in [name for name, module in network.named_modules() if type(module) is nn.Linear]:
        linear = network.get_submodule(name)
        if isinstance(linear, nn.Linear) and _fits_float16(linear.weight):
            network.set_submodule(name, PackedLinear(linear))
        del linear
        return_freed_memory()


@torch.no_grad()
def packing_works() -> bool:
    """Says whether torch can pack weights here. It is retiring the operators, and some CPUs lack them."""
    try:
        PackedLinear(nn.Linear(8, 8))(torch.ones(1, 8))
    except (AttributeError, RuntimeError):
        return False
    return True


def _fits_float16(weight: torch.Tensor) -> bool:
    return all(bool((rows.half().float() - rows).abs().max() <= MAX_ROUNDING) for rows in weight.split(1024))
