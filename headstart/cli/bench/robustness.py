"""`bench robustness`: measures the service under large inputs, many sessions and floods."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from headstart.cli import options
from headstart.cli.bench.shared import scratch_kafka, show
from headstart.cli.display import note
from headstart.cli.options import option
from headstart.schemas.errors import Unavailable

if TYPE_CHECKING:
    from headstart.bench.rig import Tables

PARTS = "pauses", "idle", "tenants", "growth", "churn"


@click.command()
@scratch_kafka
@option("--part", "parts", type=click.Choice(PARTS), multiple=True, show_default="all", help="Repeatable.")
@option("--scale", type=click.FloatRange(0, 1, min_open=True), default=1.0, help="Shrink every input to this share.")
@options.as_json
def robustness(kafka: str, parts: tuple[str, ...], scale: float, as_json: bool) -> None:
    """Measure pauses, idle cost, fairness and growth, with a tiny random model."""
    if sys.platform != "linux":
        raise Unavailable("this reads a process's time and memory from /proc, so it needs Linux")
    from headstart.bench.robustness import churn, growth, idle, pauses, tenants
    from headstart.bench.robustness.scratch_server import scratch_server
    from headstart.bench.robustness.tiny_model import save_tiny_model

    on_one_server = {"pauses": pauses.measure, "idle": idle.measure, "tenants": tenants.measure, "churn": churn.measure}
    found: Tables = {}
    with tempfile.TemporaryDirectory() as folder:
        start_server = partial(scratch_server, save_tiny_model(Path(folder)), kafka)
        for part in parts or PARTS:
            note(f"Measuring: {part}")
            if part == "growth":
                tables = growth.measure(start_server, scale)
            else:
                with start_server() as server:
                    tables = on_one_server[part](server, scale)
            found |= tables
            if not as_json:
                show(tables, as_json)
    if as_json:
        show(found, as_json)
