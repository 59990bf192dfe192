"""Trains a lesson's adapter and head."""

import random
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from headstart.engine.adapter import EPSILON, Adapter
from headstart.engine.backends.int4 import Int4Linear
from headstart.engine.cache.memory import free_dropped_models
from headstart.engine.model.loader import Model
from headstart.engine.teaching.attention import PackedAttention, TrunkAttention, tree_mask
from headstart.engine.teaching.network import Encoded, LabelledPrompt, Network, encode, with_padding
from headstart.engine.teaching.recipes import HEADLINE, Recipe

Progress = Callable[[str, int, str], AbstractContextManager[Callable[..., object]]]
"""Opens a progress bar by its title, total and unit, and gives the function that advances it."""


class _LowRank(nn.Module):
    def __init__(self, base: nn.Linear | Int4Linear, rank: int, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.base = base
        self._dtype = dtype
        self.a = nn.Parameter((2 * torch.rand(rank, base.in_features, device=device) - 1) / base.in_features**0.5)
        self.b = nn.Parameter(torch.zeros(base.out_features, rank, device=device))

    def forward(self, given: torch.Tensor) -> torch.Tensor:
        given = given.to(self._dtype)
        output: torch.Tensor = self.base(given) + given @ self.a.T @ self.b.T
        return output


def check_trainable(model: Model) -> None:
    """Fails as `train` would on a model that cannot be taught, or for which there is no room."""
    Network(model, HEADLINE)
    free_dropped_models()


def train(
    model: Model, groups: Sequence[Sequence[LabelledPrompt]], choices: int, recipe: Recipe, progress: Progress
) -> Adapter:
    """The prompts of a group, such as one text's for two companies, go into the same batch."""
    torch.manual_seed(0)
    network = Network(model, recipe)
    prompts = [prompt for group in groups for prompt in group]
    with tempfile.TemporaryDirectory() as spill:
        with progress("Reading", len(prompts), "examples") as advance:
            encoded = iter(encode(network, prompts, Path(spill), advance))
        return _fit(network, [[next(encoded) for _ in group] for group in groups], choices, recipe, progress)


def _fit(network: Network, groups: list[list[Encoded]], choices: int, recipe: Recipe, progress: Progress) -> Adapter:
    adapted = {}
    for number in network.taught:
        for path, module in list(network.layers[number].named_modules()):
            if isinstance(module, nn.Linear | Int4Linear) and path.endswith(recipe.projections):
                low_rank = _LowRank(module, recipe.rank, network.device, network.dtype)
                adapted[f"model.layers.{number}.{path}"] = low_rank
                network.layers[number].set_submodule(path, low_rank)
    head = nn.Linear(network.hidden_size * (2 if recipe.mean else 1), choices, device=network.device)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    rates = [
        {"params": [each.a for each in adapted.values()], "lr": recipe.a_rate},
        {"params": [each.b for each in adapted.values()], "lr": recipe.b_rate},
        {"params": list(head.parameters()), "lr": recipe.head_rate},
    ]
    optimizer = torch.optim.AdamW(rates, betas=(0.9, 0.99), fused=True)
    learned = [each for group in optimizer.param_groups for each in group["params"]]
    batches = _batches(groups, recipe)
    steps = len(batches)
    rows = sum(len(each.labels) for batch in batches for each in batch)
    # The rate rises over the first tenth of the steps, and then falls to 0.
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda at: min(10 * (at + 1), (steps - at) / 0.9, steps) / steps
    )
    features = _Features(network, mean=recipe.mean)
    with progress("Teaching", rows, "examples") as advance:
        for batch in batches:
            labels = torch.tensor([label for each in batch for label in each.labels], device=network.device)
            loss = functional.cross_entropy(head(features(batch)), labels, reduction="sum")
            (loss * steps / rows).backward()
            nn.utils.clip_grad_norm_(learned, 1, foreach=True)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            advance(len(labels))
    updates = {path: (each.a.detach(), each.b.detach()) for path, each in adapted.items()}
    return Adapter(updates, 1.0, head.weight.numpy(force=True), head.bias.numpy(force=True))


def _batches(groups: list[list[Encoded]], recipe: Recipe) -> list[list[Encoded]]:
    """Of a window with several labelled ends, each epoch takes a few."""
    draws = random.Random(0)
    batches = []
    ends = min(recipe.ends, len(groups[0][0].ends))
    size = max(1, recipe.batch // ends)
    for _ in range(recipe.epochs(sum(map(len, groups)))):
        shuffled = draws.sample(groups, len(groups))
        for start in range(0, len(groups), size):
            batch = [each for group in shuffled[start : start + size] for each in group]
            batches.append(
                [
                    each.at(draws.sample(range(len(each.ends)), min(ends, len(each.ends))))
                    if each.trunk is not None
                    else each
                    for each in batch
                ]
            )
    return batches


class _Features:
    """Gives what the head reads, as `Adapter.scores` does."""

    def __init__(self, network: Network, *, mean: bool) -> None:
        self._network = network
        self._mean = mean
        self._states = torch.empty(0)
        for layer in network.layers[: network.taught.start]:
            network.bypass(layer)
        network.layers[network.taught.start].register_forward_pre_hook(lambda _, given: (self._states, *given[1:]))

    def __call__(self, batch: Sequence[Encoded]) -> torch.Tensor:
        device = self._network.device
        attention: TrunkAttention | PackedAttention
        lengths = [each.states.shape[1] for each in batch for _ in each.ends]
        ends = [end for each in batch for end in each.ends]
        count = len(lengths)
        if trunks := [each.trunk for each in batch if each.trunk is not None]:
            masks = [
                tree_mask(lengths[: len(each.ends)], each.ends, trunk.shape[-2])
                for each, trunk in zip(batch, trunks, strict=True)
            ]
            attention = TrunkAttention(trunks, masks, device)
        else:
            lengths = with_padding(lengths)
            ends = [*ends, 0]
            attention = PackedAttention(lengths, device)
        states = torch.cat([each.states.flatten(0, 1) for each in batch]).to(device, torch.float32)
        self._states = functional.pad(states, (0, 0, 0, sum(lengths) - len(states)))[None]
        positions = [end + at for end, length in zip(ends, lengths, strict=True) for at in range(length)]
        output = self._network.run([0] * len(positions), positions, attention)
        own = functional.rms_norm(output.float(), output.shape[1:], eps=EPSILON).split(lengths)[:count]
        return torch.stack([torch.cat([rows[-1], rows.mean(0)]) if self._mean else rows[-1] for rows in own])
