"""Reads the 4-bit layers of AWQ, GPTQ and compressed-tensors checkpoints. Each packs eight levels into an int32."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from headstart.engine.backends.int4 import Quantized
from headstart.schemas.errors import UnusableModel

METHODS = "awq", "gptq", "compressed-tensors"
IN_ORDER = list(range(8))
AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]

Tensors = Mapping[str, torch.Tensor]
"""What the checkpoint has for one module, by the last part of its name."""
Reader = Callable[[Tensors, int, int], Quantized | None]
"""Takes a module's tensors, outputs and inputs. It gives None for one that is not quantized."""


def reader(config: Mapping[str, Any]) -> Reader:
    """Takes a checkpoint's `quantization_config`, and refuses what the kernel does not compute."""
    method = config["quant_method"]
    if method == "compressed-tensors":
        schemes = list((config.get("config_groups") or {}).values())
        _need(config.get("format") == "pack-quantized", f"its format is {config.get('format')}, not pack-quantized")
        _need(all(scheme["weights"]["num_bits"] == 4 for scheme in schemes), "its weights do not have 4 bits")
        _need(not any(scheme.get("input_activations") for scheme in schemes), "it quantizes activations too")
        _need(not config.get("transform_config"), "its weights are transformed")
        sizes = {scheme["weights"].get("group_size") for scheme in schemes}
        _need(len(sizes) == 1, "its groups have several sizes")
        group = sizes.pop()
        return lambda tensors, outputs, inputs: _compressed(tensors, outputs, inputs, group)
    _need(config.get("bits", 4) == 4, f"its weights have {config.get('bits')} bits, not 4")
    _need(not config.get("dynamic"), "its layers have settings of their own")
    group = config.get("group_size", 128)
    if method == "awq":
        layout = str(config.get("version") or config.get("format") or "gemm").lower()
        _need(layout == "gemm", f"its layout is {layout}, not gemm")
        return lambda tensors, _outputs, inputs: _awq(tensors, inputs, group)
    layout = config.get("checkpoint_format") or config.get("format") or "gptq"
    _need(layout in ("gptq", "gptq_v2"), f"its layout is {layout}, not gptq")
    # The first format stores each zero less one.
    return lambda tensors, outputs, inputs: _gptq(tensors, outputs, inputs, group, int(layout == "gptq"))


def _need(holds: bool, otherwise: str) -> None:
    if not holds:
        raise UnusableModel(f"this quantized checkpoint is not supported: {otherwise}")


def _awq(tensors: Tensors, inputs: int, group: int) -> Quantized | None:
    if "qweight" not in tensors:
        return None
    levels, zeros = (_nibbles(tensors[name], AWQ_NIBBLES).T for name in ("qweight", "qzeros"))
    return _grouped(levels, tensors["scales"].T, zeros, inputs, group, None)


def _gptq(tensors: Tensors, outputs: int, inputs: int, group: int, zero_offset: int) -> Quantized | None:
    if "qweight" not in tensors:
        return None
    zeros = (_nibbles(tensors["qzeros"]).T[:outputs] + zero_offset) & 15
    return _grouped(_nibbles(tensors["qweight"].T), tensors["scales"].T, zeros, inputs, group, tensors.get("g_idx"))


def _compressed(tensors: Tensors, outputs: int, inputs: int, group: int | None) -> Quantized | None:
    """Its levels and zeros run from -8 to 7, and are packed with 8 added."""
    if "weight_packed" not in tensors:
        return None
    scales = tensors["weight_scale"]
    zeros = tensors.get("weight_zero_point")
    if zeros is None:
        zeros = torch.full_like(scales, 8)
    else:
        zeros = _nibbles(zeros.T).T[:outputs] if zeros.dtype == torch.int32 else zeros + 8
    return _grouped(_nibbles(tensors["weight_packed"]), scales, zeros, inputs, group, tensors.get("weight_g_idx"))


def _nibbles(words: torch.Tensor, order: list[int] = IN_ORDER) -> torch.Tensor:
    """[rows, words] -> [rows, 8 words]."""
    return torch.stack([(words >> 4 * nibble & 15).to(torch.uint8) for nibble in order], -1).flatten(1)


def _grouped(
    levels: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor,
    inputs: int,
    group: int | None,
    group_of: torch.Tensor | None,
) -> Quantized:
    """With activation order, a group's inputs are scattered. They are then sorted, so that each group is one run."""
    group = group if group and group > 0 else inputs
    _need(scales.shape == zeros.shape == (len(levels), -(-inputs // group)), "its scales do not fit its groups")
    in_runs = torch.arange(inputs, device=levels.device) // group
    order = None
    if group_of is not None and not torch.equal(group_of.long(), in_runs):
        order = group_of.argsort(stable=True)
        _need(torch.equal(group_of[order].long(), in_runs), "its groups are of unequal sizes")
    levels = levels[:, :inputs] if order is None else levels[:, order]
    return Quantized(levels.contiguous(), scales, zeros, group, order)
