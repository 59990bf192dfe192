"""That each benchmark measures what it names. No test here looks at how fast anything is."""

import pytest
import torch

from headstart.bench.speed import gpu, symbols
from headstart.local.processes import free_port
from tests.bench.running import tables
from tests.headstart.cli.test_commands import run
from tests.support.models import SIZES
from tests.support.tables import column, nothing


def test_latency_times_every_path_and_cleans_up(rig):
    (rows,) = tables("latency", "--url", rig.url, "--rounds", 2)
    samples = {row["path"]: row["samples"] for row in rows}
    assert samples == {"fast": 100, "standing": 100, "fall-through": 6, "cold": 6, "full prefill": 2}
    assert rig.client.sessions() == []


def test_symbols_stay_cached_through_their_hops_and_no_token_is_computed_twice(rig):
    (held,), (mean, _) = symbols.measure(rig, 3, 16, nothing).values()
    assert (held["symbols"], held["cached at the end"]) == (3, 3)
    assert 3 * 8 < mean["tokens a bar"] < held["most cells in use"] / 3 / 4


@pytest.mark.parametrize("quantize", [None, "int4"])
@pytest.mark.slow
def test_the_gpu_benchmark_runs_on_a_small_shape(quantize):
    sizes = SIZES | {"hidden_size": 64, "head_dim": 16, "vocab_size": 300}
    shape, device = gpu.Shape(sizes, quantize, {gpu.DECODE: 39}), torch.device("cpu")
    kinds = {type(module).__name__ for module in gpu.random_network(shape, device, torch.float32).model.modules()}
    assert kinds & {"Linear", "Int4Linear"} == {"Int4Linear" if quantize else "Linear"}
    rows, (found,), _ = gpu.measure({"small": shape}, device, 100, 1, nothing).values()
    assert column(rows, "paper ms") == [39, None, None, None, None, None]
    assert all(("bitsandbytes ms" in row) == bool(quantize) for row in rows)
    decode, fall_through, *_ = column(rows, "arithmetic limit ms")
    assert fall_through == pytest.approx(gpu.ENTRY * decode)
    assert found["decoder"] == "the general path"


@pytest.mark.parametrize(("name", "billions"), [("8B", 8.03), ("70B", 70.55)])
def test_the_gpu_shapes_are_real_ones(name, billions):
    network = gpu.random_network(gpu.Shape(gpu.SHAPES[name].sizes, None, {}), torch.device("meta"), torch.bfloat16)
    assert round(network.num_parameters() / 1e9, 2) == billions


def test_what_a_benchmark_lacks_is_said_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no CUDA GPU" in run("bench", "gpu", status=1).stderr
    assert "--kafka" in run("bench", "desk", status=2).stderr
    assert "NAME=URL" in run("bench", "peers", "--peer", "8080", status=2).stderr
    assert "lists no model" in run("bench", "peers", "--peer", f"http://127.0.0.1:{free_port()}", status=1).stderr
    assert "no program" in run("bench", "peers", "--gguf", __file__, "--llama-server", "absent", status=1).stderr
    assert "--figures" in run("bench", "paper", "--figures", tmp_path / "absent/a.png", status=2).stderr
    assert "install redis-server" in run("bench", "symbols", status=1, PATH="").stderr
