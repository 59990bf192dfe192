"""Measures how far a gap moves with the shape of its pass.

In 16 bits a sum depends on the order of its terms, and kernels choose that order by the number of tokens. So a prompt's
gap depends a little on its neighbours, and on how it was cut into passes.
"""

from itertools import pairwise

import numpy as np

from headstart.engine.batch import Floats, Span, Wanted, plain_span
from headstart.engine.runner import Runner
from headstart.sessions.prompt.branches import Tokens

PROMPT_TOKENS = 32
SHAPES = (32, 0), (1, 0), (8, 0), (32, 32), (16, 100), (32, 220), (32, 900)
"""How many of the prompt's tokens a pass has, and how many of a neighbour's."""


def gap_noise(runner: Runner, sample: Tokens, max_context: int) -> float:
    """Gives the most that the gap after any of a prompt's tokens differs between two shapes. It overwrites cells."""
    logits = _in_each_shape(runner, sample, max_context, None)  # [shapes, T, V]
    best_two = np.argpartition(-logits[0], 1)[None, :, :2]
    gaps = np.diff(np.take_along_axis(logits, best_two, 2))
    return float(np.ptp(gaps, axis=0).max())


def state_noise(runner: Runner, sample: Tokens, max_context: int) -> Floats:
    """Gives [shapes, T, H]: each token's normalized state below the last layer, where no lesson reads deeper."""
    states = _in_each_shape(runner, sample, max_context, max(1, len(runner.pool.keys) - 1))
    return np.asarray(states / np.sqrt((states**2).mean(axis=2, keepdims=True) + 1e-12), np.float32)


def head_noise(states: Floats, weight: Floats) -> float:
    """Gives the most that the margin between two of a head's choices differs between two shapes of pass.

    A head may read several states, one after the other. Each then adds its own.
    """
    parts = weight.reshape(len(weight), -1, states.shape[2]).swapaxes(0, 1)
    scores = np.stack([states @ part.T for part in parts])  # [parts, shapes, T, choices]
    margins = scores[..., :, None] - scores[..., None, :]
    return float(np.ptp(margins, axis=1).max(axis=1).sum(axis=0).max())


def _in_each_shape(runner: Runner, sample: Tokens, max_context: int, layers: int | None) -> Floats:
    """Gives the states after so many layers, or else the logits."""
    prompt = (sample * PROMPT_TOKENS)[: min(PROMPT_TOKENS, max_context)]
    room = runner.pool.cells - len(prompt)
    return np.stack([_rows(runner, prompt, step, min(beside, room), layers) for step, beside in SHAPES])


def _rows(runner: Runner, prompt: Tokens, step: int, beside: int, layers: int | None) -> Floats:
    others = (prompt * beside)[:beside]
    neighbour = [[Span(others, np.arange(beside) % len(prompt), len(prompt) + np.arange(beside))]] if beside else []
    rows = []
    for start, end in pairwise([*range(0, len(prompt), step), len(prompt)]):
        span = plain_span(prompt[start:end], np.arange(end), Wanted(end - start, logits=not layers, hidden=layers))
        result = runner.run([*neighbour, [span]])[-1]
        rows.append(result.hidden if layers else result.logits)
    return np.concatenate(rows)
