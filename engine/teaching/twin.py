"""A network that training can change, on the weights of the one that serves. A GPU seldom has room for them twice."""

import copy
from functools import partial
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint

from headstart.engine.backends.int4 import Int4Linear


def twin_of(module: nn.Module) -> Any:
    """Gives modules that hold the same tensors, and have children and hooks of their own."""
    twin = copy.copy(module)
    vars(twin).update({name: each.copy() for name, each in vars(module).items() if isinstance(each, dict)})
    for name, child in module._modules.items():
        twin._modules[name] = None if child is None else twin_of(child)
    if isinstance(twin, Int4Linear):
        # The backward pass writes the weights out again. If they were kept for it, they would take their full size.
        twin.kernel = partial(checkpoint, module, use_reentrant=False)
    return twin
