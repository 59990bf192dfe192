"""A lesson as the engine runs it: low-rank updates to some layers' projections, and a head on the last of them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import orjson
import safetensors.torch
import torch
from numpy.typing import NDArray
from scipy.special import log_softmax

from headstart.schemas.lessons import CONFIG_FILE, HEAD_FILE, WEIGHTS_FILE

MAX_RANK = 64
EPSILON = 1e-6
_PEFT_NAME = "base_model.model.{}.lora_{}.weight"
_MODULE = re.compile(r"base_model\.model\.(.+)\.lora_[AB]\.weight")
_LAYER = re.compile(r"\.layers\.(\d+)\.")


def layer_of(module: str) -> int:
    if not (found := _LAYER.search(module)):
        raise ValueError(f"{module} is in no layer")
    return int(found[1])


@dataclass(frozen=True, eq=False)
class Adapter:
    updates: Mapping[str, tuple[torch.Tensor, torch.Tensor]]
    """LoRA's A [rank, inputs] and B [outputs, rank] by the module's path. Their values are exact in bfloat16."""
    scale: float
    weight: NDArray[np.float32]
    """The head's weights, [choices, H] for the last token, or [choices, 2 H] for it and the mean over the tokens."""
    bias: NDArray[np.float32]

    @cached_property
    def depth(self) -> int:
        """How many layers its tokens pass. The head reads the last of them, so none above is computed."""
        return 1 + max(map(layer_of, self.updates))

    def joined(self, layer: int, outputs: Mapping[str, int]) -> tuple[torch.Tensor, torch.Tensor] | None:
        """Gives one A and one B for projections that share a matrix, of these widths: the B's lie along a diagonal."""
        pairs = {path: self.updates.get(f"model.layers.{layer}.{path}") for path in outputs}
        if not any(pairs.values()):
            return None
        a = torch.cat([pair[0] for pair in pairs.values() if pair])
        return a, torch.block_diag(
            *(pair[1] if pair else a.new_zeros(outputs[path], 0) for path, pair in pairs.items())
        )

    def scores(self, states: NDArray[np.float32]) -> list[float]:
        """Gives each choice's log-probability, from the hidden states of all the adapter's tokens."""
        normal = states / np.sqrt((states**2).mean(axis=1, keepdims=True) + EPSILON)
        features = np.concatenate([normal[-1], normal.mean(axis=0)])[: self.weight.shape[1]]
        return list(map(float, log_softmax(self.weight @ features + self.bias)))

    def files(self, model: str, invocation: tuple[int, ...] | None) -> dict[str, bytes]:
        """Writes it in PEFT's format. With `invocation` it is an Activated LoRA, which acts from those tokens on."""
        rank = len(next(iter(self.updates.values()))[0])
        config = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": model,
            "r": rank,
            "lora_alpha": rank * self.scale,
            "target_modules": sorted({path.rpartition(".")[2] for path in self.updates}),
            "layers_to_transform": sorted(set(map(layer_of, self.updates))),
            "alora_invocation_tokens": invocation,
        }
        weights = {
            _PEFT_NAME.format(path, half): tensor.to("cpu", torch.bfloat16).contiguous()
            for path, pair in self.updates.items()
            for half, tensor in zip("AB", pair, strict=True)
        }
        head = {"weight": torch.from_numpy(self.weight), "bias": torch.from_numpy(self.bias)}
        return {
            CONFIG_FILE: orjson.dumps(config, option=orjson.OPT_INDENT_2),
            WEIGHTS_FILE: safetensors.torch.save(weights, {"format": "pt"}),
            HEAD_FILE: safetensors.torch.save(head),
        }

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], device: torch.device) -> Self:
        """Raises `ValueError` for anything but what `files` writes."""
        try:
            config = orjson.loads(files[CONFIG_FILE])
            weights, head = safetensors.torch.load(files[WEIGHTS_FILE]), safetensors.torch.load(files[HEAD_FILE])
            if not all(tensor.isfinite().all() for tensor in (*weights.values(), *head.values())):
                raise ValueError("some of its weights are not finite")
            if {tensor.dtype for tensor in weights.values()} != {torch.bfloat16}:
                raise ValueError("its weights are not bfloat16")

            def half(path: str, which: str) -> torch.Tensor:
                return weights[_PEFT_NAME.format(path, which)].to(device, torch.float32)

            paths = sorted({_MODULE.sub(r"\1", name) for name in weights})
            updates = {path: (half(path, "A"), half(path, "B")) for path in paths}
            scale = config["lora_alpha"] / config["r"]
            return cls(updates, scale, head["weight"].float().numpy(), head["bias"].float().numpy())
        except (LookupError, TypeError, ArithmeticError, safetensors.SafetensorError) as error:
            raise ValueError(f"its files cannot be read: {error!r}") from None
