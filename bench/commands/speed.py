"""The commands that time headstart by itself."""

import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import orjson

from headstart.bench import Tables
from headstart.bench.commands.shared import COUNT, benchmark, context, scratch_kafka
from headstart.cli import judge, options
from headstart.cli.display import note, progress
from headstart.cli.options import option
from headstart.infra.settings import DEFAULT_MODELS, ModelSettings
from headstart.schemas.errors import Unavailable

DESK_PARTS = "screens", "kinds", "ingest", "alerts"
DRAFTER = "HuggingFaceTB/SmolLM2-360M-Instruct"


@benchmark
@option("--url", help="Time this server. By default one is started for the run.")
@options.api_key
@option("--window", type=click.IntRange(2, 4096), default=32, help="Bars in the window.")
@option("--rounds", type=COUNT, default=30, help="Each adds a bar, and times every path.")
@options.model
def latency(url: str | None, api_key: str | None, window: int, rounds: int, **model: Any) -> Tables:
    """Time each path to an answer, over HTTP."""
    from headstart.bench.rig import scratch_rig
    from headstart.bench.speed.latency import measure

    with ExitStack() as stack:
        url = url or stack.enter_context(scratch_rig(ModelSettings(**model))).url
        with progress("Timing", rounds, "rounds") as advance:
            return measure(options.Server(url, api_key).connect(), window, rounds, advance)


@benchmark
@option("--symbols", "count", type=COUNT, default=1000)
@option("--minutes", type=COUNT, default=60, help="Each brings every symbol a bar, and ends once the server is idle.")
@options.model
def symbols(count: int, minutes: int, **model: Any) -> Tables:
    """Keep many symbols current with default settings, and measure the memory and the engine's time."""
    from headstart.bench.rig import scratch_rig
    from headstart.bench.speed.symbols import measure

    with scratch_rig(ModelSettings(**model)) as rig, progress("Feeding", 1 + minutes, "minutes") as advance:
        return measure(rig, count, minutes, advance)


@benchmark
@scratch_kafka
@option("--part", "parts", type=click.Choice(DESK_PARTS), multiple=True, show_default="all", help="Repeatable.")
@option("--symbols", type=COUNT, default=1000, help="Sessions to screen, and to feed from Kafka.")
@options.model
def desk(kafka: str, parts: tuple[str, ...], symbols: int, **model: Any) -> Tables:
    """Time the work that needs no model: screens, expressions, ingest and alerts."""
    from headstart.bench.desk import alerts, kinds, market
    from headstart.bench.rig import scratch_rig

    found: Tables = {}
    for part in parts or DESK_PARTS:
        note(f"Measuring: {part}")
        with scratch_rig(ModelSettings(**model), kafka) as rig:
            match part:
                case "screens":
                    found |= market.screens(rig, symbols)
                case "ingest":
                    found |= market.ingest(rig, symbols)
                case "kinds":
                    found |= kinds.measure(rig)
                case "alerts":
                    found |= alerts.measure(rig)
    return found


@benchmark
@scratch_kafka
@option("--scale", type=click.FloatRange(0, 1, min_open=True), default=1.0, help="Shrink every input to this share.")
def robustness(kafka: str, scale: float) -> Tables:
    """Measure how long the largest input of each kind holds up other requests, with a tiny random model."""
    from headstart.bench.rig import scratch_rig
    from headstart.bench.robustness.pauses import measure
    from headstart.bench.robustness.tiny_model import POOL_MB, save_tiny_model

    with (
        tempfile.TemporaryDirectory() as folder,
        scratch_rig(ModelSettings(save_tiny_model(folder), pool_mb=POOL_MB), kafka) as rig,
    ):
        return measure(rig, scale)


@benchmark
@click.argument("gsm8k", type=options.FILE, required=False)
@option("--draft-model", metavar="ID_OR_DIR", default=DRAFTER, help="It writes for --model.")
@option("--problems", type=COUNT, default=60, help="The size of the sample.")
@option("--teach-on", type=click.IntRange(0, 5000), default=600, help="So many teach the judge. 0 keeps the last.")
@option("--max-tokens", type=click.IntRange(1, 512), default=256, help="Of a reply.")
@judge.risk
@options.data_dir
@options.model
def drafts(
    gsm8k: Path | None,
    draft_model: str,
    problems: int,
    teach_on: int,
    max_tokens: int,
    risk: float,
    data_dir: Path,
    **model: Any,
) -> Tables:
    """Time and score a draft model on generated passages, or on GSM8K's test set, which you download as JSON Lines."""
    from headstart.bench.rig import scratch_rig
    from headstart.bench.speed.drafts import measure, sample_of
    from headstart.local.processes import command, environment, model_flags

    sample, folder = sample_of(gsm8k, problems + teach_on), data_dir / "bench-drafts"
    large = replace(ModelSettings(**model), model=model["model"] or DEFAULT_MODELS["cuda"])
    pair = f"--draft-model={draft_model}"
    if teach_on:
        folder.mkdir(parents=True, exist_ok=True)
        rows = (orjson.dumps({"prompt": each.prompt}) for each in sample[problems:])
        (file := folder / "prompts.jsonl").write_bytes(b"\n".join(rows))
        flags = f"--risk={risk}", f"--max-tokens={max_tokens}", "--replace", "--data-dir", folder, pair
        # If it certifies no judge, it says so, and PARSE is then measured as it would be served.
        subprocess.run(command("teach-judge", file, *flags, *model_flags(large)), env=environment(), stdout=2)
    with (
        scratch_rig(large, data_dir=folder, more=[pair]) as both,
        scratch_rig(replace(large, model=draft_model, quantize=None)) as small,
        progress("Solving", len(sample[:problems]), "problems") as advance,
    ):
        return measure(both, small, sample[:problems], max_tokens, advance)


@benchmark
@option("--shape", "names", type=click.Choice(["8B", "70B"]), multiple=True, default=["8B", "70B"], help="Repeatable.")
@context
@option("--rounds", type=COUNT, default=30)
def gpu(names: tuple[str, ...], context: int, rounds: int) -> Tables:
    """Time passes on random weights: 8B in bfloat16, and 70B in 4 bits, which needs about 50 GB."""
    import torch

    from headstart.bench.speed.gpu import SHAPES, measure, works

    if not torch.cuda.is_available():
        raise Unavailable("torch finds no CUDA GPU")
    note(torch.cuda.get_device_name())
    shapes = {name: SHAPES[name] for name in names}
    try:
        with progress("Timing", len(shapes) * len(works(context)), "rows") as advance:
            return measure(shapes, torch.device("cuda"), context, rounds, advance)
    except torch.OutOfMemoryError:
        raise Unavailable("the model does not fit this GPU's free memory: try --shape 8B") from None
