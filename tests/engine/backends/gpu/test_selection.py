"""The check at start-up, which stands between a user and a kernel that is wrong on their card."""

from types import SimpleNamespace

import pytest
import torch

from headstart.engine.backends.general import GeneralDecoder
from headstart.engine.backends.gpu import layers, selection, trials
from headstart.engine.backends.gpu.adapters import Adapters
from headstart.engine.backends.gpu.selection import FUSED, MODULES
from headstart.engine.backends.gpu.trials import Trials
from tests.engine.backends.gpu import needs_gpu, new_capture
from tests.support.models import fresh_logits, load, readings, save_tiny_model


@pytest.fixture
def select(general, monkeypatch):
    monkeypatch.setattr(selection, "BUCKETS", (1, 4))

    def run(capture=new_capture, ours_ms=1):
        monkeypatch.setattr(Trials, "milliseconds", lambda _, decoder: 2 if decoder is general else ours_ms)
        return selection.select(general, tuple(range(10, 40)), 100, capture)

    return run


def test_the_fused_decoder_is_taken_if_it_is_right_and_faster(select, caplog):
    decoder, choice = select()
    assert choice == f"{FUSED}: it matches the general path, and takes 1.0 ms to its 2.0"
    assert decoder.sizes == [1, 4]
    assert "WARNING" not in caplog.text


def test_one_that_is_slower_is_not(select, general):
    decoder, choice = select(ours_ms=3)
    assert decoder is general
    assert f"it takes 2.0 ms, and {FUSED} 3.0" in choice


@pytest.mark.parametrize(("ms_a_token", "ms_a_key"), [(1, 0), (0, 0.1)])
def test_one_that_is_quicker_only_on_a_short_pass_with_no_context_is_slower(general, monkeypatch, ms_a_token, ms_a_key):
    clock = SimpleNamespace(ms=0)
    monkeypatch.setattr(trials, "time", SimpleNamespace(perf_counter=lambda: clock.ms / 1000))

    def without_matrix_units(batch):
        clock.ms += ms_a_token * len(batch.tokens) + ms_a_key * len(batch.spans[0].cells)

    def bound_by_launches(batch):
        clock.ms += 30

    timed = Trials(general, tuple(range(10, 40)), selection.BUCKETS, 100).milliseconds
    assert timed(without_matrix_units) > timed(bound_by_launches) == pytest.approx(60)


def fails_to_compile(*_):
    raise RuntimeError("out of resource: shared memory")


def gives_zeros(parts, dtype):
    return torch.zeros_like(parts[0].chunk(2, 1)[0], dtype=dtype).contiguous()


@pytest.mark.parametrize(
    ("owner", "name", "faulty", "reason"),
    [
        (layers, "activate", fails_to_compile, "shared memory"),
        (layers, "activate", gives_zeros, "parity check"),
        (Adapters, "add", lambda *_: None, "parity check"),
    ],
)
def test_a_faulty_kernel_falls_back_with_a_warning(select, monkeypatch, caplog, owner, name, faulty, reason):
    monkeypatch.setattr(owner, name, faulty)
    choice = select()[1]
    assert choice.startswith(MODULES)
    assert reason in choice
    assert f"{FUSED} cannot be used, and passes will be slower" in caplog.text


def frozen(step):
    result = step()
    return lambda: result


def refused(step):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(("faulty", "reason"), [(frozen, "parity check"), (refused, "not permitted")])
def test_graphs_that_are_wrong_or_cannot_be_captured_leave_the_general_path(select, general, caplog, faulty, reason):
    decoder, choice = select(lambda: faulty)
    assert decoder is general
    assert choice.count(reason) == caplog.text.count(reason) == 2


@needs_gpu
@pytest.mark.parametrize(
    ("architecture", "quantize", "chosen"),
    [("llama", None, FUSED), ("llama", "int4", FUSED), ("llama", "nf4", FUSED), ("gpt2", None, MODULES)],
)
def test_a_model_loads_into_graphs_in_16_bits(tmp_path, on_device, architecture, quantize, chosen):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32, "initializer_range": 0.03}
    folder = save_tiny_model(tmp_path, architecture, **sizes)
    model = load(folder, quantize=quantize)
    assert model.runner.choice.startswith(chosen)
    assert not isinstance(model.runner.decoder, GeneralDecoder)
    assert 0 <= model.runner.gap_noise < 0.5
    for ids, reading in readings(model):
        expected = fresh_logits(folder, ids)[-1]
        token, logit = reading.top_logits[0]
        assert abs(logit - expected[token]) < (0.2 if quantize else 0.02) * (expected.max() - expected.min())
