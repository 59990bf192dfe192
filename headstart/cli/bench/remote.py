"""`bench engine`: another server as the engine."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli.bench.shared import COUNT, common, context, show
from headstart.cli.display import note, progress
from headstart.cli.options import option
from headstart.infra.settings import DEFAULT_MODELS, ModelSettings

if TYPE_CHECKING:
    from headstart.bench.rig import Tables


@click.command()
@click.argument("url")
@option("--days", type=click.IntRange(0, 900), default=60, help="Of the demo's two indices. 0 leaves the trend out.")
@option("--rounds", type=COUNT, default=15, help="Of refreshes.")
@context
@common
def engine(url: str, days: int, rounds: int, context: int, as_json: bool, **model: Any) -> None:
    """Compare the server at URL, which has --model's weights, with our own engine and with itself."""
    import httpx2

    from headstart.bench.rig import scratch_rig
    from headstart.bench.speed.remote import refreshes, share_calibration, trend
    from headstart.bench.workload import window_for
    from headstart.engine.start import load_model
    from headstart.local import index_history

    own = replace(ModelSettings(**model), model=model["model"] or DEFAULT_MODELS["cpu"])
    remote = load_model(ModelSettings(own.model, engine=(url,)))
    tables: Tables = {}
    note("Starting the servers")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if own.model == DEFAULT_MODELS["cpu"]:
            share_calibration(remote, folder)
        other = stack.enter_context(scratch_rig(ModelSettings(own.model), data_dir=folder, more=[f"--engine={url}"]))
        if days:
            with scratch_rig(own) as ours, progress("Streaming", 2 * days, "bars") as advance:
                tables |= trend(ours, other, index_history.split()[1], days, advance)
        with httpx2.Client(base_url=url, trust_env=False) as server, progress("Timing", rounds, "bars") as advance:
            tables |= refreshes(other, server, remote.tokenizer, window_for(context), rounds, advance)
    show(tables, as_json)
