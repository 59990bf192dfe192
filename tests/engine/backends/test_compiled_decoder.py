import json
import platform
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from headstart.engine.backends.cpu import compiler
from headstart.engine.backends.cpu.decoder import CompiledDecoder
from headstart.engine.backends.general import GeneralDecoder
from headstart.engine.batch import Wanted, plain_span
from tests.engine.backends.contract import assert_keeps_the_contract
from tests.support.models import fresh_logits, load, save_tiny_model
from tests.support.servers import require

# No size is a multiple of a vector, and three heads share each key head.
RAGGED = {"hidden_size": 36, "intermediate_size": 50, "num_attention_heads": 6}
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


@pytest.fixture(autouse=True)
def _compiler():
    require("cc", "gcc")


def check(folder, kind, seeds=range(3)):
    runner = load(folder).runner
    assert type(runner.decoder) is kind
    for seed in seeds:
        assert_keeps_the_contract(folder, runner, seed)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "rope_parameters": LLAMA_3_ROPE}),
        ("llama", {"num_key_value_heads": 4, "head_dim": 16}),
        ("llama", RAGGED),
        ("mistral", {"sliding_window": None}),
        ("qwen2", {}),
        ("qwen3", {}),
    ],
)
def test_its_logits_equal_a_fresh_pass(tmp_path, architecture, settings):
    check(save_tiny_model(tmp_path, architecture, jitter=True, **settings), CompiledDecoder)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 targets")
@pytest.mark.parametrize("target", ["x86-64", "x86-64-v3"])
def test_it_is_right_with_narrower_vectors(tmp_path, monkeypatch, target):
    monkeypatch.setattr(compiler, "TARGET", f"-march={target}")
    check(save_tiny_model(tmp_path, jitter=True, **RAGGED), CompiledDecoder)


def test_it_is_right_while_another_thread_loads_a_model_in_16_bits(tiny, monkeypatch):
    """transformers changes torch's default type for that long."""
    call = CompiledDecoder.__call__

    def meanwhile(*given, **options):
        torch.set_default_dtype(torch.bfloat16)
        try:
            return call(*given, **options)
        finally:
            torch.set_default_dtype(torch.float32)

    monkeypatch.setattr(CompiledDecoder, "__call__", meanwhile)
    check(tiny, CompiledDecoder, [0])


@pytest.mark.parametrize("threads", [2, 5])
def test_it_is_right_on_several_threads(tiny, monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    check(tiny, CompiledDecoder)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [("mistral", {"sliding_window": 40}), ("llama", {"hidden_act": "gelu"}), ("llama", {"dtype": torch.float16})],
)
def test_what_it_does_not_compute_takes_the_general_path(tmp_path, caplog, architecture, settings):
    check(save_tiny_model(tmp_path, architecture, **settings), GeneralDecoder, [0])
    assert "compiled decoder" not in caplog.text


def test_float32_weights_under_a_bfloat16_config_are_not_rounded(tmp_path, caplog):
    config = Path(save_tiny_model(tmp_path, dtype=torch.float32), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"dtype": "bfloat16"}))
    check(str(tmp_path), GeneralDecoder, [0])
    assert "not bfloat16" in caplog.text


@pytest.mark.parametrize(("command", "reason"), [("no-such-cc", "no C compiler"), ("cc -std=none", "cc failed")])
def test_without_a_working_compiler_it_warns_and_falls_back(tiny, monkeypatch, caplog, command, reason):
    monkeypatch.setenv("CC", command)
    check(tiny, GeneralDecoder, [0])
    assert reason in caplog.text


def test_a_miscompiled_decoder_is_not_used(tiny, monkeypatch, caplog):
    monkeypatch.setenv("CC", "cc -include math.h -Dsqrtf=cbrtf")
    check(tiny, GeneralDecoder, [0])
    assert "parity check" in caplog.text


def test_both_paths_share_calibrations(tiny, tiny_model):
    assert load(tiny, general=True).fingerprint == tiny_model.fingerprint


def test_a_damaged_or_unwritable_cache_does_no_harm(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "user_cache_path", lambda _: tmp_path / "first")
    check(tiny, CompiledDecoder, [])
    (built,) = (tmp_path / "first/decoders").iterdir()
    (damaged := tmp_path / "second/decoders" / built.name).parent.mkdir(parents=True)
    damaged.write_bytes(b"half a file")
    for cache in (tmp_path / "second", damaged):
        monkeypatch.setattr(compiler, "user_cache_path", lambda _, cache=cache: cache)
        check(tiny, CompiledDecoder, [0])
    assert damaged.stat().st_size == built.stat().st_size


def test_a_pass_of_more_rows_than_a_band_is_right(tiny, tiny_model):
    tokens = tuple(range(5, 205)) * 2
    (result,) = tiny_model.runner.run([[plain_span(tokens, np.arange(400), Wanted(400, logits=True))]])
    np.testing.assert_allclose(result.logits, fresh_logits(tiny, tokens), 0, 1e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_more_threads_than_cores_change_no_bit_and_end_with_their_caller(tiny_model, monkeypatch):
    def logits():
        span = plain_span(tuple(range(5, 105)), np.arange(100), Wanted(100, logits=True))
        return tiny_model.runner.run([[span]])[0].logits.tobytes()

    def threads():
        return set(Path("/proc/self/task").iterdir())

    alone, before = logits(), threads()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 9)
    with ThreadPoolExecutor(1) as caller:
        assert caller.submit(lambda: {logits() for _ in range(200)}).result() == {alone}
        team = threads() - before
    assert len(team) >= 9
    while team & threads():
        time.sleep(0.01)
