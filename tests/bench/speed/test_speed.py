"""That each benchmark measures what it names. No test here looks at how fast anything is."""

from unittest.mock import Mock

import pytest
import torch
import transformers
from prometheus_client import REGISTRY

from headstart.bench.rig import Published, scratch_rig
from headstart.bench.speed import (
    avro_bars,
    fast_path,
    gpu,
    hops,
    ingestion,
    overfed,
    overload,
    refreshes,
    scaling,
    structured,
    sweep,
    symbols,
)
from headstart.bench.workload import profile_of, window_for
from headstart.engine.model.tokenizer import ChatTokenizer
from headstart.infra.settings import ModelSettings
from headstart.local.processes import free_port
from headstart.sessions.prompt.layout import Layout
from headstart.sessions.state import window
from headstart.worker.fit import WIDE_BARS
from tests.headstart.cli.test_commands import run
from tests.support.models import REAL_MODEL, SIZES
from tests.support.tables import column, nothing


def test_fast_path_times_every_route_with_the_engine_idle_and_busy(rig):
    (rows,) = fast_path.measure(rig, 200, 20, nothing).values()
    routes = ["bare route", "gateway, fast", "gateway, standing", "serve, fast", "serve, standing"]
    assert column(rows, "route") == routes * 2
    assert rows[0]["in passes"] == 0 < rows[-1]["in passes"]


def test_hops_goes_through_a_hop_with_and_without_standing_queries(rig):
    (rows,) = hops.measure(rig, 400, 1, nothing).values()
    assert [(row["standing queries"], row["bars"]) for row in rows] == [(0, 16), (8, 16)]


def test_symbols_stay_cached_through_their_hops_and_no_token_is_computed_twice(rig):
    (held,), (mean, _) = symbols.measure(rig, 3, 16, nothing).values()
    assert (held["symbols"], held["cached at the end"]) == (3, 3)
    assert 3 * 8 < mean["tokens a bar"] < held["most cells in use"] / 3 / 4


def test_overfed_counts_every_sessions_turns(rig):
    (turns,), waits = overfed.measure(rig, 3, 2, nothing).values()
    assert 1 <= turns["fewest turns"] <= turns["most turns"] <= turns["bars to each"] == 4
    assert column(waits, "query") == ["engine idle", "engine overfed"]


@pytest.mark.parametrize(("order", "most"), [("ABCABCABC", 1), ("ABCBBACA", 3), ("ABCBCBCBC", 4)])
def test_a_session_that_is_passed_over_shows(order, most):
    assert overfed.most_overtakes([Published(session, 0, 0) for session in order]) == most


def test_ingest_commits_the_whole_backlog(rig, kafka):
    ((row,),) = ingestion.measure(rig, kafka, 4, 1001, nothing).values()
    assert (row["bars"], [session.records for session in rig.client.sessions()]) == (1000, [250] * 4)


def test_ingest_times_the_same_bars_in_avro(tiny, kafka):
    with (
        avro_bars.registry() as url,
        scratch_rig(ModelSettings(tiny, pool_mb=8), kafka, more=["--schema-registry", url]) as rig,
    ):
        (rows,) = ingestion.measure(rig, kafka, 4, 1000, nothing, avro=True).values()
        assert [session.records for session in rig.client.sessions()] == [250] * 4
    assert column(rows, "format") == ["JSON", "Avro"]


def test_ingest_leaves_joining_the_group_out_of_its_rates_and_compares_them_with_jsons(monkeypatch):
    # The time and the count, for each format: before subscribing, at a look that finds nothing, and at the last.
    seconds, looks = [0], iter([(0, 0), (30, 0), (32, 1000), (40, 1000), (45, 1000), (53, 2000)])

    def metric(name, **_):
        if name != "headstart_records_total":
            return 0
        seconds[0], committed = next(looks)
        return committed

    monkeypatch.setattr(ingestion, "time", Mock(perf_counter=lambda: seconds[0]))
    monkeypatch.setattr(ingestion, "produce", nothing)
    rig = Mock(metric=metric, resident_mb=lambda: 1)
    (rows,) = ingestion.measure(rig, "", 4, 1000, nothing, avro=True).values()
    assert (column(rows, "bars a second"), column(rows, "ratio to JSON")) == ([500, 125], [1, 0.25])


def test_sweep_adds_one_bar_to_every_symbol(rig, kafka, tiny):
    sweeps, waits = sweep.measure(rig, kafka, sweep.MatrixProducts(tiny), 5, 2, nothing).values()
    assert [session.records for session in rig.client.sessions()] == [sweep.WINDOW + 2] * 5
    assert (len(sweeps), column(waits, "sessions")) == (2, ["all", "lately asked"])


