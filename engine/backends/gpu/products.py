"""A layer's matrix products, with the projections that read the same input joined into one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from headstart.engine.backends.gpu.int4_tuning import tuned_product
from headstart.engine.backends.int4 import Int4Linear

Product = Callable[[torch.Tensor], torch.Tensor]
"""[tokens, K] -> [splits, tokens, N], whose sum over the splits is the product."""


@torch.no_grad()
def joined(modules: Sequence[Any]) -> Product:
    """The modules go on working, and share the joined weights' memory."""
    kinds = {type(module) for module in modules}
    if kinds == {nn.Linear}:
        weight = modules[0].weight
        bias = _bias(modules)
        if len(modules) > 1:
            weight = torch.cat([module.weight for module in modules])
            for module, its_own in zip(modules, weight.split([each.out_features for each in modules]), strict=True):
                module.weight.data = its_own
        return lambda x: functional.linear(x, weight, bias)[None]
    if kinds == {Int4Linear} and all(map(modules[0].joins, modules)):
        return partial(tuned_product, Int4Linear.joined(modules, _bias(modules)) if len(modules) > 1 else modules[0])
    apart = [partial(int4_forward, module) if isinstance(module, Int4Linear) else module for module in modules]
    return lambda x: torch.cat([each(x) for each in apart], 1)[None]


def int4_forward(layer: Int4Linear, x: torch.Tensor) -> torch.Tensor:
    parts = tuned_product(layer, x.flatten(0, -2))
    return (parts[0] if len(parts) == 1 else parts.sum(0).to(x.dtype)).view(*x.shape[:-1], -1)


def _bias(modules: Sequence[Any]) -> torch.Tensor | None:
    like = next((module.bias for module in modules if module.bias is not None), None)
    if like is None:
        return None
    return torch.cat([like.new_zeros(each.out_features) if each.bias is None else each.bias for each in modules])
