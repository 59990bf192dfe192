"""`bench`, and its commands about speed. docs/figures.md has the method."""

import math
import shutil
import tempfile
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli import options
from headstart.cli.demo import CALIBRATION_WINDOWS, RISK
from headstart.cli.display import note, print_json, progress, table
from headstart.cli.options import option
from headstart.infra.settings import ModelSettings
from headstart.schemas.errors import Unavailable

if TYPE_CHECKING:
    from headstart.bench.rig import Rig, Tables
    from headstart.bench.speed.peers import Peer

TEST_WINDOWS = 64
COUNT = click.IntRange(1)
context = option("--context", type=click.IntRange(64), default=1000, help="About so many tokens in a prompt.")
scratch_kafka = option("--kafka", metavar="HOST:PORT", required=True, help="A broker on which to make a scratch topic.")
common = options.together(options.model, options.as_json)


@click.group()
def bench() -> None:
    """Measure speed, the quality of answers, and the audit."""
    options.need_engine()


def show(tables: "Tables", as_json: bool) -> None:
    if as_json:
        print_json(tables)
        return
    for title, rows in tables.items():
        click.echo(f"\n{title}")
        if rows:
            table(list(rows[0]), [[_rounded(cell) for cell in row.values()] for row in rows])


def _rounded(cell: object) -> object:
    """Rounds to three figures, but never into the exponent's form."""
    if not isinstance(cell, float) or not cell or not math.isfinite(cell):
        return cell
    return f"{cell:,.{min(3, max(0, 2 - math.floor(math.log10(abs(cell)))))}f}"


def started_rig(
    model: dict[str, Any], kafka: str | None = None, pool_mb: int | None = None, more: tuple[str, ...] = ()
) -> "AbstractContextManager[Rig]":
    """`pool_mb` is what the default model needs for the benchmark's sessions."""
    from headstart.bench.rig import scratch_rig

    note("Starting a server")
    return scratch_rig(replace(ModelSettings(**model), pool_mb=model["pool_mb"] or pool_mb), kafka, more=more)


