"""Which models decoder.c computes, and the float32 reference that it is checked against."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import nn

from headstart.engine.backends.cpu.compiler import NotCompiled
from headstart.engine.backends.cpu.rounding import GROUP_IN_8_BITS, SLICE_WEIGHTS, Format, levels_and_steps
from headstart.engine.backends.llama import has_llama_layers, head_size

HEAD_SIZE_STEP = 8


def suits(config: Any) -> bool:
    """Takes the config of a checkpoint that is not quantized."""
    return has_llama_layers(config) and config.dtype == torch.bfloat16 and head_size(config) % HEAD_SIZE_STEP == 0


def _product(linear: nn.Linear, in_8_bits: bool, hidden: torch.Tensor) -> torch.Tensor:
    parts = []
    for rows in linear.weight.split(max(1, SLICE_WEIGHTS // linear.in_features)):
        if in_8_bits:
            levels, steps = levels_and_steps(rows, Format.INT8, GROUP_IN_8_BITS)
            parts.append(hidden @ (levels * steps[..., None]).flatten(1)[:, : linear.in_features].T)
        else:
            parts.append(hidden @ rows.float().T)
    return torch.cat(parts, -1) if linear.bias is None else torch.cat(parts, -1) + linear.bias


def compute_in_float32(network: nn.Module, files: Iterable[Path], *, in_8_bits: bool = False) -> None:
    """Widens bfloat16 weights a slice at a time, as they are used, so that no float32 copy is ever held.

    `in_8_bits` rounds the matrices as the decoder does. That alone can move a logit by more than parity allows.
    """
    for file in files:
        with safe_open(file, "pt") as tensors:
            if {tensors.get_slice(name).get_dtype() for name in list(tensors.keys())} != {"BF16"}:
                raise NotCompiled(f"{file.name} holds weights that are not bfloat16")
    for module in list(network.modules()):
        if isinstance(module, nn.Linear):
            vars(module)["forward"] = partial(_product, module, in_8_bits)
        elif isinstance(module, nn.Embedding):
            module.register_forward_hook(lambda _module, _tokens, rows: rows.float())
