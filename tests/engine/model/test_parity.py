"""The references that a decoder is held to, in 16 bits."""

import numpy as np
import pytest
import torch
import transformers

from headstart.engine import parity
from headstart.engine.batch import Wanted, plain_span
from headstart.engine.model.assembly import assemble
from tests.support.models import save_tiny_model

SAMPLE = tuple(range(10, 50))
NARROW = [torch.bfloat16, torch.float16]


def network_of(folder, dtype):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation="eager")


def with_large_biases(folder, dtype):
    """As in Qwen 2, they add the same large number to all of a query's scores, in a pair that hardly rotates."""
    network = network_of(folder, dtype).requires_grad_(False)
    for layer in network.model.layers:
        for projection in layer.self_attn.q_proj, layer.self_attn.k_proj:
            projection.weight[3::8], projection.bias[3::8] = 0, 512
            projection.weight[7::8] = 0
    return network


@pytest.mark.parametrize("dtype", NARROW)
def test_large_scores_neither_get_a_model_refused_nor_spoil_the_general_path(tmp_path, dtype):
    folder = save_tiny_model(tmp_path, "qwen2", rope_parameters={"rope_type": "default", "rope_theta": 1e12})
    expected = with_large_biases(folder, torch.float32)(torch.tensor([SAMPLE])).logits[0].numpy()
    runner, _ = assemble(with_large_biases(folder, dtype), SAMPLE, "general", 1, float32=False)
    (found,) = runner.run([[plain_span(SAMPLE, np.arange(len(SAMPLE)), Wanted(len(SAMPLE), logits=True))]])
    assert np.abs(found.logits - expected).max() < parity.NARROW_TOLERANCE_OF_RANGE * np.ptp(expected)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [("gemma2", {"attn_logit_softcapping": 0.1, "sliding_window": 8}), ("gpt2", {}), ("phi3", {}), ("olmo2", {})],
)
def test_the_reference_keeps_what_is_special_in_a_models_attention(tmp_path, architecture, settings):
    folder, ids = save_tiny_model(tmp_path, architecture, **settings), torch.tensor([SAMPLE])
    network = network_of(folder, torch.float32).requires_grad_(False)
    expected = network(ids).logits
    network.set_attn_implementation(parity.REFERENCE_ATTENTION)
    torch.testing.assert_close(network(ids).logits, expected)