def _named_urls(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    urls = {name: url or name for name, _, url in (each.partition("=") for each in given)}
    if len(urls) < len(given) or not all(url.startswith(("http://", "https://")) for url in urls.values()):
        raise click.BadParameter("give NAME=URL, such as llama.cpp=http://127.0.0.1:8080, and each name once")
    if {"headstart", "transformers"} & urls.keys():
        raise click.BadParameter("the names headstart and transformers are taken")
    return urls


@bench.command()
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


peer_urls = option("--peer", "urls", metavar="NAME=URL", multiple=True, callback=_named_urls, help="Repeatable.")


@bench.command()
@peer_urls
@option("--turns", type=COUNT, multiple=True, default=(6, 6, 6, 35), help="A trace's length. Repeatable.")
@option("--rounds", type=COUNT, default=5, help="Of each decoding task.")
@common
def agent(urls: dict[str, str], turns: tuple[int, ...], rounds: int, as_json: bool, **model: Any) -> None:
    """Replay generated agents' traces under each kind of reuse, and time prompt lookup."""
    from headstart.bench.speed.agent import OURS, PRODUCT, contenders, decoding, first_tokens

    note("Starting a server")
    with contenders(replace(ModelSettings(**model), pool_mb=model["pool_mb"] or 2048)) as ours:
        tables = decoding(ours[PRODUCT], rounds)
        with progress("Playing", sum(turns) * (len(OURS) + len(urls)), "turns") as advance:
            tables = first_tokens(ours, urls, turns, advance) | tables
    show(tables, as_json)


@bench.command()
@option("--schemas", type=COUNT, default=200, help="How many to try.")
@option("--rounds", type=COUNT, default=9, help="Of each decoding task.")
@common
def structured(schemas: int, rounds: int, as_json: bool, **model: Any) -> None:
    """Check structured output on varied schemas, and time it against free decoding."""
    from headstart.bench.speed.structured import measure

    with started_rig(model) as rig, progress("Writing", schemas, "schemas") as advance:
        tables = measure(rig, schemas, rounds, advance)
    show(tables, as_json)


@bench.command()
@peer_urls
@option(
    "--gguf",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="The same weights for llama.cpp, which is then raced at its fastest settings. Give F16 and Q8_0.",
)
@option("--llama-server", default="llama-server", help="llama.cpp's server, for --gguf.")
@option("--no-transformers", is_flag=True, help="Leave out plain transformers.")
@context
@option("--rounds", type=COUNT, default=16, help="Each adds a bar.")
@common
def peers(
    urls: dict[str, str],
    gguf: tuple[Path, ...],
    llama_server: str,
    no_transformers: bool,
    context: int,
    rounds: int,
    as_json: bool,
    **model: Any,
) -> None:
    """Race plain transformers, llama.cpp, and any server with /v1/completions that runs the same weights."""
    from headstart.bench.speed import against_peers, arithmetic, llama_cpp
    from headstart.bench.speed.peers import ServerPeer, TransformersPeer

    if gguf and not shutil.which(llama_server):
        raise Unavailable(f"there is no program {llama_server!r}: build llama.cpp, and name its --llama-server")
    with ExitStack() as stack:
        rivals: dict[str, Peer] = {name: stack.enter_context(closing(ServerPeer(url))) for name, url in urls.items()}
        rig, tables = stack.enter_context(started_rig(model)), {}
        against_peers.prepare(rig, context)
        for file in gguf:
            note(f"Trying llama.cpp's settings for {file.name}")
            best, tables[f"llama.cpp's settings for {file.name}"] = llama_cpp.at_its_best(
                llama_server, file, against_peers.standing_prompts(rig), stack
            )
            rivals |= best
        if not no_transformers:
            rivals["transformers"] = TransformersPeer(model["model"])
        with progress("Timing", rounds, "rounds") as advance:
            tables |= against_peers.measure(rig, rivals, arithmetic.limit_for(model["model"]), rounds, advance)
    show(tables, as_json)


@bench.command()
@option("--seconds", type=COUNT, default=60, help="How long the overload lasts.")
@common
def overload(seconds: int, as_json: bool, **model: Any) -> None:
    """Offer ten times the queries that the model can answer, and time the fast path meanwhile."""
    from headstart.bench.speed.overload import measure

    with started_rig(model) as rig, progress("Overloading", seconds, "s") as advance:
        tables = measure(rig, seconds, advance)
    show(tables, as_json)


@bench.command()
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


@bench.command("fast-path")
@context
@option("--rounds", type=COUNT, default=500, help="Each sends 20 requests on every route.")
@common
def fast_path(context: int, rounds: int, as_json: bool, **model: Any) -> None:
    """Time ready answers against a bare route that does one Redis GET."""
    from headstart.bench.speed.fast_path import measure

    with started_rig(model) as rig, progress("Timing", 2 * rounds, "rounds") as advance:
        tables = measure(rig, context, rounds, advance)
    show(tables, as_json)


@bench.command()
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


@bench.command()
@option("--sessions", type=COUNT, default=64)
@option("--seconds", type=COUNT, default=60)
@common
def overfed(sessions: int, seconds: int, as_json: bool, **model: Any) -> None:
    """Feed sessions faster than the engine computes, and count their turns. The pool is 3 GB by default."""
    from headstart.bench.speed.overfed import measure

    with started_rig(model, pool_mb=3072) as rig, progress("Feeding", seconds, "s") as advance:
        tables = measure(rig, sessions, seconds, advance)
    show(tables, as_json)


@bench.command()
@scratch_kafka
@option("--symbols", type=COUNT, default=64)
@option("--bars", type=click.IntRange(1000), default=400_000, help="The backlog.")
@option("--avro", is_flag=True, help="Then time the same bars in Avro. Needs the `registry` extra.")
@common
def ingest(kafka: str, symbols: int, bars: int, avro: bool, as_json: bool, **model: Any) -> None:
    """Time a backlog from Kafka to committed, with the engine running. The pool is 3 GB by default."""
    from headstart.bench.speed.avro_bars import registry
    from headstart.bench.speed.ingestion import measure

    with ExitStack() as stack:
        flags = ("--schema-registry", stack.enter_context(registry())) if avro else ()
        rig = stack.enter_context(started_rig(model, kafka, 3072, flags))
        advance = stack.enter_context(progress("Committing", 2 * bars if avro else bars, "bars"))
        tables = measure(rig, kafka, symbols, bars, advance, avro=avro)
    show(tables, as_json)


@bench.command()
@scratch_kafka
@option("--symbols", type=COUNT, default=300)
@option("--sweeps", type=COUNT, default=5)
@common
def sweep(kafka: str, symbols: int, sweeps: int, as_json: bool, **model: Any) -> None:
    """Close every symbol's bar at once, and time the answers. The pool is 10 GB by default."""
    from headstart.bench.speed.sweep import MatrixProducts, measure

    with started_rig(model, kafka, 10240) as rig, progress("Sweeping", sweeps, "sweeps") as advance:
        tables = measure(rig, kafka, MatrixProducts(model["model"]), symbols, sweeps, advance)
    show(tables, as_json)


@bench.command()
@option("--max-context", type=click.IntRange(256), default=8000, help="Go up to so many tokens.")
@option("--max-sessions", type=COUNT, default=64)
@option("--max-standing", type=COUNT, default=32)
@option("--rounds", type=COUNT, default=5, help="Samples of each figure.")
@common
def scaling(max_context: int, max_sessions: int, max_standing: int, rounds: int, as_json: bool, **model: Any) -> None:
    """Show cost against context, sessions and standing queries, and memory. The pool is 3 GB by default."""
    from headstart.bench.speed.scaling import CONTEXTS, SESSIONS, STANDING, Scaling

    limits = (CONTEXTS, max_context), (SESSIONS, max_sessions), (STANDING, max_standing)
    sizes = [[size for size in every if size <= limit] for every, limit in limits]
    with started_rig(model, pool_mb=3072) as rig, progress("Timing", sum(map(len, sizes)) + 1, "rows") as advance:
        tables = Scaling(rig, rounds, advance).measure(*sizes)
    show(tables, as_json)


@bench.command()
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

    # The demo's folder, so that the two share their readings and leave the user's calibrations alone.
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


@bench.command()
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


@bench.command()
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
