"""The commands that measure how often answers are right, and whether their certificates hold."""

import html
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from headstart.bench import Tables
from headstart.bench.commands.shared import COUNT, benchmark
from headstart.cli import options
from headstart.cli.display import note, progress
from headstart.cli.options import option
from headstart.infra.settings import ModelSettings


@benchmark
@option("--calibrate-on", type=options.FILE, multiple=True, help="Repeatable. By default the demo's earlier years.")
@option("--test-on", type=options.FILE, multiple=True, help="Repeatable. By default the demo's later years.")
@options.profile
@option("--risk", type=options.RISK, default=0.02, help="The risk to certify.")
@option("--windows", type=click.IntRange(40), default=220, help="At most this many to fit and certify on.")
@option("--test-windows", type=COUNT, default=40, help="At most this many from each symbol tested on.")
@options.data_dir
@options.model
def quality(
    calibrate_on: tuple[Path, ...],
    test_on: tuple[Path, ...],
    profile_file: Path | None,
    risk: float,
    windows: int,
    test_windows: int,
    data_dir: Path,
    **model: Any,
) -> Tables:
    """Score a model on the trend of later, unseen windows. An interrupted run resumes."""
    if bool(calibrate_on) != bool(test_on):
        raise click.UsageError("--calibrate-on and --test-on go together")

    from headstart.bench.quality.trend import evaluate, plan
    from headstart.engine.engine import Engine
    from headstart.engine.model.loader import load_model
    from headstart.infra.settings_files import read_profile
    from headstart.ingest.files.context import Hints
    from headstart.ingest.files.history import history_of
    from headstart.ingest.files.reader import read_files
    from headstart.local import index_history

    profile = read_profile(profile_file)
    earlier, later = (
        [history_of(read_files(files, Hints(), note)[0], profile)[0] for files in (calibrate_on, test_on)]
        if test_on
        else index_history.split()
    )
    planned = plan(earlier, later, profile, risk, windows, test_windows)
    with (
        Engine(load_model(ModelSettings(**model))) as engine,
        progress("Reading", 2 * len(planned.windows), "prompts") as advance,
    ):
        return evaluate(engine, planned, data_dir, advance)


@benchmark
@option("--risk", type=options.RISK, default=0.02, help="The certified risk.")
@option("--runs", type=COUNT, default=1000, help="Simulated streams in each scenario.")
@option("--audits", type=COUNT, default=5000, help="Audits in each stream.")
def audit(risk: float, runs: int, audits: int) -> Tables:
    """Simulate the audit's false alarms, and its delay after a drift."""
    from headstart.bench.quality.audit import DRIFTS, STATIONARY, simulate

    with progress("Simulating", len(STATIONARY + DRIFTS), "scenarios") as advance:
        rows = [
            {
                "stream": "drift" if each.drift else "stationary",
                "failure rate": f"{each.failure_rate:.1%}",
                "alarms": each.alarms,
                "median audits to the alarm": each.median_audits_to_alarm,
            }
            for each in simulate(risk, runs, audits, advance)
        ]
    return {f"{runs:,} streams of each kind": rows}


