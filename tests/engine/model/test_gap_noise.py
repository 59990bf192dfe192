from dataclasses import replace

import pytest

from headstart.engine.model.gap_noise import gap_noise

SAMPLE = tuple(range(10, 40))


def test_float32_has_next_to_none(tiny_model):
    assert gap_noise(tiny_model.runner, SAMPLE, 1024) < 1e-3


def test_a_gap_that_moves_with_the_size_of_its_pass_is_found(tiny_model):
    def sways(batch):
        results = tiny_model.runner.decoder(batch)
        logits = results[-1].logits
        logits[-1, logits[-1].argmax()] += 0.25 * (len(batch.tokens) > 200)
        return results

    assert gap_noise(replace(tiny_model.runner, decoder=sways), SAMPLE, 1024) == pytest.approx(0.25, abs=1e-3)
