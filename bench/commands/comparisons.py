"""The commands that compare headstart with other engines, and with the paper."""

import importlib.util
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import click

from headstart.bench import Tables
from headstart.bench.commands.shared import COUNT, benchmark, context
from headstart.cli import options
from headstart.cli.display import note, progress
from headstart.cli.options import option
from headstart.infra.process.cores import SHORT_SPINS
from headstart.infra.settings import DEFAULT_MODELS, ModelSettings
from headstart.schemas.errors import Unavailable


def _named_urls(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    urls = {name: url or name for name, _, url in (each.partition("=") for each in given)}
    if len(urls) < len(given) or not all(url.startswith(("http://", "https://")) for url in urls.values()):
        raise click.BadParameter("give NAME=URL, such as llama.cpp=http://127.0.0.1:8080, and each name once")
    if {"headstart", "transformers"} & urls.keys():
        raise click.BadParameter("the names headstart and transformers are taken")
    return urls


@benchmark
@option("--peer", "urls", metavar="NAME=URL", multiple=True, callback=_named_urls, help="Repeatable.")
@option("--gguf", type=options.FILE, multiple=True, help="The same weights, for each --llama-server. Repeatable.")
@option("--llama-server", multiple=True, default=["llama-server"], help="Of llama.cpp or ik_llama.cpp. Repeatable.")
@option("--openvino", type=options.FILE, multiple=True, help="The same weights as GGUF, in F16 or Q8_0, for OpenVINO.")
@option("--no-transformers", is_flag=True, help="Leave out plain transformers.")
@context
@option("--rounds", type=COUNT, default=16, help="Each adds a bar.")
@options.model
def peers(
    urls: dict[str, str],
    gguf: tuple[Path, ...],
    llama_server: tuple[str, ...],
    openvino: tuple[Path, ...],
    no_transformers: bool,
    context: int,
    rounds: int,
    **model: Any,
) -> Tables:
    """Race transformers, any server with /v1/completions, and llama.cpp or OpenVINO at their fastest settings."""
    # The peers' threads wait as they were built to. Our server sets these again for itself.
    for name, _ in SHORT_SPINS.items() & os.environ.items():
        del os.environ[name]
    from headstart.bench.peers import arithmetic, comparison, llama_cpp, trials
    from headstart.bench.peers import openvino as genai
    from headstart.bench.peers.engines import Peer, ServerPeer, TransformersPeer
    from headstart.bench.rig import scratch_rig

    if gguf and (missing := [program for program in llama_server if not shutil.which(program)]):
        raise Unavailable(f"there is no program {missing[0]!r}: build llama.cpp, and name its --llama-server")
    if openvino and not importlib.util.find_spec("openvino_genai"):
        raise Unavailable("--openvino needs OpenVINO GenAI: pip install openvino-genai")
    tables: Tables = {}
    with ExitStack() as stack:
        rivals: dict[str, Peer] = {name: stack.enter_context(closing(ServerPeer(url))) for name, url in urls.items()}
        rig = stack.enter_context(scratch_rig(ModelSettings(**model)))
        comparison.prepare(rig, context)
        prompts = comparison.standing_prompts(rig)

        def enter(name: str, start: trials.Start, tried: Sequence[str]) -> None:
            note(f"Trying the settings of {name}")
            best, tables[f"The settings of {name}"] = trials.at_its_best(start, tried, prompts, stack)
            rivals.update({f"{name} {settings}": peer for settings, peer in best.items()})

        for program, file in product(llama_server, gguf):
            start = partial(llama_cpp.started, program, file, 2 * len(prompts[0]))
            enter(f"{(name := llama_cpp.name_of(program))} {file.stem}", start, llama_cpp.SETTINGS[name])
        for file in openvino:
            enter(f"OpenVINO {file.stem}", partial(genai.started, file), genai.SETTINGS)
        if not no_transformers:
            rivals["transformers"] = TransformersPeer(model["model"])
        limit = arithmetic.limit_for(model["model"], model["precision"])
        with progress("Timing", rounds, "rounds") as advance:
            tables |= comparison.measure(rig, rivals, limit, rounds, advance)
        return tables | comparison.beside_a_busy_core(rig, rounds)


@benchmark
@click.argument("url")
@option("--days", type=click.IntRange(0, 900), default=60, help="Of the demo's two indices. 0 leaves the trend out.")
@option("--rounds", type=COUNT, default=15, help="Of refreshes.")
@context
@options.model
def engine(url: str, days: int, rounds: int, context: int, **model: Any) -> Tables:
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
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if own.model == DEFAULT_MODELS["cpu"]:
            share_calibration(remote, folder)
        other = stack.enter_context(scratch_rig(ModelSettings(own.model), data_dir=folder, more=[f"--engine={url}"]))
        if days:
            with scratch_rig(own) as ours, progress("Streaming", 2 * days, "bars") as advance:
                tables |= trend(ours, other, index_history.split()[1], days, advance)
        with httpx2.Client(base_url=url, trust_env=False) as server, progress("Timing", rounds, "bars") as advance:
            return tables | refreshes(other, server, remote.tokenizer, window_for(context), rounds, advance)


@benchmark
@option("--figures", type=click.Path(dir_okay=False, path_type=Path), default="paper.png", help="PNG, SVG or PDF.")
@option("--rounds", type=COUNT, default=30, help="Each adds a bar, and times every path.")
@option("--updates", type=COUNT, default=128, help="Bars in each Poisson trace.")
@options.data_dir
@options.model
def paper(figures: Path, rounds: int, updates: int, data_dir: Path, **model: Any) -> Tables:
    """Regenerate the paper's Table 1 and Figures 4 to 7, with its closed-form model beside our measurements."""
    if figures.suffix not in (".png", ".svg", ".pdf") or not figures.parent.is_dir():
        raise click.BadParameter("give a .png, .svg or .pdf file in a folder that exists", param_hint="--figures")

    from headstart.bench.paper import measurements
    from headstart.bench.paper.report import PaperReport
    from headstart.bench.quality import trend
    from headstart.bench.rig import scratch_rig
    from headstart.engine.cache.memory import free_dropped_models
    from headstart.engine.engine import Engine
    from headstart.engine.model.loader import load_model
    from headstart.local import index_history

    # The demo's folder leaves the user's calibrations alone.
    folder, settings = data_dir / "demo", ModelSettings(**model)
    plan = trend.plan(*index_history.split(), measurements.PROFILE, risk=0.05, windows=125, test_windows=64)
    with Engine(load_model(settings)) as engine, progress("Trying the gate", len(plan.windows), "windows") as advance:
        gate = measurements.try_gate(engine, plan, folder, advance)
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
    note(f"The figures are in {figures}")
    return report.tables()
