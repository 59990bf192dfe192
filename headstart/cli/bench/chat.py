"""`bench`'s commands about chats: agents, structured output, notes and drafts."""

import subprocess
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import orjson

from headstart.cli import judge, options
from headstart.cli.bench.shared import COUNT, common, peer_urls, show, started_rig
from headstart.cli.display import note, progress
from headstart.cli.options import option
from headstart.infra.settings import DEFAULT_MODELS, ModelSettings

if TYPE_CHECKING:
    from headstart.bench.rig import Tables

NOTES_PARTS = "first-token", "quality", "retrieval"
# Enough for one conversation's notes on the 1.7B model. It is taken only as it is used.
CACHE_MB = 8192


@click.command()
@peer_urls
@option("--turns", type=COUNT, multiple=True, default=(6, 6, 6, 35), help="A trace's length. Repeatable.")
@option("--rounds", type=COUNT, default=5, help="Of each decoding task.")
@common
def agent(urls: dict[str, str], turns: tuple[int, ...], rounds: int, as_json: bool, **model: Any) -> None:
    """Replay generated agents' traces under each kind of reuse, and time prompt lookup."""
    from headstart.bench.agents.reuse import OURS, PRODUCT, contenders, decoding, first_tokens

    note("Starting a server")
    with contenders(options.model_settings(model, 2048)) as ours:
        tables = decoding(ours[PRODUCT], rounds)
        with progress("Playing", sum(turns) * (len(OURS) + len(urls)), "turns") as advance:
            tables = first_tokens(ours, urls, turns, advance) | tables
    show(tables, as_json)


@click.command()
@option("--schemas", type=COUNT, default=200, help="How many to try.")
@option("--rounds", type=COUNT, default=9, help="Of each decoding task.")
@common
def structured(schemas: int, rounds: int, as_json: bool, **model: Any) -> None:
    """Check structured output on varied schemas, and time it against free decoding."""
    from headstart.bench.speed.structured import measure

    with started_rig(model) as rig, progress("Writing", schemas, "schemas") as advance:
        tables = measure(rig, schemas, rounds, advance)
    show(tables, as_json)


@click.command()
@click.argument("data", metavar="LOCOMO", type=options.FILE)
@option("--part", "parts", type=click.Choice(NOTES_PARTS), multiple=True, show_default="all", help="Repeatable.")
@option("--rounds", type=COUNT, default=20, help="Questions to time.")
@option("--conversations", type=COUNT, default=2, help="Score so many, from the file's first on.")
@option("--questions", type=COUNT, default=75, help="The size of the sample from each.")
@option("--recall", type=click.IntRange(1, 100), default=10, help="Notes for each scored question.")
@option("--notes", "count", type=click.IntRange(1, 250_000), default=100_000, help="Time retrieval among so many.")
@common
def notes(
    data: Path,
    parts: tuple[str, ...],
    rounds: int,
    conversations: int,
    questions: int,
    recall: int,
    count: int,
    as_json: bool,
    **model: Any,
) -> None:
    """Time and score recalled notes on LoCoMo, whose locomo10.json you download."""
    from headstart.bench.quality import locomo
    from headstart.bench.speed.notes import first_token, retrieval

    read = locomo.read(data)
    found: Tables = {}
    for part in parts or NOTES_PARTS:
        flags = ("--recall-as=text",) if part == "retrieval" else (f"--notes-mb={CACHE_MB}",)
        with started_rig(model, more=flags) as rig:
            if part == "first-token":
                with progress("Timing", rounds, "questions") as advance:
                    found |= first_token(rig, read[0], rounds, advance)
            elif part == "quality":
                with progress("Asking", len(read[:conversations]) * questions, "questions") as advance:
                    found |= locomo.measure(rig, read[:conversations], questions, recall, advance)
            else:
                with progress("Adding", count, "notes") as advance:
                    found |= retrieval(rig, read, count, rounds, advance)
    show(found, as_json)


@click.command()
@click.argument("gsm8k", type=options.FILE, required=False)
@option(
    "--draft-model", metavar="ID_OR_DIR", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="It writes for --model."
)
@option("--problems", type=COUNT, default=60, help="The size of the sample.")
@option(
    "--teach-on", type=click.IntRange(0, 5000), default=600, help="So many others teach the judge. 0 keeps the last."
)
@option("--max-tokens", type=click.IntRange(1, 512), default=256, help="Of a reply.")
@judge.risk
@options.data_dir
@common
def drafts(
    gsm8k: Path | None,
    draft_model: str,
    problems: int,
    teach_on: int,
    max_tokens: int,
    risk: float,
    data_dir: Path,
    as_json: bool,
    **model: Any,
) -> None:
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
    note("Starting the servers")
    with (
        scratch_rig(large, data_dir=folder, more=[pair]) as both,
        scratch_rig(replace(large, model=draft_model, quantize=None)) as small,
        progress("Solving", len(sample[:problems]), "problems") as advance,
    ):
        tables = measure(both, small, sample[:problems], max_tokens, advance)
    show(tables, as_json)
