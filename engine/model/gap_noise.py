"""Measures how far rounding to 16 bits moves a gap.

A sum then depends on the order of its terms, and kernels choose that order by the number of tokens. So a prompt's gap
depends a little on its neighbours, and on how it was cut into passes. On a CPU, calibrations and lessons are shared
with float32, so the distance from that counts too.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import torch

from headstart.engine.batch import Floats, Span, Wanted, plain_span
from headstart.engine.runner import Runner
from headstart.sessions.prompt.branches import Tokens

PROMPT_TOKENS = 32
SHAPES = (32, 0), (8, 0), (1, 0), (32, 32), (16, 100), (32, 220), (32, 900)
"""How many of the prompt's tokens a pass has, and how many of a neighbour's."""

Rows = tuple[Floats, Floats]
"""Each token's logits, and its state below the last layer, where no lesson reads deeper."""


@torch.inference_mode()
def plain_rows(network: Any, sample: Tokens) -> Rows:
    output = network(torch.tensor([_prompt(sample)]), use_cache=False, output_hidden_states=True)
    return output.logits[0].numpy(), output.hidden_states[_depth(len(output.hidden_states) - 1)][0].numpy()


def measure_noise(runner: Runner, sample: Tokens, max_context: int, plain: Rows | None = None) -> tuple[float, Floats]:
    """Gives the most that a gap differs between two ways to compute it, and the normalized states, [ways, T, H].

    `plain` is for the compiled decoder, in which no neighbour changes a sum. The first token is then left out, as it is
    from the parity check. It overwrites cells.
    """
    prompt = _prompt(sample)[:max_context]
    room = runner.pool.cells - len(prompt)
    ways = [_rows(runner, prompt, step, min(beside, room)) for step, beside in (SHAPES[:2] if plain else SHAPES)]
    ways += [(plain[0][: len(prompt)], plain[1][: len(prompt)])] if plain else []
    logits, states = (np.stack(each)[:, bool(plain) :] for each in zip(*ways, strict=True))
    best_two = np.argpartition(-logits[0], 1)[None, :, :2]
    gaps = np.diff(np.take_along_axis(logits, best_two, 2))
    return float(np.ptp(gaps, axis=0).max()), states / np.sqrt((states**2).mean(axis=2, keepdims=True) + 1e-12)


def head_noise(states: Floats, weight: Floats) -> float:
    """Gives the most that the margin between two of a head's choices differs between two ways.

    A head may read several states, one after the other. Each then adds its own.
    """
    parts = weight.reshape(len(weight), -1, states.shape[2]).swapaxes(0, 1)
    scores = np.stack([states @ part.T for part in parts])  # [parts, ways, T, choices]
    margins = scores[..., :, None] - scores[..., None, :]
    return float(np.ptp(margins, axis=1).max(axis=1).sum(axis=0).max())


def _prompt(sample: Tokens) -> Tokens:
    return (sample * PROMPT_TOKENS)[:PROMPT_TOKENS]


def _depth(layers: int) -> int:
    return max(1, layers - 1)


def _rows(runner: Runner, prompt: Tokens, step: int, beside: int) -> Rows:
    others = (prompt * beside)[:beside]
    neighbour = [[Span(others, np.arange(beside) % len(prompt), len(prompt) + np.arange(beside))]] if beside else []
    results = []
    for start, end in pairwise([*range(0, len(prompt), step), len(prompt)]):
        wanted = Wanted(end - start, logits=True, hidden=_depth(len(runner.pool.keys)))
        results.append(runner.run([*neighbour, [plain_span(prompt[start:end], np.arange(end), wanted)]])[-1])
    return np.concatenate([each.logits for each in results]), np.concatenate([each.hidden for each in results])
