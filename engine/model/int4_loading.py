"""Loads a network into 4-bit layers, one module at a time, so that it never exists in 16 bits."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from safetensors import safe_open
from torch import nn

from headstart.engine.backends.int4 import Int4Linear, quantize
from headstart.engine.model import int4_checkpoints
from headstart.engine.model.files import auto_class, quantized_by, weight_files
from headstart.schemas.errors import UnusableModel


def is_repacked(config: Any) -> bool:
    """Says whether the checkpoint is quantized already, in a format that we repack."""
    return quantized_by(config) in int4_checkpoints.METHODS


def load_in_4_bits(name: str, config: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """Loads the layers' projections in 4 bits. The embedding, the head and the norms stay in `dtype`."""
    read = int4_checkpoints.reader(config.quantization_config) if is_repacked(config) else None
    with init_empty_weights():
        network: Any = auto_class(config).from_config(
            config, dtype=dtype, attn_implementation="eager", trust_remote_code=False
        )
    stored = _files_by_module(weight_files(name))
    for path, module in list(network.named_modules()):
        tensors = {part: _tensor(file, f"{path}.{part}", device) for part, file in stored[path].items()}
        if isinstance(module, nn.Linear) and tensors:
            shape = (module.out_features, module.in_features)
            in_layer = ".layers." in path
            weight = read(tensors, *shape) if read else quantize(tensors["weight"], dtype) if in_layer else None
            if weight and weight.levels.shape != shape:
                raise UnusableModel(f"the weights of {path} do not have the shape that its config gives")
            if weight and not in_layer:
                tensors["weight"] = Int4Linear.packed(weight, None, dtype)(
                    torch.eye(shape[1], device=device).to(dtype)
                ).T
            elif weight:
                # AutoGPTQ wrote a bias of zeros for layers that have none.
                bias = None if module.bias is None else tensors["bias"].to(dtype)
                network.set_submodule(path, Int4Linear.packed(weight, bias, dtype))
                continue
        own = {part: tensor.to(dtype) if tensor.is_floating_point() else tensor for part, tensor in tensors.items()}
        module.load_state_dict(own, strict=False, assign=True)
    if network.get_output_embeddings().weight.is_meta:
        network.tie_weights()
    if missing := [path for path, weight in network.named_parameters() if weight.is_meta]:
        raise UnusableModel(f"it cannot be loaded in 4 bits: its files have no {missing[0]}")
    with suppress(OSError):
        network.generation_config = transformers.GenerationConfig.from_pretrained(name)
    return network.to(device).eval().requires_grad_(False)


def _files_by_module(files: list[Path]) -> dict[str, dict[str, Path]]:
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    for file in files:
        with safe_open(file, "pt") as tensors:
            for key in list(tensors.keys()):
                path, _, part = key.rpartition(".")
                found[path][part] = file
    return found


def _tensor(file: Path, key: str, device: torch.device) -> torch.Tensor:
    with safe_open(file, "pt") as tensors:
        tensor: torch.Tensor = tensors.get_tensor(key)
        return tensor.to(device, copy=True)
