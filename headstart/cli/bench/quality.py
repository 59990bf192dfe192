"""`bench`'s commands about the quality of answers."""

import asyncio
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli import options, teach
from headstart.cli.bench.shared import common, show
from headstart.cli.display import note, print_json, progress, table
from headstart.cli.options import option
from headstart.infra.settings import ModelSettings

if TYPE_CHECKING:
    from headstart.bench.quality.trend import Row

TASKS = "trend", "headlines"
QUALITY_MODELS = tuple(f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))


@click.command()
@option("--calibrate-on", type=options.FILE, multiple=True, help="Repeatable. By default the demo's earlier years.")
@option("--test-on", type=options.FILE, multiple=True, help="Repeatable. By default the demo's later years.")
@option("--model", "models", metavar="ID_OR_DIR", multiple=True, default=QUALITY_MODELS, help="Repeatable.")
@option("--task", "tasks", type=click.Choice(TASKS), multiple=True, default=TASKS, help="Repeatable.")
@options.precision
@options.profile
@option("--risk", type=options.RISK, default=0.02, help="The risk to certify.")
@option("--windows", type=click.IntRange(40), default=220, help="At most this many to fit and certify on.")
@option("--test-windows", type=click.IntRange(1), default=40, help="At most this many from each symbol tested on.")
@options.data_dir
@options.as_json
def quality(
    calibrate_on: tuple[Path, ...],
    test_on: tuple[Path, ...],
    models: tuple[str, ...],
    tasks: tuple[str, ...],
    profile_file: Path | None,
    risk: float,
    windows: int,
    test_windows: int,
    data_dir: Path,
    as_json: bool,
    **precision: Any,
) -> None:
    """Score models on the trend of later, unseen windows, and on headlines. An interrupted run resumes."""
    from headstart.infra.settings_files import read_profile
    from headstart.ingest.files.context import Hints
    from headstart.ingest.files.history import history_of
    from headstart.ingest.files.reader import read_files
    from headstart.local import index_history

    if bool(calibrate_on) != bool(test_on):
        raise click.UsageError("--calibrate-on and --test-on go together")
    profile = read_profile(profile_file)
    earlier, later = (
        [history_of(read_files(files, Hints(), note)[0], profile)[0] for files in (calibrate_on, test_on)]
        if test_on
        else index_history.split()
    )

    from headstart.bench.quality import headline_task
    from headstart.bench.quality.trend import evaluate, plan
    from headstart.engine.engine import Engine
    from headstart.engine.model.loader import load_model

    planned = plan(earlier, later, profile, risk, windows, test_windows)
    with_news = headline_task.windows_with_headlines(planned.split.fit) if "headlines" in tasks else []
    prompts = 2 * len(planned.windows) * ("trend" in tasks) + len(with_news)
    rows: list[Row] = []
    news_rows: list[headline_task.HeadlineRow] = []
    for model in models:
        with (
            Engine(load_model(ModelSettings(model, **precision))) as engine,
            progress(Path(model).name, prompts, "prompts") as advance,
        ):
            rows += evaluate(engine, planned, data_dir, advance) if "trend" in tasks else []
            news_rows += headline_task.evaluate(engine, with_news, profile, data_dir, advance) if with_news else []
        del engine
    if as_json:
        print_json([*rows, *news_rows])
        return
    if rows:
        _print_quality(rows)
    if news_rows:
        click.echo("\nGood or bad news, against model-labelled headlines. Always one answer scores 50%.")
        cells = [
            (Path(r.model).name, "calibrated" if r.calibrated else "raw", *r.right.values(), r.ranked_right)
            for r in news_rows
        ]
        table(("model", "read-out", "right", "on good", "on bad", "pairs ranked right"), cells)


