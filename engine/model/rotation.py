"""Finds how a model rotates its keys, by computing one text at two positions."""

from typing import Any

import numpy as np
import torch

from headstart.engine.batch import Span
from headstart.engine.cache.chunks import Chunk, ChunkedRope
from headstart.engine.runner import Runner
from headstart.sessions.prompt.branches import Tokens

TOKENS = 4
SHIFT = 23
# Of the keys' own size. Rounding in 16 bits stays under it, and a wrong rotation is far over it.
TOLERANCE = 0.05


def chunked_rope(network: Any, runner: Runner, sample: Tokens) -> ChunkedRope | None:
    """Gives None for a model whose keys cannot be moved, such as one with learned positions or interleaved pairs."""
    tables = [table.float() for name, table in network.named_buffers() if name.endswith("inv_freq")]
    tables = [each for each in tables if each.shape == tables[0].shape and each.dim() == 1]
    pool = runner.pool
    here = np.arange(TOKENS)
    there = np.arange(TOKENS, 2 * TOKENS)
    if not tables or len(pool.stacks) > 1 or 2 * len(tables[0]) > pool.keys[0].shape[-1]:
        return None
    runner.run([[Span(sample[:TOKENS], here, here)], [Span(sample[:TOKENS], here + SHIFT, there)]])
    # Layers can differ in their frequencies, and some models leave a few layers unrotated.
    candidates = torch.stack([*tables, torch.zeros_like(tables[0])]).to(pool.device)
    ropes = [ChunkedRope(pool, each[None]) for each in candidates]
    errors, best = torch.stack([_errors(each.extract(here, 0), each.extract(there, SHIFT)) for each in ropes]).min(0)
    if not errors.max() < TOLERANCE:
        return None
    frequencies = candidates[best]
    return ChunkedRope(pool, frequencies[:1] if (frequencies == frequencies[0]).all() else frequencies)


def _errors(one: Chunk, other: Chunk) -> torch.Tensor:
    """Gives the relative difference between two chunks' keys, for each layer."""
    keys = one.keys.float().flatten(1)
    errors: torch.Tensor = (keys - other.keys.flatten(1)).norm(dim=1) / keys.norm(dim=1)
    return errors
