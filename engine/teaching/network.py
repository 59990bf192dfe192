"""The model while a lesson is trained, on transformers' own code.

The layers below the adapter never change, so each prompt passes them once. Those above it are never run.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from headstart.engine.backends.attention import IMPLEMENTATION
from headstart.engine.backends.int4 import Int4Linear
from headstart.engine.model.files import auto_class
from headstart.engine.model.loader import Model, best_device, best_dtype, refusing
from headstart.engine.teaching.attention import PackedAttention, RecordingAttention, tree_mask
from headstart.engine.teaching.recipes import Recipe
from headstart.schemas.errors import UnusableModel
from headstart.sessions.prompt.branches import Tokens

# A CPU's library compiles a kernel for each shape that it meets.
PAD_TO = 32
FROZEN_BATCH = 10


@dataclass(frozen=True)
class LabelledPrompt:
    trunk: Tokens
    """The tokens that pass the base model alone."""
    tokens: Tokens
    """The tokens after the trunk, on which the adapter acts."""
    labels: Mapping[int, int]
    """The right choice by how much of the trunk comes first. A rule can label a window's shorter starts too."""


@dataclass(frozen=True)
class Encoded:
    states: torch.Tensor  # [ends, tokens, hidden], at the adapter's first layer
    trunk: torch.Tensor | None  # [the adapter's layers, 2, KV, N, D]
    ends: list[int]
    labels: list[int]

    def at(self, picked: list[int]) -> "Encoded":
        return Encoded(
            self.states[picked], self.trunk, [self.ends[n] for n in picked], [self.labels[n] for n in picked]
        )


class Network:
    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.device = best_device()
        quick = self.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        self.dtype = torch.bfloat16 if quick else best_dtype(self.device)
        # Gradients underflow in float16.
        self.dtype = torch.float32 if self.dtype == torch.float16 else self.dtype
        shared = model.network is not None and model.network.dtype == self.dtype
        whole = (twin_of(model.network) if shared else self._loaded(model.name)).requires_grad_(False)
        self._body: Any = getattr(whole, "model", whole)
        if len(getattr(self._body, "layers", ())) < 2 or not hasattr(self._body, "norm"):
            raise UnusableModel("it cannot be taught: that needs layers laid out as Llama's, Qwen's or Gemma's are")
        whole.set_attn_implementation(IMPLEMENTATION)
        self.hidden_size = whole.config.get_text_config().hidden_size
        self.taught = recipe.layers(len(self._body.layers))
        self.layers = self._body.layers
        whole.get_input_embeddings().register_forward_hook(lambda _module, _given, output: output.float())
        for module in (self._body.norm, *self.layers[self.taught.stop :]):
            self.bypass(module)

    def _loaded(self, name: str) -> Any:
        options = {"dtype": self.dtype, "device_map": self.device, "use_safetensors": True, "trust_remote_code": False}
        with refusing(f"a second copy of {name!r}, in {str(self.dtype).removeprefix('torch.')}, to train on"):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            return auto_class(config).from_pretrained(name, **options)

    @staticmethod
    def bypass(module: Any) -> None:
        """Lets go of a module's weights. From then on it gives its input."""
        module._modules.clear()
        module._parameters.clear()
        module.forward = lambda given, *_, **__: given

    def run(self, tokens: Sequence[int], positions: Sequence[int], attention: object) -> torch.Tensor:
        ids, places = (torch.tensor([each], device=self.device) for each in (tokens, positions))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            output = self._body(input_ids=ids, position_ids=places, use_cache=False, headstart_attention=attention)
        states: torch.Tensor = output.last_hidden_state[0]
        return states


class _FirstTaughtLayer(Exception):
    """Ends a pass that needs only the layers below the adapter."""


@torch.no_grad()
def encode(
    network: Network, prompts: Sequence[LabelledPrompt], spill: Path, advance: Callable[..., object]
) -> list[Encoded]:
    encoded: list[Encoded] = []
    inputs: list[torch.Tensor] = []

    def take_input(_module: nn.Module, given: tuple[torch.Tensor, ...]) -> None:
        inputs.append(given[0][0].to("cpu", torch.bfloat16))
        if not prompts[0].trunk:
            raise _FirstTaughtLayer

    with network.layers[network.taught.start].register_forward_pre_hook(take_input):
        for prompt in prompts if prompts[0].trunk else ():
            # On disk, because a few thousand windows' keys and values take gigabytes.
            torch.save(_read_trunk(network, prompt), path := spill / str(len(encoded)))
            states = inputs.pop()[len(prompt.trunk) :][: len(prompt.labels) * len(prompt.tokens)].clone()
            trunk = torch.load(path, mmap=True, weights_only=True)
            encoded.append(
                Encoded(
                    states.view(len(prompt.labels), len(prompt.tokens), -1),
                    trunk,
                    list(prompt.labels),
                    list(prompt.labels.values()),
                )
            )
            advance()
        while batch := prompts[len(encoded) : len(encoded) + FROZEN_BATCH]:
            lengths = with_padding([len(prompt.tokens) for prompt in batch])
            tokens = [*(token for prompt in batch for token in prompt.tokens), *[0] * lengths[-1]]
            with suppress(_FirstTaughtLayer):
                network.run(tokens, [at for n in lengths for at in range(n)], PackedAttention(lengths, network.device))
            own = zip(batch, inputs.pop().split(lengths), strict=False)
            encoded += [Encoded(states[None], None, [0], [prompt.labels[0]]) for prompt, states in own]
            advance(len(batch))
    return encoded


def _read_trunk(network: Network, prompt: LabelledPrompt) -> torch.Tensor:
    """Runs a trunk with a branch at each of its labelled ends, and gives its keys and values in the taught layers."""
    size = len(prompt.trunk)
    ends = [0, *prompt.labels, 0]
    lengths = with_padding([size, *[len(prompt.tokens)] * len(prompt.labels)])
    mask = tree_mask(lengths, ends, size)
    seen = mask[:, size:] | functional.pad(mask[:, :size], (0, sum(lengths) - size))
    positions = [end + at for end, length in zip(ends, lengths, strict=True) for at in range(length)]
    attention = RecordingAttention(seen.to(network.device))
    network.run([*prompt.trunk, *prompt.tokens * len(prompt.labels), *[0] * lengths[-1]], positions, attention)
    return torch.stack(attention.layers[network.taught.start :])[..., :size, :].cpu().clone()


def with_padding(lengths: list[int]) -> list[int]:
    return [*lengths, -sum(lengths) % PAD_TO]


def twin_of(module: nn.Module) -> Any:
    """Gives a network that training can change, on the serving one's tensors. A GPU seldom has room for them twice."""
    twin = copy.copy(module)
    vars(twin).update({name: each.copy() for name, each in vars(module).items() if isinstance(each, dict)})
    for name, child in module._modules.items():
        twin._modules[name] = None if child is None else twin_of(child)
    if isinstance(twin, Int4Linear):
        # The backward pass writes the weights out again. If they were kept for it, they would take their full size.
        twin.kernel = partial(checkpoint, module, use_reentrant=False)
    return twin
