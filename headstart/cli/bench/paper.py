"""`bench paper`: measures the paper's table and figures again."""

from pathlib import Path
from typing import Any

import click

from headstart.cli import options
from headstart.cli.bench.shared import COUNT, common, show
from headstart.cli.display import note, progress
from headstart.cli.options import option
from headstart.infra.settings import ModelSettings

RISK, CALIBRATION_WINDOWS = 0.05, 125
TEST_WINDOWS = 64


@click.command()
@option("--figures", type=click.Path(dir_okay=False, path_type=Path), default="paper.png", help="PNG, SVG or PDF.")
@option("--rounds", type=COUNT, default=30, help="Each adds a bar, and times every path.")
@option("--updates", type=COUNT, default=128, help="Bars in each Poisson trace.")
@options.data_dir
@common
def paper(figures: Path, rounds: int, updates: int, data_dir: Path, as_json: bool, **model: Any) -> None:
    """Regenerate the paper's Table 1 and Figures 4 to 7, with its closed-form model beside our measurements."""
    if figures.suffix not in (".png", ".svg", ".pdf") or not figures.parent.is_dir():
        raise click.BadParameter("give a .png, .svg or .pdf file in a folder that exists", param_hint="--figures")

    from headstart.bench.paper import measurements
    from headstart.bench.paper.gate import try_gate
    from headstart.bench.paper.report import PaperReport
    from headstart.bench.quality import trend
    from headstart.bench.rig import scratch_rig
    from headstart.engine.cache.memory import free_dropped_models
    from headstart.engine.engine import Engine
    from headstart.engine.model.loader import load_model
    from headstart.local import index_history

    # The demo's folder leaves the user's calibrations alone.
    folder, settings = data_dir / "demo", ModelSettings(**model)
    plan = trend.plan(*index_history.split(), measurements.PROFILE, RISK, CALIBRATION_WINDOWS, TEST_WINDOWS)
    with Engine(load_model(settings)) as engine, progress("Trying the gate", len(plan.windows), "windows") as advance:
        gate = try_gate(engine, plan, folder, advance)
    del engine
    free_dropped_models()
    with scratch_rig(settings, data_dir=folder) as rig:
        with progress("Timing", rounds, "rounds") as advance:
            timings = measurements.time_paths(rig, rounds, advance)
        joules = measurements.joules_per_pre_position(rig, updates)
        with progress("Poisson arrivals", updates * len(measurements.RATIOS), "bars") as advance:
            traces = measurements.poisson_traces(rig, timings.refresh_ms, updates, advance)
    report = PaperReport(timings, traces, gate, joules)
    report.draw(figures)
    show(report.tables(), as_json)
    note(f"\nThe figures are in {figures}")
