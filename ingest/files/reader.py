"""Reads files of any supported format into one table, in the order in which their records became known."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np

from headstart.ingest.files import blemishes
from headstart.ingest.files.archives import COLUMNAR, opened, starts_with
from headstart.ingest.files.columnar import read_columnar
from headstart.ingest.files.context import FileContext, Hints
from headstart.ingest.files.conversion import convert
from headstart.ingest.files.delimited import read_delimited
from headstart.ingest.files.encodings import as_text
from headstart.ingest.files.json_files import is_json, read_json
from headstart.ingest.files.raw_columns import RawColumns
from headstart.ingest.files.selection import select
from headstart.ingest.files.symbols import match_spellings
from headstart.ingest.files.table import BAR, HEADLINE, KINDS, Table, joined
from headstart.ingest.files.times import SECOND
from headstart.ingest.files.zones import Times, zone_mentioned
from headstart.sessions.state import stamps


def read_files(
    paths: Iterable[Path], hints: Hints, say: Callable[[str], object], interval_s: float | None = None
) -> tuple[Table, Times]:
    """Gives the records in the order of their moments, and those: a bar's close, and any other record's time.

    Records of one moment keep their order, so a correction comes last, except that bars come first.
    """
    tables = [each for path in paths for each in _tables_in(path, hints, say)]
    _say_overlaps(tables, say)
    table = joined([each for _, each in tables])
    del tables
    match_spellings(table, say)
    moments = _moments(table, interval_s, hints.calendar)
    table.keep(order := np.lexsort((table.kinds != BAR, moments)))
    return table, moments[order]


@contextmanager
def cells_of(file: IO[bytes], context: FileContext) -> Iterator[RawColumns]:
    with tempfile.TemporaryFile() as spill:
        cells = RawColumns(context, spill)
        if starts_with(file, COLUMNAR):
            read_columnar(file, context, cells)
        else:
            text = as_text(file, context)
            cells.zone_mentioned = zone_mentioned(text.read(4096))
            text.seek(0)
            (read_json if is_json(text) else read_delimited)(text, context, cells)
        yield cells


def _tables_in(path: Path, hints: Hints, say: Callable[[str], object]) -> list[tuple[str, Table]]:
    """Reads a file's sheets or members. Some may only repeat a symbol's bars in longer steps."""
    tables = [(name, _read(file, FileContext(name, hints, say))) for name, file in opened(path, say)]
    if len(tables) == 1:
        return tables
    parts = np.repeat(np.arange(len(tables), dtype=np.int32), [len(table) for _, table in tables])
    bars = joined([replace(table, figures={}, labels={}) for _, table in tables])
    longer = blemishes.of_longer_intervals(bars, parts)
    for (name, table), its in zip(tables, np.split(longer, np.flatnonzero(np.diff(parts)) + 1), strict=True):
        if its.any():
            say(f"{name}: skipped {its.sum()} (a bar of a second, longer interval)")
            table.keep(~its)
    return tables


def _read(file: IO[bytes], context: FileContext) -> Table:
    with cells_of(file, context) as cells:
        if len(cells):
            select(table := convert(cells, context), cells, context)
        context.report_lines()
        if not len(cells) or not len(table):
            raise context.refusal("it holds no records: if the notes above name the wrong columns, give --columns")
    if len(table) > 1 and (np.diff(table.times) <= 0).all() and table.times[0] > table.times[-1]:
        context.note("the newest row comes first")
        if table.kinds.any():
            table.keep(np.arange(len(table))[::-1])  # trades of one moment are then newest first too
    counts = " and ".join(
        f"{count} {kind}" for kind, count in zip(KINDS, np.bincount(table.kinds), strict=False) if count
    )
    symbols = table.symbols_of(*range(len(KINDS)))
    first, last = np.datetime_as_string(np.array([table.times.min(), table.times.max()], "datetime64[us]"), "s")
    context.note(f"{counts} of {symbols[0] if len(symbols) == 1 else f'{len(symbols)} symbols'}, {first}Z to {last}Z")
    return table


def _moments(table: Table, interval_s: float | None, calendar: str | None) -> Times:
    """A bar closes when a session would take it to."""
    lengths = np.full(len(table.symbols), round(interval_s * SECOND)) if interval_s else table.bar_lengths()
    if lengths.any():
        # A symbol with a single bar is taken to be like the others.
        lengths[lengths == 0] = lengths[lengths > 0].min()
    for rows in table.by_symbol(table.kinds == BAR):
        symbol = table.series[rows[0]]
        if (lag := stamps.lag_of(table.times[rows] / SECOND, lengths[symbol] / SECOND, calendar)) is not None:
            lengths[symbol] = round(lag * SECOND)
    return table.times + np.where(table.kinds == BAR, lengths[table.series], 0)


def _say_overlaps(tables: list[tuple[str, Table]], say: Callable[[str], object]) -> None:
    """Notes files that overlap, such as one symbol's daily and hourly bars, which make no one series."""
    spans = []
    for name, table in tables if len(tables) > 1 else ():
        for rows in table.by_symbol(table.kinds != HEADLINE):
            spans.append((table.symbols[table.series[rows[0]]], table.times[rows[0]], table.times[rows[-1]], name))
    for (symbol, _, end, one), (other, start, _, two) in pairwise(sorted(spans)):
        if symbol == other and start <= end:
            say(f"{one} and {two} both hold {symbol} at the same dates, and are merged into one series")
