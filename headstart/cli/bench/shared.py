"""The options, the scratch server and the printing of tables that the benchmarks' commands share."""

import math
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import click

from headstart.cli import options
from headstart.cli.display import note, print_json, table
from headstart.cli.options import option

if TYPE_CHECKING:
    from headstart.bench.rig import Rig, Tables

COUNT = click.IntRange(1)
context = option("--context", type=click.IntRange(64), default=1000, help="About so many tokens in a prompt.")
scratch_kafka = option("--kafka", metavar="HOST:PORT", required=True, help="A broker on which to make a scratch topic.")
common = options.together(options.model, options.as_json)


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
    model: dict[str, Any], kafka: str | None = None, more: tuple[str, ...] = ()
) -> "AbstractContextManager[Rig]":
    from headstart.bench.rig import scratch_rig

    note("Starting a server")
    return scratch_rig(options.model_settings(model, None), kafka, more=more)


def _named_urls(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    urls = {name: url or name for name, _, url in (each.partition("=") for each in given)}
    if len(urls) < len(given) or not all(url.startswith(("http://", "https://")) for url in urls.values()):
        raise click.BadParameter("give NAME=URL, such as llama.cpp=http://127.0.0.1:8080, and each name once")
    if {"headstart", "transformers"} & urls.keys():
        raise click.BadParameter("the names headstart and transformers are taken")
    return urls


peer_urls = option("--peer", "urls", metavar="NAME=URL", multiple=True, callback=_named_urls, help="Repeatable.")
