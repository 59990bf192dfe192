"""The default precision on a CPU: its bound against plain transformers, and what it shares with float32."""

import platform
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import load_file, save_file

from headstart.engine import parity
from headstart.engine.backends.cpu import compiler, rounding
from headstart.engine.batch import Wanted, plain_span
from headstart.engine.model.loader import load_model
from headstart.infra.settings import ModelSettings
from tests.engine.backends.contract import assert_keeps_the_contract
from tests.engine.backends.test_compiled_decoder import RAGGED
from tests.support.models import REAL_MODEL, fresh_logits, load, save_tiny_model
from tests.support.servers import require

TOKENS = tuple(range(5, 205))
# Tiny models' logits span about 12, so this is under half of what the check at load allows.
TOLERANCE = 0.025
X86 = ["x86-64", "x86-64-v3"] if platform.machine() == "x86_64" else []
X86 += ["x86-64-v4"] if torch.backends.cpu.get_cpu_capability() == "AVX512" else []


@pytest.fixture(autouse=True)
def _compiler():
    require("cc", "gcc")


def in_int16(folder):
    runner = load(folder, "int16").runner
    assert runner.pool.keys[0].dtype == torch.int16
    return runner


def logits_of(runner, tokens=TOKENS):
    return runner.run([[plain_span(tokens, np.arange(len(tokens)), Wanted(len(tokens), logits=True))]])[0].logits


def changed(tiny, folder, change):
    weights = load_file(shutil.copytree(tiny, folder / "changed") / "model.safetensors")
    change({name.removeprefix("model.layers.").removesuffix(".weight"): each for name, each in weights.items()})
    save_file(weights, folder / "changed/model.safetensors")
    return str(folder / "changed")


@pytest.mark.parametrize(
    ("target", "architecture", "settings"),
    [
        ("native", "qwen2", {"intermediate_size": 600, "head_dim": 24, "initializer_range": 0.1}),
        ("native", "qwen3", {}),
        *((target, "llama", RAGGED) for target in ["native", *X86]),
    ],
)
def test_its_logits_are_near_a_fresh_pass(tmp_path, monkeypatch, target, architecture, settings):
    monkeypatch.setattr(compiler, "TARGET", f"-march={target}")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    folder = save_tiny_model(tmp_path, architecture, jitter=True, **settings)
    assert_keeps_the_contract(folder, in_int16(folder), 0, TOLERANCE)


def test_it_is_the_default_and_shares_calibrations_with_float32(tiny, tiny_model):
    model = load_model(ModelSettings(tiny, pool_mb=tiny_model.runner.pool.size / 2**20))
    assert model.runner.pool.cells >= 2 * tiny_model.runner.pool.cells
    assert model.fingerprint == tiny_model.fingerprint
    assert tiny_model.runner.gap_noise == 0 < model.runner.gap_noise < TOLERANCE


def test_keys_and_values_beyond_float16_are_as_exact(tiny, tmp_path):
    def enlarge(weights):
        for large, small in ("k_proj", "q_proj"), ("v_proj", "o_proj"):
            weights[f"0.self_attn.{large}"] *= 2**20
            weights[f"0.self_attn.{small}"] /= 2**20

    np.testing.assert_allclose(
        logits_of(in_int16(changed(tiny, tmp_path, enlarge))), logits_of(in_int16(tiny)), 0, 1e-4
    )


def test_an_activation_thousands_of_times_the_rest_overflows_nothing(tmp_path):
    def enlarge(weights):
        weights["0.mlp.gate_proj.bias"][3] = weights["0.mlp.up_proj.bias"][3] = 150

    folder = changed(save_tiny_model(tmp_path / "biased", mlp_bias=True), tmp_path, enlarge)
    np.testing.assert_allclose(logits_of(in_int16(folder)), fresh_logits(folder, TOKENS), 0, TOLERANCE)


def test_no_sum_of_a_group_can_overflow():
    """The worst activations point the same way as the weights."""
    group = max(rounding.GROUPS)
    weights = torch.stack([torch.ones(group), torch.eye(group)[0], torch.linspace(-1, 1, group)])
    levels, _ = rounding.levels_and_steps(weights, rounding.Format.INT16, group)
    assert levels.abs().max() < 2**15
    assert 2**30.9 < levels.double().norm(dim=-1).max() * (rounding.LENGTH + group**0.5 / 2) < 2**31


def test_a_model_that_it_moves_too_far_runs_in_float32(tiny, tmp_path, caplog):
    def drown(weights):
        """One number of each value is huge and unused, and leaves the others no levels."""
        weights["0.self_attn.v_proj"][::8] *= 2**20
        weights["0.self_attn.o_proj"][:, ::8] = 0

    runner = load(folder := changed(tiny, tmp_path, drown), "int16").runner
    assert runner.choice == "the compiled decoder, in float32"
    assert "16-bit integers do not suit this model" in caplog.text
    np.testing.assert_allclose(logits_of(runner), fresh_logits(folder, TOKENS), 0, parity.FLOAT32_TOLERANCE)


def test_a_notes_keys_move_to_other_positions(tiny):
    runner, here = in_int16(tiny), np.arange(20)
    logits_of(runner, TOKENS[:20])
    runner.rope.inject([runner.rope.extract(here, 0)], here + 100, 70)
    span = plain_span(TOKENS[20:21], np.arange(100, 121), Wanted(1, logits=True))
    span.positions = np.array([90])
    np.testing.assert_allclose(runner.run([[span]])[0].logits, fresh_logits(tiny, TOKENS[:21])[-1:], 0, TOLERANCE)


def test_clang_builds_it_with_no_openmp(tiny, monkeypatch):
    require("clang", "clang")
    monkeypatch.setenv("CC", "clang")
    assert_keeps_the_contract(tiny, in_int16(tiny), 0, TOLERANCE)


@pytest.mark.slow
def test_the_default_model_keeps_the_stated_bound_on_a_long_prompt():
    if not try_to_load_from_cache(REAL_MODEL, "model.safetensors"):
        pytest.skip("the default model has not been downloaded")
    model = load_model(ModelSettings(REAL_MODEL, pool_mb=32))
    prices = 100 + np.random.default_rng(0).normal(0, 0.5, 130).cumsum()
    tokens = model.tokenizer.encode("Prices, oldest first:\n" + "\n".join(f"{price:.2f}" for price in prices))
    errors = np.abs(logits_of(model.runner, tokens) - fresh_logits(REAL_MODEL, tokens).numpy())
    assert parity.FLOAT32_TOLERANCE < errors[1:].max() < 0.1
