"""`bench`'s commands about the speed of sessions: queries, refreshes, ingest and passes."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from headstart.cli import options
from headstart.cli.bench.shared import COUNT, common, context, scratch_kafka, show, started_rig
from headstart.cli.display import note, print_json, progress, table
from headstart.cli.options import option
from headstart.infra.settings import ModelSettings
from headstart.schemas.errors import Unavailable


@click.command()
@option("--url", help="Time this server. By default one is started for the run.")
@options.api_key
@option("--redis", metavar="URL", help="Start it on this Redis, which no other worker may be using.")
@options.model
@option("--window", type=click.IntRange(2, 4096), default=32, help="Bars in the window.")
@option("--rounds", type=click.IntRange(1), default=30, help="Each adds a bar, and times every path.")
@options.as_json
def latency(
    url: str | None, api_key: str | None, redis: str | None, window: int, rounds: int, as_json: bool, **model: Any
) -> None:
    """Time each path over HTTP."""
    from headstart.bench.speed.latency import measure
    from headstart.local.processes import local_server, model_flags

    with ExitStack() as stack:
        if url is None:
            note("Starting a server")
            flags = [
                "--data-dir",
                stack.enter_context(tempfile.TemporaryDirectory()),
                *model_flags(ModelSettings(**model)),
            ]
            url = stack.enter_context(local_server(["serve", *flags, *(["--redis", redis] if redis else [])])).url
        with progress("Timing", rounds, "rounds") as advance:
            report = measure(options.Server(url, api_key).connect(), window, rounds, advance)
    if as_json:
        print_json(report)
        return
    rows = [(name, path.samples, f"{path.p50_ms:.2f}", f"{path.p99_ms:.2f}") for name, path in report.paths.items()]
    table(("path", "samples", "p50 ms", "p99 ms"), rows)
    click.echo(
        f"\nAt p50, with prompts of about {report.prompt_tokens} tokens: cold takes {report.cold_over_fast:.0f} "
        f"times as long as fast, and {report.cold_over_fall_through:.2f} times as long as the fall-through."
    )


@click.command()
@option("--seconds", type=COUNT, default=60, help="How long the overload lasts.")
@common
def overload(seconds: int, as_json: bool, **model: Any) -> None:
    """Offer ten times the queries that the model can answer, and time the fast path meanwhile."""
    from headstart.bench.speed.overload import measure

    with started_rig(model) as rig, progress("Overloading", seconds, "s") as advance:
        tables = measure(rig, seconds, advance)
    show(tables, as_json)


@click.command()
@option("--sessions", type=COUNT, default=1000, help="How many get a bar in each round.")
@option("--rounds", type=COUNT, default=16, help="Sixteen take in a hop.")
@option("--model", help="Whose tokenizer to use. Its weights are not loaded.")
@options.as_json
def refreshes(sessions: int, rounds: int, model: str | None, as_json: bool) -> None:
    """Count the refreshes that a worker can schedule and publish, with a decoder that takes no time."""
    from headstart.bench.speed.refreshes import measure

    with progress("Timing", 2 * rounds, "rounds") as advance:
        tables = measure(model, sessions, rounds, advance)
    show(tables, as_json)


@click.command("fast-path")
@context
@option("--rounds", type=COUNT, default=500, help="Each sends 20 requests on every route.")
@common
def fast_path(context: int, rounds: int, as_json: bool, **model: Any) -> None:
    """Time ready answers against a bare route that does one Redis GET."""
    from headstart.bench.speed.fast_path import measure

    with started_rig(model) as rig, progress("Timing", 2 * rounds, "rounds") as advance:
        tables = measure(rig, context, rounds, advance)
    show(tables, as_json)


@click.command()
@context
@option("--hops", "count", type=COUNT, default=12, help="How many to go through.")
@common
def hops(context: int, count: int, as_json: bool, **model: Any) -> None:
    """Time commit to published answer across window hops, at half load."""
    from headstart.bench.speed.hops import STANDING_COUNTS, measure
    from headstart.bench.workload import HOP

    with started_rig(model) as rig, progress("Feeding", len(STANDING_COUNTS) * count * HOP, "bars") as advance:
        tables = measure(rig, context, count, advance)
    show(tables, as_json)


@click.command()
@option("--sessions", type=COUNT, default=64)
@option("--seconds", type=COUNT, default=60)
@common
def overfed(sessions: int, seconds: int, as_json: bool, **model: Any) -> None:
    """Feed sessions faster than the engine computes, and count their turns."""
    from headstart.bench.speed.overfed import measure

    with started_rig(model) as rig, progress("Feeding", seconds, "s") as advance:
        tables = measure(rig, sessions, seconds, advance)
    show(tables, as_json)


@click.command()
@option("--symbols", "count", type=COUNT, default=1000)
@option(
    "--minutes", type=COUNT, default=60, help="Each brings a bar for every symbol, and ends once the server is idle."
)
@common
def symbols(count: int, minutes: int, as_json: bool, **model: Any) -> None:
    """Keep many symbols current with default settings, and measure the memory and the engine's time."""
    from headstart.bench.speed.symbols import measure

    with started_rig(model) as rig, progress("Feeding", 1 + minutes, "minutes") as advance:
        tables = measure(rig, count, minutes, advance)
    show(tables, as_json)