def test_a_sweep_lasts_until_its_last_answer_and_is_compared_with_the_products_of_its_own_tokens(monkeypatch):
    monkeypatch.setattr(sweep, "time", Mock())
    monkeypatch.setattr(sweep, "produce", lambda *_: 100)
    published = {"swept-0": 101, "swept-1": 106, "swept-2": 102}
    rig = Mock(metric=Mock(side_effect=[5000, 5400]))
    rig.publications.version_of.return_value = 1
    rig.publications.wait_for = lambda symbol, version: Published(symbol, version, published[symbol])
    products = Mock(seconds_per_token=Mock(side_effect=[0.004, 0.006]))
    (row,), waits = sweep.measure(rig, "", products, 3, 1, nothing).values()
    assert row == pytest.approx({"tokens": 400, "sweep s": 6, "products alone s": 2, "ratio": 3})
    assert column(waits, "p50 ms") == [2000, 2000]


def test_scaling_has_a_row_for_each_size(rig):
    by_context, by_sessions, by_standing, memory = (
        scaling.Scaling(rig, 1, nothing).measure([256, 512], [1, 3], [2]).values()
    )
    assert by_context[1]["tokens"] > by_context[0]["tokens"]
    assert (column(by_sessions, "sessions"), column(by_standing, "standing queries")) == ([1, 3], [2])
    assert memory[0]["MB after 80"] > 100


def test_the_default_model_would_take_scalings_longest_window():
    profile = profile_of(window_for(max(scaling.CONTEXTS)))
    layout = Layout(ChatTokenizer(transformers.AutoTokenizer.from_pretrained(REAL_MODEL)), profile)
    trunk = layout.trunk([WIDE_BARS[number % 2] for number in range(window.longest(profile))])
    assert (
        len(trunk) + layout.trend.depth <= transformers.AutoConfig.from_pretrained(REAL_MODEL).max_position_embeddings
    )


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


@pytest.mark.slow
def test_refreshes_are_all_published_before_they_are_counted(tiny):
    def published():
        return REGISTRY.get_sample_value("headstart_pre_positions_total", {"outcome": "ready"}) or 0

    seen = []
    (rows,) = refreshes.measure(tiny, 5, 2, lambda: seen.append(published())).values()
    assert column(rows, "standing queries") == [0, 8]
    assert [seen[1] - seen[0], seen[3] - seen[2]] == [5, 5]


def test_what_a_benchmark_lacks_is_said_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no CUDA GPU" in run("bench", "gpu", status=1).stderr
    assert "--kafka" in run("bench", "sweep", status=2).stderr
    assert "NAME=URL" in run("bench", "peers", "--peer", "8080", status=2).stderr
    assert "lists no model" in run("bench", "peers", "--peer", f"http://127.0.0.1:{free_port()}", status=1).stderr
    assert "no program" in run("bench", "peers", "--gguf", __file__, "--llama-server", "absent", status=1).stderr
    assert "--figures" in run("bench", "paper", "--figures", tmp_path / "absent/a.png", status=2).stderr
    assert "install redis-server" in run("bench", "hops", status=1, PATH="").stderr


def test_overload_offers_ten_times_the_capacity_and_the_fast_path_answers_all(rig, monkeypatch):
    monkeypatch.setattr(overload, "CONNECTIONS", 20)
    monkeypatch.setattr(overload, "CAPACITY_CLIENTS", 1)
    queries, (load,) = overload.measure(rig, 1, nothing).values()
    fast = [name for name in column(queries, "queries") if name.startswith("fast")]
    assert fast == ["fast path, overloaded: 200", "fast path, 20 clients: 200"]
    assert sum(row["count"] for row in queries if row["queries"].startswith("overloaded")) == load["offered"]
    assert load["offered"] <= 10 * load["capacity, a second"]


def test_the_benchmark_of_structured_output_tells_valid_from_invalid_and_counts_new_tokens(rig, monkeypatch):
    assert [structured.is_valid(text, {"type": "integer"}) for text in ("1", "1.5", "1 2")] == [True, False, False]
    monkeypatch.setattr(structured, "BRIEFING", "Be brief.")
    costs, turns, (found,) = structured.measure(rig, 4, 1, lambda: None).values()
    assert (found["valid"] + found["cut at max_tokens"], found["invalid"]) == (4, 0)
    free, string, orders = column(costs, "passes a token")
    assert orders < string <= free == 1
    assert all(0 < row["computed"] < row["prompt"] for row in turns)
