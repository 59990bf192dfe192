"""What every decoder must do: give, for any tree of spans, what a plain transformers pass gives for each prompt."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from headstart.engine.batch import Span, Wanted
from tests.support.models import reference


@dataclass(frozen=True)
class Prompt:
    """All tokens and positions from the root of a tree, and the span that they end with."""

    tokens: tuple
    positions: tuple
    span: Span


def tangled_passes(seed, layers, vocabulary=300):
    """Yields passes over two trees in scattered cells, as groups of prompts. Positions jump back and forth."""
    rng = np.random.default_rng(seed)
    free = iter(rng.permutation(1000))

    def grow(parent, count, jump=0, **wanted):
        before = (parent.tokens, parent.positions, parent.span.cells) if parent else ((), (), ())
        tokens = tuple(rng.integers(2, vocabulary, count).tolist())
        positions = np.arange(count) + max(0, len(before[0]) + jump)
        cells = np.array([*before[2], *islice(free, count)])
        span = Span(tokens, positions, cells, Wanted(**wanted))
        return Prompt(before[0] + tokens, (*before[1], *positions), span)

    first, second = grow(None, rng.integers(1, 150)), grow(None, rng.integers(1, 40), jump=7)
    yield [[first], [second]]
    added = grow(first, rng.integers(1, 20))
    lengths = rng.integers(2, 25, 4)
    branches = [
        grow(added, lengths[0], rows=1, top=10, scores=(7, 3, 7)),
        grow(added, lengths[1], jump=40, rows=2, logits=True),
        grow(added, lengths[2], jump=-9, rows=2, top=3),
        grow(added, lengths[3], rows=1, top=1, scores=(5,), logits=True),
    ]
    yield [[added, *branches, grow(branches[1], 3, rows=3, scores=(9, 8, 4))], [grow(second, 1, rows=1, logits=True)]]
    yield [[grow(branches[0], 1, rows=1, logits=True)]]
    tapped = [grow(added, 4, jump=3, rows=3, hidden=layer) for layer in range(layers, -1, -1)]
    yield [[*tapped, grow(added, 2, rows=2, top=2, hidden=layers)], [grow(second, 5, rows=1, top=2, hidden=1)]]
    yield [[grow(tapped[-1], 2, rows=1, hidden=1)]]


@torch.inference_mode()
def assert_equals_plain_pass(network, prompt, result, tolerance=1e-3):
    ids, wanted = torch.tensor([prompt.tokens]), prompt.span.wanted
    # Without a mask, transformers would take a jump in the positions for the start of another prompt.
    given = {"position_ids": torch.tensor([prompt.positions]), "attention_mask": torch.ones_like(ids)}
    plain = network(ids, **given, use_cache=False, output_hidden_states=True)
    rows = slice(len(prompt.tokens) - wanted.rows, None)
    logits = plain.logits[0, rows]
    expected = {
        "top_logits": logits.topk(wanted.top).values,
        "scores": logits.log_softmax(-1)[:, list(wanted.scores)],
        "logits": logits if wanted.logits else logits[:0],
        "hidden": logits[:0] if wanted.hidden is None else plain.hidden_states[wanted.hidden][0, rows],
    }
    for name, values in expected.items():
        if values.numel():
            np.testing.assert_allclose(getattr(result, name), values.numpy(), atol=tolerance, rtol=0, strict=True)
        else:
            assert getattr(result, name).size == 0, f"{name} came back unasked"
    if wanted.top:
        np.testing.assert_allclose(
            np.take_along_axis(logits.numpy(), result.top_tokens, 1), result.top_logits, 0, tolerance
        )


def assert_keeps_the_contract(folder, runner, seed, tolerance=1e-3):
    for groups in tangled_passes(seed, len(runner.pool.keys)):
        results = runner.run([[prompt.span for prompt in group] for group in groups])
        for prompt, result in zip((prompt for group in groups for prompt in group), results, strict=True):
            assert_equals_plain_pass(reference(folder), prompt, result, tolerance)
