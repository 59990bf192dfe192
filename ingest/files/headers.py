"""Where a table starts among a file's rows: under titles, and under a header of no, one or several rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

from headstart.ingest.files.context import FileContext
from headstart.ingest.files.layouts import explained, layout_of
from headstart.ingest.recognition.columns import Unsure, columns_of, is_time
from headstart.ingest.recognition.names import SYNONYMS, holds_value, known_names, matches, plain
from headstart.ingest.recognition.tables import TICKER, BySymbol, one_symbols_fields

TITLE_ROWS = 30

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


@dataclass(frozen=True)
class Header:
    first_line: int
    names: list[str]
    layout: BySymbol


def find_header(sample: Sequence[Row], context: FileContext) -> Header:
    heading, start = _bounds([row for _, row in sample])
    if start == len(sample):
        raise context.refusal("it holds no row with a time and a value: give a table that has a column of each")
    (first_line, first), above = sample[start], [row for _, row in sample[:start]]
    line, names = (first_line, [""] * len(first)) if heading is None else sample[heading]
    rows = [row for _, row in sample[start:] if len(row) == len(first) or any(map(is_time, row))]
    others = [row for index, row in enumerate(above) if index != heading and len(row) == len(names)]
    tickers = _tickers(names, others)
    if any(not any(row[1:]) and plain(row[0]) in ("date", "datetime") for row in others):
        names = ["date", *names[1:]]
    elif not tickers and _has_row_names(names, rows):
        names = ["", *names]
    try:
        if not tickers:
            return Header(first_line, names, layout_of(names, rows, context))
        columns = columns_of(names := ["date", *names[1:]], rows)
        chosen = {symbol: [False, *(each == symbol for each in tickers)] for symbol in tickers if symbol}
        return Header(
            first_line, names, {symbol: one_symbols_fields(columns, chosen[symbol], {"time": 0}) for symbol in chosen}
        )
    except Unsure as doubt:
        raise context.refusal(explained(doubt, names), line or None) from None


def _bounds(rows: Sequence[list[str]]) -> tuple[int | None, int]:
    """Gives the header's row and the table's first. A title can hold a date, but not where the table's rows do."""
    shapes = [(len(row), next((place for place, cell in enumerate(row) if is_time(cell)), -1)) for row in rows]
    usual = Counter(shape[1] for shape in shapes[len(shapes) // 2 :] if shape[1] >= 0).most_common(1)
    timed = [index for index, (width, place) in enumerate(shapes) if width > 1 and usual and place == usual[0][0]]
    start = next((index for index in timed if sum(map(bool, rows[index])) > 1), _first_with_numbers(rows, 0))
    width = len(rows[start]) if start < len(rows) else 0
    titles = (index for index, row in enumerate(rows[:start]) if sum(map(bool, row)) > max(1, width / 2))
    heading = max((n for n in titles if holds_value(rows[n])), key=lambda n: known_names(rows[n]), default=None)
    # A title can hold a column's name too, so a later header outranks it.
    for index, row in enumerate(rows[:TITLE_ROWS]):
        if index not in timed and known_names(row) > max(1, 0 if heading is None else known_names(rows[heading])):
            heading = index
    if heading is not None:
        return heading, _first_with_numbers(rows, heading + 1)
    full = (index for index in range(start)[::-1] if len(rows[index]) in (width, width - 1) and any(rows[index][1:]))
    return next(full, None), start


def _first_with_numbers(rows: Sequence[list[str]], start: int) -> int:
    def has_numbers(row: list[str]) -> bool:
        return any(map(is_time, row)) or sum(bool(re.fullmatch(r"\W*\d[\d\W]*", cell)) for cell in row) > 1

    # Failing that, a row may have a date in a form that only --date-format can give.
    with_digits = (
        index for index in range(start, len(rows)) if rows[index][1:] and re.search(r"\d", "".join(rows[index]))
    )
    return next(chain((index for index in range(start, len(rows)) if has_numbers(rows[index])), with_digits), len(rows))


def _has_row_names(names: Sequence[str], rows: Sequence[list[str]]) -> bool:
    """Says whether rows start with a name, as R's do. A number that a comma has split would move no time."""
    shifted = next((place + 1 for place in matches(names, "time")), 0)
    return all(len(row) == len(names) + 1 and row[-1] and is_time(row[shifted]) for row in rows)


def _tickers(names: Sequence[str], others: Sequence[list[str]]) -> list[str]:
    """Gives each column's ticker, from a row of them as in yfinance's and Bloomberg's files."""
    for first, *rest in others:
        named = [cell for cell in rest if cell]
        # A unit does not stand under the volume too.
        repeated = len(set(names)) < len(names) or (len(set(rest)) == 1 and not first and matches(names, "volume"))
        if named and (plain(first) in SYNONYMS["symbol"] or (repeated and all(map(TICKER.fullmatch, named)))):
            return [*accumulate(rest, lambda before, cell: cell or before, initial="")][1:]
    return []