def _print_quality(rows: "list[Row]") -> None:
    from headstart.bench.quality.trend import ALL

    def cells(row: "Row") -> tuple[object, ...]:
        gate = "shut" if row.threshold is None else f"{row.threshold:.3g}"
        per_class = [rate for name, rate in row.gated_right.items() if name != ALL]
        return row.coverage.of, gate, row.coverage, *per_class, row.header_right, row.full_path_right[ALL]

    classes = [f"gated, right on {name}" for name in rows[0].gated_right if name != ALL]
    columns = ("windows", "threshold", "coverage", *classes, "header right", "fall-through right")
    in_all = [row for row in rows if row.series == ALL]
    table(
        ("model", "summary", "read-out", *columns),
        [(Path(row.model).name, "yes" if row.summary else "no", row.read_out, *cells(row)) for row in in_all],
    )
    click.echo(f"\nAlways the majority class: {rows[0].majority}")
    click.echo("The sign of the change over the window: 100% by definition, since it is the label")
    click.echo("\nCalibrated, with the summary, by series:")
    by_series = [row for row in rows if row.summary and row.read_out != "raw" and row.series != ALL]
    lines = [(Path(row.model).name, row.read_out, row.series, *cells(row)) for row in by_series]
    table(("model", "read-out", "series", *columns), lines)


@click.command()
@option("--risk", type=options.RISK, default=0.02, help="The certified risk.")
@option("--runs", type=click.IntRange(1), default=1000, help="Simulated streams in each scenario.")
@option("--audits", type=click.IntRange(1), default=5000, help="Audits in each stream.")
@options.as_json
def audit(risk: float, runs: int, audits: int, as_json: bool) -> None:
    """Simulate the audit's false alarms, and its delay after a drift."""
    from headstart.bench.quality.audit import DRIFTS, STATIONARY, simulate

    with progress("Simulating", len(STATIONARY + DRIFTS), "scenarios") as advance:
        scenarios = simulate(risk, runs, audits, advance)
    if as_json:
        print_json(scenarios)
        return
    rows = [
        (
            "drift" if s.drift else "stationary",
            f"{s.failure_rate:.1%}",
            f"{s.alarms}/{s.runs}",
            s.median_audits_to_alarm,
        )
        for s in scenarios
    ]
    table(("stream", "failure rate", "alarms", "median audits to the alarm"), rows)


@click.command("teach")
@option("--teach-on", type=options.FILE, multiple=True, required=True, help="Repeatable.")
@option("--test-on", type=options.FILE, multiple=True, required=True, help="Repeatable.")
@option("--question", default="Is this news good or bad for the company?", help="For headlines.")
@options.listing("--choices", "For headlines. Without it the files hold prices, and the trend is taught.")
@option("--rows", type=click.IntRange(1), help="Take only the first so many headlines to teach on.")
@teach.windows
@option("--test-windows", type=click.IntRange(1), default=400, help="They may overlap each other.")
@teach.risk
@options.profile
@option("--keep", type=click.Path(file_okay=False, path_type=Path), help="Save the lesson in this data folder.")
@common
def teach_and_test(
    teach_on: tuple[Path, ...],
    test_on: tuple[Path, ...],
    question: str,
    choices: list[str] | None,
    rows: int | None,
    windows: int,
    test_windows: int,
    risk: float,
    profile_file: Path | None,
    keep: Path | None,
    as_json: bool,
    **model: Any,
) -> None:
    """Teach a lesson, and score it on files that played no part in that."""
    from headstart.bench.quality.lessons import evaluate
    from headstart.cli.examples import Sources
    from headstart.infra.settings_files import read_profile
    from headstart.ingest.files.context import Hints
    from headstart.ingest.files.history import history_of
    from headstart.ingest.files.labelled_text import read_texts
    from headstart.ingest.files.reader import read_files
    from headstart.lessons.rules import history
    from headstart.lessons.stored import lessons
    from headstart.schemas.base import validated
    from headstart.schemas.queries import Question
    from headstart.sessions.answers import rules

    profile = read_profile(profile_file)
    query = validated(Question, {"question": question, "choices": choices, "about": "headline"} if choices else {})
    sources = Sources(teach_on, query, profile, risk)
    split: Any
    tests: Any
    if choices:
        split, tests = sources.headlines(sources.texts()[:rows]), read_texts(test_on, choices, note)
    else:
        split, bars = (
            sources.windows(Hints(), None, "trend", windows),
            history_of(read_files(test_on, Hints(), note)[0], profile)[0],
        )
        tests = history.spread(
            history.windows(bars, profile, partial(rules.label, "trend", profile=profile), overlap=True), test_windows
        )
    if not tests:
        raise click.UsageError("--test-on holds no example")
    task = teach.task_for(split, profile, query, teach.model_to_teach(model))
    taught, tables = evaluate(task, split, tests, risk, "file" if choices else "trend", progress)
    if keep:
        asyncio.run(lessons.save(taught.lesson, taught.files, keep, None))
    show(tables, as_json)
