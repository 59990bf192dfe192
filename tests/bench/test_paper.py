import pytest

from headstart.bench.paper import measurements
from headstart.bench.paper.model import ClosedForm, hit_rate
from headstart.bench.paper.report import PaperReport
from headstart.bench.quality import trend
from headstart.bench.workload import profile_of
from headstart.engine.engine import Engine
from tests.support.data import random_walk


def test_the_closed_form_gives_the_papers_own_figures():
    model = ClosedForm(prefill_per_token=0.843, decode=39.12, fast=0.664, restore=14.47)
    assert (model.cold(18), model.fall_through(0)) == pytest.approx((54.29, 53.59), abs=0.01)
    assert model.speedup(18) == pytest.approx(81.8, abs=0.1)
    assert model.expected(hit_rate(1), 0.9453, 18, 0) == pytest.approx((3.559 + 54.294) / 2, abs=0.01)


def test_the_report_labels_every_quantity_and_draws_the_figures(rig, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(measurements, "PROFILE", profile := profile_of(6))
    monkeypatch.setattr(measurements, "RATIOS", (0.5, 4.0))
    monkeypatch.setattr(measurements, "energy_meter", lambda _: None)
    plan = trend.plan(random_walk(900), random_walk(1100, "LATER", seed=1), profile, 0.05, 100, 20)
    with Engine(tiny_model) as engine:
        gate = measurements.try_gate(engine, plan, tmp_path, lambda: None)
    timings = measurements.time_paths(rig, 2, lambda: None)
    traces = measurements.poisson_traces(rig, 2, 20, lambda: None)
    report = PaperReport(timings, traces, gate, measurements.joules_per_pre_position(rig, 2))
    report.draw(tmp_path / "paper.svg")
    table = {row["quantity"]: row for row in report.tables()["Table 1"]}
    assert table["energy of a pre-position, J"]["source"] == "not measured"
    assert table["restore, ms"]["source"].startswith("derived")
    assert timings.entry > timings.delta > 0
    assert [len(trials) for trials in gate.values()] == [20, 20]
    assert all(0 < trace.hits.count <= trace.hits.of <= 21 for trace in traces)
    assert all(f"Figure {name}" in (tmp_path / "paper.svg").read_text() for name in ("4a", "5", "6b", "7a"))


def test_energy_is_what_a_pre_position_adds_to_the_board_at_rest(rig, monkeypatch):
    rig.create(measurements.SESSION, profile_of(6))
    monkeypatch.setattr(measurements, "energy_meter", lambda _: iter([100, 170, 200, 210]).__next__)
    assert measurements.joules_per_pre_position(rig, 3) == 20
