"""What the commands share. Each imports its benchmark only when it runs, so that `headstart` starts quickly."""

import functools
import math
from collections.abc import Callable
from typing import Any

import click

from headstart.bench import Tables
from headstart.cli import options
from headstart.cli.display import print_json, table
from headstart.cli.options import option

COUNT = click.IntRange(1)
context = option("--context", type=click.IntRange(64), default=1000, help="About so many tokens in a prompt.")
scratch_kafka = option("--kafka", metavar="HOST:PORT", required=True, help="A broker on which to make scratch topics.")


def benchmark(measure: Callable[..., Tables]) -> click.Command:
    """Makes a command that prints the tables which `measure` returns."""

    @click.command()
    @options.as_json
    @functools.wraps(measure)
    def command(as_json: bool, **given: Any) -> None:
        (print_json if as_json else _print)(measure(**given))

    return command


def _print(tables: Tables) -> None:
    for title, rows in tables.items():
        click.echo(f"\n{title}")
        if rows:
            table(list(rows[0]), [[_rounded(cell) for cell in row.values()] for row in rows])


def _rounded(cell: object) -> object:
    """Rounds to three figures, but never into the exponent's form."""
    if not isinstance(cell, float) or not cell or not math.isfinite(cell):
        return cell
    return f"{cell:,.{min(3, max(0, 2 - math.floor(math.log10(abs(cell)))))}f}"
