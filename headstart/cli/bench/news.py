"""The benchmarks of lessons about headlines."""

import html
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from headstart.cli import options
from headstart.cli.bench.shared import show
from headstart.cli.display import note, progress
from headstart.cli.options import option


@click.command()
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
@option("--seeds", type=click.IntRange(1), default=10, help="Give the medians of so many runs.")
@option("--file-risk", type=options.RISK, help="Also teach a head all the rows at once, at this risk.")
@options.news_model
@options.arithmetic
@options.data_dir
@options.as_json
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
    as_json: bool,
    **sizes: Any,
) -> None:
    """Label through the queue as a user would, and score what it then serves. The stories' states are kept."""
    from headstart.bench.quality.news import from_a_file, through_the_queue
    from headstart.infra.settings import ModelSettings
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
    show(tables, as_json)


@click.command()
@click.argument("files", metavar="FILE...", type=options.FILE, nargs=-1, required=True)
@option("--examples", type=click.IntRange(50), default=300, help="How many headlines a lesson was certified on.")
@option("--stories", type=click.IntRange(50), default=1000, help="How many of each file stand for a feed.")
@option("--first", type=click.IntRange(50), help="Take one dated file, and judge the stories after its first so many.")
@options.as_json
def feeds(files: tuple[Path, ...], examples: int, stories: int, first: int | None, as_json: bool) -> None:
    """Measure how well feeds are told apart. It needs no model and no labels."""
    from headstart.bench.quality.feeds import across, later
    from headstart.ingest.files.context import Hints
    from headstart.ingest.files.labelled_text import read_texts
    from headstart.ingest.files.reader import read_files

    if first:
        records = read_files(files, Hints(), note)[0].records()
        told = [(each["text"], symbol) for each in records for symbol in each.get("symbols", ())]
        return show(later(told, first, examples), as_json)
    found = {
        file.stem: [(row.text, row.symbol) for row in read_texts([file], (), note, labelled=False)] for file in files
    }
    if small := [name for name, rows in found.items() if len(rows) < examples + 50]:
        raise click.UsageError(f"{small[0]} has too few rows: lower --examples")
    return show(across(found, examples, stories), as_json)


@click.command()
@option("--risk", type=click.FloatRange(0.05, 0.4), default=0.1, help="What the queue is asked to certify.")
@option("--runs", type=click.IntRange(1), default=200, help="Each takes a few seconds.")
@options.as_json
def confidence(risk: float, runs: int, as_json: bool) -> None:
    """Simulate the label queue, and count the certificates that it gives where the risk is not met."""
    from headstart.bench.quality.confidence import simulate

    show(simulate(risk, runs), as_json)
