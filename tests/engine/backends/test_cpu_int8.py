import platform
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import pad

from headstart.engine import parity
from headstart.engine.backends.cpu import compiler
from headstart.engine.backends.cpu.rounding import GROUP_IN_8_BITS as GROUP
from headstart.engine.batch import Wanted, plain_span
from headstart.schemas.errors import UnusableModel
from tests.support.models import load, reference, save_tiny_model
from tests.support.servers import require

TOKENS = tuple(range(5, 45))
TARGETS = ["native", *(["x86-64", "x86-64-v3"] if platform.machine() == "x86_64" else [])]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its sizes end in the middle of a group, and of a panel."""
    require("cc", "gcc")
    sizes = {"hidden_size": 72, "intermediate_size": 150, "num_attention_heads": 6, "initializer_range": 0.1}
    return save_tiny_model(tmp_path_factory.mktemp("model"), "qwen2", jitter=True, **sizes)


def logits_of(runner, tokens=TOKENS, beside=()):
    span = plain_span(tokens, np.arange(len(tokens)), Wanted(len(tokens), logits=True))
    neighbours = [[plain_span(beside, 100 + np.arange(len(beside)), Wanted())]] if beside else []
    return runner.run([*neighbours, [span]])[-1].logits


@torch.no_grad()
def plain_logits(folder, *, rounded):
    network = reference.__wrapped__(folder)
    for linear in (each for each in network.modules() if rounded and isinstance(each, torch.nn.Linear)):
        groups = pad(linear.weight, (0, -linear.in_features % GROUP)).unflatten(1, (-1, GROUP))
        steps = groups.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
        linear.weight.copy_(((groups / steps).round() * steps).flatten(1)[:, : linear.in_features])
    return network(torch.tensor([TOKENS])).logits[0].numpy()


@pytest.mark.parametrize("target", TARGETS)
def test_it_gives_the_logits_of_the_rounded_weights(folder, monkeypatch, target):
    monkeypatch.setattr(compiler, "TARGET", f"-march={target}")
    logits = logits_of(load(folder, quantize="cpu-int8").runner)
    assert np.abs(logits - plain_logits(folder, rounded=True)).max() < 2e-3
    assert np.abs(logits - plain_logits(folder, rounded=False)).max() > 1e-2


def test_at_the_default_precision_its_cache_has_16_bits(folder):
    runner = load(folder, "int16", quantize="cpu-int8").runner
    assert runner.pool.keys[0].dtype == torch.int16
    assert np.abs(logits_of(runner) - plain_logits(folder, rounded=True)).max() < 5e-3


def test_a_model_that_rounding_moves_far_is_checked_against_its_rounded_weights(folder, tmp_path):
    uneven = shutil.copytree(folder, tmp_path / "uneven")
    weights = load_file(uneven / "model.safetensors")
    weights["model.layers.1.mlp.down_proj.weight"][:, ::GROUP] = 100
    weights["model.layers.1.mlp.up_proj.weight"][::GROUP] = 0
    save_file(weights, uneven / "model.safetensors")
    logits, exact = logits_of(load(uneven, quantize="cpu-int8").runner), plain_logits(uneven, rounded=False)
    assert np.abs(logits - exact).max() > parity.NARROW_TOLERANCE_OF_RANGE * np.ptp(exact)
    assert np.abs(logits - plain_logits(uneven, rounded=True)).max() < 2e-3


@pytest.mark.parametrize("quantize", ["cpu-int8", None])
def test_a_neighbour_changes_nothing(folder, quantize):
    runner = load(folder, "int16", quantize=quantize).runner
    np.testing.assert_array_equal(logits_of(runner, beside=tuple(range(50, 67))), logits_of(runner))


@pytest.mark.parametrize("quantize", ["cpu-int8", None])
def test_a_number_that_is_not_finite_reaches_the_logits(folder, quantize):
    runner = load(folder, "int16", quantize=quantize).runner
    runner.decoder._embedding[7, 3] = float("nan")
    assert np.isnan(logits_of(runner, (7,))).all()


def test_it_has_its_own_fingerprint(folder):
    assert load(folder, quantize="cpu-int8").fingerprint != load(folder, general=True).fingerprint


def test_it_is_refused_rather_than_run_another_way(folder, tmp_path, monkeypatch):
    with pytest.raises(UnusableModel, match="needs the compiled decoder"):
        load(folder, quantize="cpu-int8", general=True)
    with pytest.raises(UnusableModel, match="stored in bfloat16"):
        load(save_tiny_model(tmp_path, dtype=torch.float16), quantize="cpu-int8")
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(UnusableModel, match="no C compiler"):
        load(folder, quantize="cpu-int8")
