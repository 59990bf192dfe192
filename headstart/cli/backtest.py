"""`backtest`: runs standing queries and alerts over files, and shows what followed them."""

import importlib.util
import textwrap
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli import options
from headstart.cli.display import note, progress, table
from headstart.cli.options import option
from headstart.cli.queries import ranking
from headstart.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from headstart.backtest.model import Answerer
    from headstart.backtest.report import Report
    from headstart.backtest.signals import Signal
    from headstart.cli.stored import Stored
    from headstart.ingest.files.context import Hints

WRITTEN = "returns.csv", "alerts.csv", "screens.csv", "answers.csv", "scores.csv", "chart.png"
WIDTH = 116


def _horizons(_context: click.Context, _option: click.Parameter, value: str) -> list[int]:
    if not all(map(importlib.util.find_spec, ("matplotlib", "scipy"))):
        raise click.ClickException('this draws a chart: in a clone of headstart, `pip install ".[backtest]"`')
    from headstart.backtest.whole import checked_horizons

    try:
        return checked_horizons([int(part) if part.strip().isdecimal() else 0 for part in value[:99].split(",")])
    except InvalidInput as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("files", metavar="FILE...", type=options.DATA_FILE, nargs=-1, required=True)
@option(
    "--standing",
    type=options.FILE,
    help="Standing queries by name, as JSON or TOML. One with `when` is an alert, and one with `where` a screen. "
    "Or a config file.",
)
@option("--screen", metavar="EXPRESSION", help="Run this screen at each bar's close.")
@ranking
@option("--daily", type=options.DATA_FILE, multiple=True, help="Daily bars to keep beside faster ones. Repeatable.")
@option("--labels", "label_file", type=options.FILE, help="Score against a CSV of label, symbol, and time or text.")
@option("--horizons", metavar="N,N,…", default="1,5,20", callback=_horizons, help="How many bars a return spans.")
@option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="backtest",
    help="The folder for the tables and the chart.",
)
@options.profile
@options.calendar
@options.hints
@options.model
@options.engine
@options.news_model
@options.stored
def backtest(
    files: tuple[Path, ...],
    standing: Path | None,
    screen: str | None,
    sort: str | None,
    show: tuple[str, ...],
    limit: int | None,
    daily: tuple[Path, ...],
    calendar: str | None,
    label_file: Path | None,
    horizons: list[int],
    output: Path,
    profile_file: Path | None,
    hints: "Hints",
    stored: "Stored",
    **model: Any,
) -> None:
    """Run standing queries, alerts and screens over files, and show how often each fired and the returns that followed.

    It needs no server and sends no alert. It loads the model only if there is a question for it.
    """
    read = {each.resolve() for each in (*files, *daily, standing, label_file) if each}
    if lost := [name for name in WRITTEN if (output / name).resolve() in read]:
        raise click.UsageError(f"--output would overwrite {output / lost[0]}, which is being read")

    if not screen:
        options.refuse_without("--screen", "sort", "show", "limit")
    if not (standing or screen):
        raise click.UsageError("give --standing or --screen")

    from headstart.backtest.chart import draw
    from headstart.backtest.setup import Setup
    from headstart.backtest.whole import POOL_MB, report_of
    from headstart.schemas.base import validated
    from headstart.schemas.screens import ScreenRequest

    asked = validated(ScreenRequest, {"where": screen, "sort": sort, "show": show, "limit": limit}) if screen else None
    setup = Setup.read(standing or {}, profile_file, calendar, asked)
    output.mkdir(parents=True, exist_ok=True)

    def load() -> "Answerer":
        options.need_engine()
        from headstart.backtest.model import load_answerer

        wanted = options.model_settings(model, POOL_MB)
        note("Loading the model")
        return load_answerer(setup, wanted, stored.data_dir, stored.redis, stored.tenant)

    running = partial(progress, "Running", unit="records")
    report = report_of(
        files, setup, horizons, hints, load=load, say=note, daily=daily, label_file=label_file, progress=running
    )
    _print(report)
    report.write(output)
    draw(report, output / WRITTEN[-1])
    click.echo(f"\nWritten to {output}: {', '.join(WRITTEN)}")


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
