"""`backtest`: runs standing queries and alerts over files, and shows what followed them."""

import importlib.util
import textwrap
from collections.abc import Iterator
from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli import options
from headstart.cli.display import note, progress, table
from headstart.cli.options import option
from headstart.cli.teach import POOL_MB

if TYPE_CHECKING:
    from headstart.backtest.model import Answerer
    from headstart.backtest.report import Report
    from headstart.backtest.setup import Setup
    from headstart.backtest.signals import Signal
    from headstart.cli.stored import Stored
    from headstart.ingest.files.context import Hints

MAX_HORIZONS, MAX_HORIZON = 6, 100_000
WRITTEN = "returns.csv", "alerts.csv", "answers.csv", "scores.csv", "chart.png"
WIDTH = 116


def _horizons(_context: click.Context, _option: click.Parameter, value: str) -> list[int]:
    parts = [part.strip() for part in value.split(",")]
    if len(parts) > MAX_HORIZONS or not all(p.isdecimal() and len(p) < 9 and 0 < int(p) <= MAX_HORIZON for p in parts):
        raise click.BadParameter(f"give up to {MAX_HORIZONS} counts of bars from 1 to {MAX_HORIZON:,}, as 1,5,20")
    return sorted(set(map(int, parts)))


@click.command()
@click.argument("files", metavar="FILE...", type=options.DATA_FILE, nargs=-1, required=True)
@option(
    "--standing",
    type=options.FILE,
    required=True,
    help="Standing queries by name, as JSON or TOML, where one with `when` is an alert. Or a config file.",
)
@option("--labels", "label_file", type=options.FILE, help="Score against a CSV of label, symbol, and time or text.")
@option("--horizons", metavar="N,N,…", default="1,5,20", callback=_horizons, help="How many bars a return spans.")
@option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="backtest",
    help="The folder for the tables and the chart.",
)
@options.profile
@options.hints
@options.model
@options.news_model
@options.stored
def backtest(
    files: tuple[Path, ...],
    standing: Path,
    label_file: Path | None,
    horizons: list[int],
    output: Path,
    profile_file: Path | None,
    hints: "Hints",
    stored: "Stored",
    **model: Any,
) -> None:
    """Run standing queries and alerts over files, and show how often each fired and the returns that followed.

    It needs no server and sends no alert. It loads the model only if there is a question for it.
    """
    if not all(map(importlib.util.find_spec, ("matplotlib", "scipy"))):
        raise click.ClickException('this draws a chart: in a clone of headstart, `pip install ".[backtest]"`')
    read = {each.resolve() for each in (*files, standing, label_file) if each}
    if lost := [name for name in WRITTEN if (output / name).resolve() in read]:
        raise click.UsageError(f"--output would overwrite {output / lost[0]}, which is being read")

    from headstart.backtest.chart import draw
    from headstart.backtest.report import Report
    from headstart.backtest.run import run_all
    from headstart.backtest.setup import Setup
    from headstart.ingest.files.reader import read_files
    from headstart.ingest.files.zones import zone_named
    from headstart.ingest.replay import Replay

    setup = Setup.read(standing, profile_file)
    records, known = read_files(files, hints, note, setup.profile.interval_s)
    labels = None
    if label_file:
        from headstart.backtest.labels import Labels

        labels = Labels.read(label_file, setup, records, hints, note)
    replay = Replay(records, known)
    output.mkdir(parents=True, exist_ok=True)
    answerer = _answerer(setup, stored, model) if any(map(setup.questions, replay.everyone)) else None
    with progress("Running", len(replay), "records") as advance:
        runs = run_all(replay, setup, answerer, labels.sampled_bars() if labels else {}, advance)
    scores = labels.scores(setup, runs, answerer) if labels else {}
    report = Report(setup, runs, horizons, zone_named(hints.timezone or "UTC") or UTC, scores, answerer)
    _print(report)
    report.write(output)
    draw(report, output / WRITTEN[-1])
    click.echo(f"\nWritten to {output}: {', '.join(WRITTEN)}")


def _answerer(setup: "Setup", stored: "Stored", settings: dict[str, Any]) -> "Answerer":
    import asyncio

    options.need_engine()
    from headstart.backtest.model import TABLES, Answerer, NewsReader, find_interpreter
    from headstart.engine.engine import Engine
    from headstart.engine.model.loader import load_model
    from headstart.lessons.stored.lessons import home
    from headstart.lessons.stored.states import States
    from headstart.worker.fit import check_fits

    tables, wanted = {name: stored.table(name) for name in TABLES}, options.model_settings(settings, POOL_MB)
    note("Loading the model")
    engine = Engine(load_model(wanted))
    asyncio.run(check_fits(setup.session("SYMBOL"), engine))
    news = NewsReader(engine.model, wanted, States(home(stored.data_dir, stored.tenant)))
    return Answerer(engine, stored.own(find_interpreter, engine.model, news, setup.profile, tables), news)


def _print(report: "Report") -> None:
    table(("signal", "fired", "of", "share", "basis"), (_count_row(signal) for signal, _ in report.signals))
    if returns := list(_return_rows(report)):
        click.echo()
        header = "signal", "horizon", "returns", "apart", "mean", "base", "difference (95% interval)", "up", "base up"
        table(header, returns)
    for name, scores in report.scores.items():
        click.echo()
        found = [(what, f"{rate.count:,}/{rate.of:,}", rate if rate.of else None) for what, rate in scores.items()]
        table((f"{name}, against the labels", "count", "share (95% interval)"), found)
    click.echo()
    for caution in report.cautions():
        click.echo(textwrap.fill(caution, WIDTH, initial_indent="- ", subsequent_indent="  "))


def _count_row(signal: "Signal") -> tuple[object, ...]:
    share = f"{signal.fired / signal.of:.1%}" if signal.of else None
    bases = ", ".join(f"{count:,} {basis}" for basis, count in sorted(signal.bases.items()))
    return signal.name, f"{signal.fired:,}", f"{signal.of:,} {signal.unit}", share, bases or None


def _return_rows(report: "Report") -> Iterator[tuple[object, ...]]:
    """Returns over minutes need more decimals than returns over days."""
    sizes = [abs(each.mean) for _, by_horizon in report.signals for each in by_horizon.values() if each.mean]
    form = "+.2%" if not sizes or sorted(sizes)[len(sizes) // 2] > 0.0005 else "+.4%"
    for signal, by_horizon in report.signals:
        if not any(each.count for each in by_horizon.values()):
            continue
        for place, (horizon, each) in enumerate(by_horizon.items()):
            first = "" if place else signal.name, horizon, f"{each.count:,}", f"{each.apart:,}"
            if not each.count:
                yield *first, *[None] * 5
                continue
            interval = "too few"
            if each.low is not None and each.high is not None:
                interval = f"({each.low:{form}} to {each.high:{form}})" + " *" * (each.low > 0 or each.high < 0)
            means = f"{each.mean:{form}}", f"{each.base_mean:{form}}", f"{each.difference:{form}} {interval}"
            yield *first, *means, f"{each.up:.0%}", f"{each.base_up:.0%}"
