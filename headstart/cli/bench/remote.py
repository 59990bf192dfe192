"""`bench engine`: another server as the engine."""

import subprocess
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli import options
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
@options.data_dir
@common
def engine(url: str, days: int, rounds: int, context: int, data_dir: Path, as_json: bool, **model: Any) -> None:
    """Compare the server at URL, which has --model's weights, with our own engine and with itself."""
    import httpx2
    import transformers

    from headstart.bench.rig import scratch_rig
    from headstart.bench.speed.remote import refreshes, trend
    from headstart.bench.workload import window_for
    from headstart.engine.model.tokenizer import ChatTokenizer
    from headstart.local import index_history
    from headstart.local.processes import command, environment, model_flags

    name, folder = model["model"] or DEFAULT_MODELS["cpu"], data_dir / "bench-engine"
    own, more = replace(ModelSettings(**model), model=name), [f"--engine={url}"]
    tables: Tables = {}
    if days:
        earlier, later = index_history.split()
        folder.mkdir(parents=True, exist_ok=True)
        (history := folder / "history.jsonl").write_text("".join(f"{bar.model_dump_json()}\n" for bar in earlier))
        for flags in (model_flags(own), [f"--model={name}", *more]):
            # As the demo does. The readings are kept, so only the first run takes long.
            arguments = "calibrate", history, "--windows=125", "--risk=0.05", "--replace", "--data-dir", folder
            if status := subprocess.run(command(*arguments, *flags), env=environment(), stdout=2).returncode:
                raise click.exceptions.Exit(status)
    note("Starting the servers")
    with scratch_rig(ModelSettings(name), data_dir=folder, more=more) as other:
        if days:
            with scratch_rig(own, data_dir=folder) as ours, progress("Streaming", 2 * days, "bars") as advance:
                tables |= trend(ours, other, later, days, advance)
        tokenizer = ChatTokenizer(transformers.AutoTokenizer.from_pretrained(name))
        with httpx2.Client(base_url=url, trust_env=False) as server, progress("Timing", rounds, "bars") as advance:
            tables |= refreshes(other, server, tokenizer, window_for(context), rounds, advance)
    show(tables, as_json)