@click.command()
@scratch_kafka
@option("--symbols", type=COUNT, default=64)
@option("--bars", type=click.IntRange(1000), default=400_000, help="The backlog.")
@option("--avro", is_flag=True, help="Then time the same bars in Avro. Needs the `registry` extra.")
@common
def ingest(kafka: str, symbols: int, bars: int, avro: bool, as_json: bool, **model: Any) -> None:
    """Time a backlog from Kafka to committed, with the engine running."""
    from headstart.bench.speed.avro_bars import registry
    from headstart.bench.speed.ingestion import measure

    with ExitStack() as stack:
        flags = ("--schema-registry", stack.enter_context(registry())) if avro else ()
        rig = stack.enter_context(started_rig(model, kafka, flags))
        advance = stack.enter_context(progress("Committing", 2 * bars if avro else bars, "bars"))
        tables = measure(rig, kafka, symbols, bars, advance, avro=avro)
    show(tables, as_json)


@click.command()
@scratch_kafka
@option("--symbols", type=COUNT, default=300)
@option("--sweeps", type=COUNT, default=5)
@common
def sweep(kafka: str, symbols: int, sweeps: int, as_json: bool, **model: Any) -> None:
    """Close every symbol's bar at once, and time the answers."""
    from headstart.bench.speed.sweep import MatrixProducts, measure

    with started_rig(model, kafka) as rig, progress("Sweeping", sweeps, "sweeps") as advance:
        tables = measure(rig, kafka, MatrixProducts(model["model"]), symbols, sweeps, advance)
    show(tables, as_json)


@click.command()
@option("--max-context", type=click.IntRange(256), default=8000, help="Go up to so many tokens.")
@option("--max-sessions", type=COUNT, default=64)
@option("--max-standing", type=COUNT, default=32)
@option("--rounds", type=COUNT, default=5, help="Samples of each figure.")
@common
def scaling(max_context: int, max_sessions: int, max_standing: int, rounds: int, as_json: bool, **model: Any) -> None:
    """Show cost against context, sessions and standing queries, and memory."""
    from headstart.bench.speed.scaling import CONTEXTS, SESSIONS, STANDING, Scaling

    limits = (CONTEXTS, max_context), (SESSIONS, max_sessions), (STANDING, max_standing)
    sizes = [[size for size in every if size <= limit] for every, limit in limits]
    with started_rig(model) as rig, progress("Timing", sum(map(len, sizes)) + 1, "rows") as advance:
        tables = Scaling(rig, rounds, advance).measure(*sizes)
    show(tables, as_json)


@click.command()
@option("--shape", "names", type=click.Choice(["8B", "70B"]), multiple=True, default=["8B", "70B"], help="Repeatable.")
@context
@option("--rounds", type=COUNT, default=30)
@options.as_json
def gpu(names: tuple[str, ...], context: int, rounds: int, as_json: bool) -> None:
    """Time passes on random weights: 8B in bfloat16, and 70B in 4 bits, which needs about 50 GB."""
    import torch

    from headstart.bench.speed.gpu import SHAPES, measure, works

    if not torch.cuda.is_available():
        raise Unavailable("torch finds no CUDA GPU")
    note(torch.cuda.get_device_name())
    shapes = {name: SHAPES[name] for name in names}
    try:
        with progress("Timing", len(shapes) * len(works(context)), "rows") as advance:
            tables = measure(shapes, torch.device("cuda"), context, rounds, advance)
    except torch.OutOfMemoryError:
        raise Unavailable("the model does not fit this GPU's free memory: try --shape 8B") from None
    show(tables, as_json)


@click.command()
@context
@option("--rounds", type=COUNT, default=30, help="Samples of each figure.")
@common
def judge(context: int, rounds: int, as_json: bool, **model: Any) -> None:
    """Time the judging of headlines, and a refresh with 8 taught questions, on lessons with random weights."""
    from headstart.bench.rig import scratch_rig
    from headstart.bench.speed.lessons import measure, save_lessons
    from headstart.bench.workload import window_for
    from headstart.engine.model.loader import load_model

    settings, windows = ModelSettings(**model), sorted({32, window_for(context)})
    with tempfile.TemporaryDirectory() as folder:
        save_lessons(load_model(settings), windows, Path(folder))
        with (
            scratch_rig(settings, data_dir=Path(folder)) as rig,
            progress("Timing", rounds * (1 + len(windows)), "rounds") as advance,
        ):
            tables = measure(rig, windows, rounds, advance)
    show(tables, as_json)