@benchmark
@option("--teach-on", type=options.FILE, required=True, help="Labelled headlines, which stand for the feed.")
@option("--test-on", type=options.FILE, required=True, help="Labelled headlines to score on.")
@option("--starter", type=click.Choice(["sentiment", "event"]), default="sentiment", help="A ready question.")
@option("--question", help="Another question. It goes with --choices.")
@options.listing("--choices", "Its answers.")
@option("--of", "choice", default="bad", help="The choice to certify first, and to report on.")
@options.names
@option("--labels", type=click.IntRange(0), multiple=True, default=(0, 300), help="Score after so many. Repeatable.")
@option("--rows", type=click.IntRange(100), default=4000, help="Take so many rows of --teach-on, at random.")
@option("--test-rows", type=click.IntRange(50), default=3000, help="The same of --test-on.")
@option("--seeds", type=COUNT, default=10, help="Give the medians of so many runs.")
@option("--file-risk", type=options.RISK, help="Also teach a head all the rows at once, at this risk.")
@options.news_model
@options.arithmetic
@options.data_dir
def news(
    teach_on: Path,
    test_on: Path,
    starter: str,
    question: str | None,
    choices: list[str] | None,
    choice: str,
    names: str | None,
    labels: tuple[int, ...],
    news_model: str | None,
    data_dir: Path,
    **sizes: Any,
) -> Tables:
    """Label through the queue as a user would, and score what it then serves. The stories' states are kept."""
    from headstart.bench.quality.news import from_a_file, through_the_queue
    from headstart.ingest.files.labelled_text import read_texts
    from headstart.lessons.rules.label_names import parse_names
    from headstart.lessons.stored.states import States
    from headstart.lessons.teaching.news_model import DEFAULTS, NewsModel
    from headstart.schemas.base import validated
    from headstart.schemas.questions import Registration

    fields = {"question": question, "choices": choices, "about": "headline"} if question else {"starter": starter}
    asked = validated(Registration, fields | {"certify": [choice]})

    def sample(file: Path, count: int) -> list[Any]:
        rows = read_texts([file], asked.choices or (), note, None, parse_names(names, asked.choices or ()))
        random.Random(0).shuffle(rows)
        return [replace(row, text=" ".join(html.unescape(row.text).split())) for row in rows[:count]]

    rows = sample(teach_on, sizes["rows"]), sample(test_on, sizes["test_rows"])
    model = NewsModel.load(news_model or next(iter(DEFAULTS)), ModelSettings(precision=sizes["precision"]))
    reader = model.reader(asked.question or "", asked.choices or ())

    def read(stories: Any) -> Any:
        with progress("Reading", len(stories), "stories") as advance:
            return model.read(reader, stories, States(data_dir), advance)

    tables = through_the_queue(asked, reader, read, rows, labels, sizes["seeds"])
    if sizes["file_risk"]:
        tables |= from_a_file(reader, read, rows, sizes["file_risk"], choice, sizes["seeds"])
    return tables


@benchmark
@click.argument("files", metavar="FILE...", type=options.FILE, nargs=-1, required=True)
@option("--examples", type=click.IntRange(50), default=300, help="How many headlines a lesson was certified on.")
@option("--stories", type=click.IntRange(50), default=1000, help="How many of each file stand for a feed.")
@option("--first", type=click.IntRange(50), help="Take one dated file, and judge the stories after its first so many.")
def feeds(files: tuple[Path, ...], examples: int, stories: int, first: int | None) -> Tables:
    """Measure how well feeds are told apart. It needs no model and no labels."""
    from headstart.bench.quality.feeds import across, later
    from headstart.ingest.files.context import Hints
    from headstart.ingest.files.labelled_text import read_texts
    from headstart.ingest.files.reader import read_files

    if first:
        records = read_files(files, Hints(), note)[0].records()
        told = [(each["text"], symbol) for each in records for symbol in each.get("symbols", ())]
        return later(told, first, examples)
    found = {
        file.stem: [(row.text, row.symbol) for row in read_texts([file], (), note, labelled=False)] for file in files
    }
    if small := [name for name, rows in found.items() if len(rows) < examples + 50]:
        raise click.UsageError(f"{small[0]} has too few rows: lower --examples")
    return across(found, examples, stories)


@benchmark
@option("--risk", type=click.FloatRange(0.05, 0.4), default=0.1, help="What the queue is asked to certify.")
@option("--runs", type=COUNT, default=200, help="Each takes a few seconds.")
def confidence(risk: float, runs: int) -> Tables:
    """Simulate the label queue, and count the certificates that it gives where the risk is not met."""
    from headstart.bench.quality.confidence import simulate

    return simulate(risk, runs)
