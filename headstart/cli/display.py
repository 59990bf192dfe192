"""What commands give back: progress on stderr, and tables or JSON on stdout."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click
import orjson
from tqdm import tqdm

if TYPE_CHECKING:
    from pydantic import BaseModel

# In a log, a bar that redraws ten times a second would drown everything else.
LOG_INTERVAL_SECONDS = 15
# The exit status after Ctrl-C.
INTERRUPTED = 130


@contextmanager
def progress(what: str, total: int, unit: str) -> Iterator[Callable[..., object]]:
    """Yields the function that advances the bar, by 1 or by its argument."""
    interval = 0.1 if sys.stderr.isatty() else LOG_INTERVAL_SECONDS
    with tqdm(desc=what, total=total, unit=f" {unit}", mininterval=interval, maxinterval=60, ncols=100) as bar:
        yield bar.update


def note(text: str) -> None:
    click.echo(text, err=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_json(value: object) -> None:
    click.echo(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS))


def print_json_lines(models: "Iterable[BaseModel]") -> None:
    click.echo("".join(f"{each.model_dump_json()}\n" for each in models), nl=False)


def one_line(text: str) -> str:
    return " ".join(text.split())
