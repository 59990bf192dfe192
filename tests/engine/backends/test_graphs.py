"""The GPU's bucketed step. Without a GPU, Triton's interpreter runs the same kernel on the CPU."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from headstart.engine.backends.gpu import graphs
from headstart.engine.batch import Wanted, plain_span
from headstart.engine.runner import Runner
from tests.engine.backends.contract import assert_keeps_the_contract
from tests.support.models import load, save_tiny_model

buckets = pytest.importorskip("headstart.engine.backends.gpu.buckets", reason="needs Triton", exc_type=ImportError)
SAMPLE = tuple(range(10, 40))
ON_GPU = torch.cuda.is_available()


@pytest.fixture
def general_of(monkeypatch):
    if ON_GPU:
        monkeypatch.setattr("headstart.engine.model.loader.best_device", lambda: torch.device("cuda"))
        monkeypatch.setattr("headstart.engine.model.loader.best_dtype", lambda _: torch.float32)
        monkeypatch.setattr("headstart.engine.model.assembly.pack_linears", lambda _: None)
    return lambda folder: load(folder, general=True).runner.decoder


@pytest.fixture
def general(general_of, tiny):
    return general_of(tiny)


def uncaptured(step):
    return step


def capture():
    return graphs.GraphCapture() if ON_GPU else uncaptured


@pytest.mark.parametrize(("architecture", "settings"), [("llama", {}), ("qwen3", {"head_dim": 24}), ("gpt2", {})])
def test_padded_passes_equal_a_fresh_pass(tmp_path, general_of, monkeypatch, architecture, settings):
    folder = save_tiny_model(tmp_path, architecture, **settings)
    general = general_of(folder)
    decoder = buckets.BucketedDecoder(general, [2, 128, 192], capture())
    call = type(general).__call__

    def only_for_hidden_states(general, batch):
        assert len(batch.hidden_rows), "the pass fitted no bucket"
        return call(general, batch)

    monkeypatch.setattr(type(general), "__call__", only_for_hidden_states)
    assert_keeps_the_contract(folder, Runner(decoder, general.pool, 32, {}), seed=1)


def test_padding_writes_to_no_cell_of_the_budget(general):
    runner = Runner(buckets.BucketedDecoder(general, [16], capture()), general.pool, 32, {})
    runner.run([[plain_span((5, 6, 7), np.array([9, 4, 30]), Wanted(1, top=1))]])
    written = general.pool.keys[0][0, : general.pool.cells].any(dim=-1).nonzero().flatten()
    assert written.tolist() == [4, 9, 30]


def test_a_pass_that_fits_no_bucket_takes_the_general_path(general, tiny):
    assert_keeps_the_contract(tiny, Runner(buckets.BucketedDecoder(general, [2], capture()), general.pool, 32, {}), 0)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        shapes = [tuple(each.shape) for each in arguments if isinstance(each, torch.Tensor)]
        self.calls.append((operator.name(), shapes))
        return operator(*arguments, **options or {})


def test_a_bucket_always_runs_the_same_operations_and_none_waits_for_the_device(general):
    recorded = []

    def recording(step):
        def replay():
            with Recorder() as recorder:
                logits = step()
            recorded.append(recorder.calls)
            return logits

        return replay

    runner = Runner(buckets.BucketedDecoder(general, [32], recording), general.pool, 32, {})
    runner.run([[plain_span(SAMPLE, np.arange(30), Wanted())]])
    top = Wanted(1, top=1)
    runner.run([[plain_span((1, 2), np.arange(32), top)], [plain_span((3,), np.array([50]), top)]])
    assert recorded[0] == recorded[1]
    names = {name.removeprefix("aten::") for name, _ in recorded[0]}
    assert "index_copy_" in names
    assert not names & {"item", "_local_scalar_dense", "is_nonzero", "nonzero", "equal", "masked_select"}


def test_graphs_that_match_are_used(general, caplog):
    assert graphs.graphed(general, SAMPLE, 24, capture()).sizes == [1, 2, 4, 8, 16, 24]
    assert "graphs are off" not in caplog.text


def frozen(step):
    logits = step()
    return lambda: logits


def refused(step):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(("faulty", "reason"), [(frozen, "parity check"), (refused, "not permitted")])
def test_a_graph_that_is_wrong_or_cannot_be_captured_falls_back_with_a_warning(general, caplog, faulty, reason):
    assert graphs.graphed(general, SAMPLE, 8, faulty) is general
    assert "CUDA graphs are off" in caplog.text
    assert reason in caplog.text


COMPILE_FOR_AN_H100 = """
import triton
from triton.backends.compiler import GPUTarget
from headstart.engine.backends.gpu.fused_attention import CHUNK_KEYS, TILE_TOKENS, attend_tile
sizes = dict(HEADS=64, GROUP=8, SIZE=128, WIDTH=128, TOKENS=TILE_TOKENS, CHUNK=CHUNK_KEYS)
types = ["*bf16"] * 4 + ["*i32"] * 3 + ["fp32", "i32"] + ["constexpr"] * len(sizes)
source = triton.compiler.ASTSource(attend_tile, dict(zip(attend_tile.arg_names, types)), sizes)
print(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"])
"""


def test_the_kernel_compiles_for_a_gpu(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", COMPILE_FOR_AN_H100], env=environment, capture_output=True, text=True)
    assert "mma" in done.stdout, done.stderr
