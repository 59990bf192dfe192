import random
from collections import Counter

import numpy as np
import pytest

from headstart.chat.rules.prompt_lookup import PromptLookup
from headstart.chat.rules.sampling import Sampler, Sampling

SHARES = np.array([0.05, 0.5, 0.3, 0.15], np.float32)


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1, 1, SHARES),
        (0.5, 1, SHARES**2 / (SHARES**2).sum()),
        (1, 0.7, [0, 0.625, 0.375, 0]),
        (1, 0, [0, 1, 0, 0]),
        (1e-320, 1, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_in_their_shares(temperature, top_p, expected):
    sampler = Sampler(Sampling(temperature, top_p, seed=-1))
    drawn = Counter(sampler.choose(np.log(SHARES)) for _ in range(4000))
    assert [drawn[token] / 4000 for token in range(4)] == pytest.approx(list(expected), abs=0.025)
    assert all(drawn[token] == 0 for token in range(4) if not expected[token])


def test_a_nucleus_can_be_most_of_the_vocabulary():
    sampler = Sampler(Sampling(1, 0.9, seed=0))
    assert len({sampler.choose(np.zeros(2000, np.float32)) for _ in range(1500)}) > 800


def passes_and_waste(context, text):
    lookup, position, passes, wasted = PromptLookup(tuple(context)), 0, 0, 0
    while position < len(text):
        lookup.add(text[position])
        draft, position, passes = list(lookup.draft(100)), position + 1, passes + 1
        while draft and text[position : position + 1] == draft[:1]:
            lookup.add(draft.pop(0))
            position += 1
        wasted += len(draft)
    return passes, wasted


def test_a_copy_takes_few_passes():
    context = random.Random(0).choices(range(1000), k=300)
    assert passes_and_waste(context, context[50:250])[0] < 15


def test_it_backs_off_where_its_guesses_fail():
    """Among so few tokens every pair has come before, so there is always a guess, and it is mostly wrong."""
    draws = random.Random(0)
    assert passes_and_waste(draws.choices(range(12), k=3000), draws.choices(range(12), k=500))[1] < 100
