"""Which models decoder.c computes, and the float32 reference that it is checked against."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import nn
from torch.nn.utils.parametrize import register_parametrization

from headstart.engine.backends.cpu.compiler import NotCompiled
from headstart.engine.backends.cpu.rounding import GROUP_IN_8_BITS, Format, levels_and_steps
from headstart.engine.backends.llama import has_llama_layers, head_size

HEAD_SIZE_STEP = 8


def suits(config: Any) -> bool:
    """Takes the config of a checkpoint that is not quantized."""
    return has_llama_layers(config) and config.dtype == torch.bfloat16 and head_size(config) % HEAD_SIZE_STEP == 0


class _Widen(nn.Module):
    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.float()


class _RoundTo8Bits(nn.Module):
    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        levels, steps = levels_and_steps(weight, Format.INT8, GROUP_IN_8_BITS)
        return (levels * steps[..., None]).flatten(-2)[..., : weight.shape[-1]]


def compute_in_float32(network: nn.Module, files: Iterable[Path], *, in_8_bits: bool = False) -> None:
    """Widens each bfloat16 weight only while it is used, so that no float32 copy of the model is ever held.

    `in_8_bits` rounds the matrices as the decoder does. That alone can move a logit by more than parity allows.
    """
    for file in files:
        with safe_open(file, "pt") as tensors:
            if {tensors.get_slice(name).get_dtype() for name in list(tensors.keys())} != {"BF16"}:
                raise NotCompiled(f"{file.name} holds weights that are not bfloat16")
    for module in list(network.modules()):
        for name, _ in list(module.named_parameters(recurse=False)):
            rounded = in_8_bits and isinstance(module, nn.Linear) and name == "weight"
            register_parametrization(module, name, _RoundTo8Bits() if rounded else _Widen(), unsafe=True)


def stored_weight(module: Any) -> torch.Tensor:
    """Gives a module's weight in bfloat16, as it was loaded."""
    weight: torch.Tensor = module.parametrizations.weight.original
    return weight
