"""Checkpoints are written here from each format's definition, one level at a time."""

import copy
import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from headstart.engine.backends.int4 import Int4Linear, quantize
from headstart.engine.batch import Wanted, plain_span
from headstart.schemas.errors import UnusableModel
from tests.support.models import fresh_logits, load, reference, save_tiny_model

GROUP, PROMPT = 32, tuple(range(10, 30))
AWQ = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm", "zero_point": True}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": GROUP}
SCHEME = {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": GROUP}}
COMPRESSED = {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {"group_0": SCHEME}}


def packed(levels, order=range(8)):
    """Packs the last axis: nibble i of a word has the level at `order[i]` of its eight."""
    eights = levels.numpy().astype(np.uint32).reshape(len(levels), -1, 8)
    words = sum(eights[..., source] << 4 * nibble for nibble, source in enumerate(order))
    return torch.from_numpy(words.astype(np.uint32).view(np.int32))


def as_awq(levels, scales, zeros, group_of):
    order = 0, 2, 4, 6, 1, 3, 5, 7
    return {"qweight": packed(levels.T, order), "qzeros": packed(zeros.T, order), "scales": scales.T}


def as_gptq(levels, scales, zeros, group_of, less=1):
    return {"qweight": packed(levels).T, "qzeros": packed(zeros.T - less), "scales": scales.T, "g_idx": group_of.int()}


def as_compressed(levels, scales, zeros, group_of):
    given = {"weight_packed": packed(levels), "weight_scale": scales, "weight_shape": torch.tensor(levels.shape)}
    return given if (zeros == 8).all() else given | {"weight_zero_point": packed(zeros.T).T, "weight_g_idx": group_of}


def save_pair(folder, config, write, *, shuffled=False, symmetric=False):
    """Gives a quantized checkpoint, and a plain one with the weights that it stands for."""
    plain = save_tiny_model(folder / "plain", "qwen2", dtype=torch.float32, jitter=True, hidden_size=64)
    quantized = shutil.copytree(plain, folder / "quantized")
    weights = load_file(f"{plain}/model.safetensors")
    stored = dict(weights)
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        outputs, inputs = stored.pop(name).shape
        levels, scales = torch.randint(16, (outputs, inputs)), torch.rand(outputs, inputs // GROUP).div(20).half()
        zeros = torch.full(scales.shape, 8) if symmetric else torch.randint(1, 16, scales.shape)
        group_of = (torch.randperm(inputs) if shuffled else torch.arange(inputs)) // GROUP
        weights[name] = (levels - zeros[:, group_of]) * scales[:, group_of].float()
        for part, tensor in write(levels, scales, zeros, group_of).items():
            stored[name.removesuffix("weight") + part] = tensor.contiguous()
    save_file(weights, f"{plain}/model.safetensors", {"format": "pt"})
    save_file(stored, quantized / "model.safetensors", {"format": "pt"})
    described = json.loads((quantized / "config.json").read_text()) | {"quantization_config": config}
    (quantized / "config.json").write_text(json.dumps(described))
    return quantized, plain


def logits_of(model):
    return model.runner.run([[plain_span(PROMPT, np.arange(len(PROMPT)), Wanted(len(PROMPT), logits=True))]])[0].logits


@pytest.mark.parametrize(
    ("config", "write", "options"),
    [
        (AWQ, as_awq, {}),
        (GPTQ, as_gptq, {}),
        (GPTQ | {"desc_act": True}, as_gptq, {"shuffled": True}),
        (GPTQ | {"checkpoint_format": "gptq_v2"}, lambda *parts: as_gptq(*parts, less=0), {}),
        (COMPRESSED, as_compressed, {"symmetric": True}),
        (COMPRESSED, as_compressed, {"shuffled": True}),
    ],
    ids=["awq", "gptq", "gptq in activation order", "gptq 2", "compressed", "compressed with zeros"],
)
def test_a_quantized_checkpoint_gives_the_logits_of_the_weights_that_it_stands_for(tmp_path, config, write, options):
    quantized, plain = save_pair(tmp_path, config, write, **options)
    np.testing.assert_allclose(logits_of(load(quantized)), fresh_logits(plain, PROMPT), atol=1e-3)


@pytest.mark.parametrize(
    ("config", "settings", "reason"),
    [
        (AWQ | {"bits": 8}, {}, "8 bits, not 4"),
        (AWQ | {"version": "gemv"}, {}, "its layout is gemv"),
        (AWQ | {"group_size": 64}, {}, "its scales do not fit its groups"),
        (COMPRESSED | {"format": "float-quantized"}, {}, "not pack-quantized"),
        (AWQ, {"quantize": "int4"}, "quantized already"),
    ],
)
def test_a_checkpoint_that_the_kernel_does_not_compute_is_refused_with_the_cause(tmp_path, config, settings, reason):
    with pytest.raises(UnusableModel, match=reason):
        load(save_pair(tmp_path, config, as_awq)[0], **settings)


def test_quantizing_moves_no_weight_by_more_than_half_a_step():
    weight = torch.randn(20, 300, generator=torch.Generator().manual_seed(0)) * torch.logspace(-3, 1, 20)[:, None]
    weight[3], weight[4] = 0, weight[4].abs()
    quantized = quantize(weight, torch.float32)
    error = (Int4Linear.packed(quantized, None, torch.float32).written_out(torch.float32) - weight).abs()
    assert (error <= 0.51 * quantized.scales.repeat_interleave(128, 1)[:, :300]).all()


@pytest.mark.parametrize("tied", [False, True])
def test_int4_quantizes_every_layer_and_has_a_fingerprint_of_its_own(tmp_path, tied):
    folder = save_tiny_model(tmp_path, tie_word_embeddings=tied)
    model, rounded = load(folder, quantize="int4"), copy.deepcopy(reference(folder))
    for module in rounded.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            layer = Int4Linear.packed(quantize(module.weight.data, torch.float32), None, torch.float32)
            module.weight.data = layer.written_out(torch.float32)
    np.testing.assert_allclose(logits_of(model), rounded(torch.tensor([PROMPT])).logits[0].detach(), atol=1e-3)
    assert np.abs(logits_of(model) - fresh_logits(folder, PROMPT).numpy()).max() > 0.1
    assert model.fingerprint != load(folder).fingerprint
