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
    prompt = (sample * PROMPT_TOKENS)[: min(PROMPT_TOKENS, max_context)]
    room = runner.pool.cells - len(prompt)
    logits = np.stack([_logits(runner, prompt, step, min(beside, room)) for step, beside in SHAPES])  # [shapes, T, V]
    best_two = np.argpartition(-logits[0], 1)[None, :, :2]
    gaps = np.diff(np.take_along_axis(logits, best_two, 2))
    return float(np.ptp(gaps, axis=0).max())


def _logits(runner: Runner, prompt: Tokens, step: int, beside: int) -> Floats:
    others = (prompt * beside)[:beside]
    neighbour = [[Span(others, np.arange(beside) % len(prompt), len(prompt) + np.arange(beside))]] if beside else []
    rows = []
    for start, end in pairwise([*range(0, len(prompt), step), len(prompt)]):
        span = plain_span(prompt[start:end], np.arange(end), Wanted(end - start, logits=True))
        rows.append(runner.run([*neighbour, [span]])[-1].logits)
    return np.concatenate(rows)
