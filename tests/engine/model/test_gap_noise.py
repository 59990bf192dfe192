from dataclasses import replace

import numpy as np
import pytest

from headstart.engine.model.gap_noise import head_noise, measure_noise, plain_rows
from tests.support.models import reference

SAMPLE = tuple(range(10, 40))


def test_float32_has_next_to_none(tiny_model):
    assert measure_noise(tiny_model.runner, SAMPLE, 1024)[0] < 1e-3


def test_a_gap_that_moves_with_the_size_of_its_pass_is_found(tiny_model):
    def sways(batch):
        results = tiny_model.runner.decoder(batch)
        logits = results[-1].logits
        logits[-1, logits[-1].argmax()] += 0.25 * (len(batch.tokens) > 200)
        return results

    assert measure_noise(replace(tiny_model.runner, decoder=sways), SAMPLE, 1024)[0] == pytest.approx(0.25, abs=1e-3)


def test_the_distance_from_plain_transformers_counts(tiny, tiny_model):
    logits, states = plain_rows(reference(tiny), SAMPLE)
    assert measure_noise(tiny_model.runner, SAMPLE, 1024, (logits, states))[0] < 1e-3
    logits[4, logits[4].argmax()] += 0.25
    states[9] *= -1
    noise, normalized = measure_noise(tiny_model.runner, SAMPLE, 1024, (logits, states))
    assert noise == pytest.approx(0.25, abs=1e-3)
    assert np.flatnonzero(np.ptp(normalized, axis=0).max(axis=1) > 1e-3).tolist() == [8]


def test_a_heads_noise_is_that_of_its_own_weights(tiny_model):
    states = measure_noise(tiny_model.runner, SAMPLE, 1024)[1]
    weight = np.zeros((3, 32), np.float32)
    weight[0, 5], weight[2, 5], weight[1, 6] = 10, -30, 1
    assert head_noise(states, weight) < 1e-2
    states[3, 7, 5] += 0.01
    assert head_noise(states, weight) == pytest.approx(0.4, abs=1e-2)
    assert head_noise(states, np.hstack([weight, weight])) == pytest.approx(0.8, abs=2e-2)
