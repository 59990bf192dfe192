"""CSV and its kin: the separator, title lines, and headers of no, one or several rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO

from headstart.ingest.files import headers
from headstart.ingest.files.context import FileContext
from headstart.ingest.files.headerless import columns_by_layout, is_time
from headstart.ingest.files.headers import Columns
from headstart.ingest.files.raw_columns import ROWS_AT_ONCE, VALUES, RawColumns

# In a tie the earlier wins: a comma beside any of the first three is a decimal one.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
SAMPLE_ROWS = 200
# With no high or low beside it, a column of this name may hold closes or trades.
LONE_PRICES = *headers.SYNONYMS["price"], "last", "lastprice"

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Header:
    first_line: int
    names: list[str]
    by_symbol: dict[str | None, Columns]
    """Several symbols may stand side by side. None is where the header names no symbol."""


def read_delimited(text: IO[str], context: FileContext, cells: RawColumns) -> None:
    separator, sample, rows = split(text, context)
    layout = find_layout(sample, context)
    cells.usual_decimal = None if separator == ";" else "."
    context.note(f"separated by {SEPARATORS[separator]}")
    add_rows(chain(sample, rows), layout, context, cells)


def split(text: IO[str], context: FileContext, separator: str | None = None) -> tuple[str, list[Row], Iterator[Row]]:
    """The separator, the first rows that are not empty, and the others."""
    lines = list(islice((line for line in text if line.strip()), SAMPLE_ROWS))
    if not lines:
        raise context.refusal("it is empty")
    if separator is None:
        likeliest = max(list(SEPARATORS)[:-1], key=lambda each: _rows_alike(lines, each))
        separator = likeliest if _rows_alike(lines, likeliest) else " "
    text.seek(0)
    rows = _rows(text, separator, context)
    return separator, [(line, [cell.strip() for cell in row]) for line, row in islice(rows, SAMPLE_ROWS)], rows


def _rows_alike(lines: Sequence[str], separator: str) -> int:
    """Judges by the later lines, which are past any title."""
    widths = Counter(re.sub('"[^"]*"', "", line).count(separator) for line in lines[len(lines) // 2 :])
    return max((count for width, count in widths.items() if width), default=0)


def _rows(text: IO[str], separator: str, context: FileContext) -> Iterator[Row]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if "".join(row).strip():
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise context.refusal(f"{error}; is a quotation mark left open?", line) from None


def find_layout(sample: Sequence[Row], context: FileContext) -> Header:
    start = next((index for index, (_, row) in enumerate(sample) if _is_data(row)), len(sample))
    heading = next((index for index in range(start) if headers.is_header(sample[index][1])), None)
    # A title can hold a date or a column's name, so a later header outranks both.
    for index, (_, row) in enumerate(sample[:30]):
        if headers.known_names(row) > max(1, headers.known_names(sample[heading][1]) if heading is not None else 0):
            heading = index
    if heading is not None:
        start = next(
            (index for index in range(heading + 1, len(sample)) if _has_numbers(sample[index][1])), len(sample)
        )
    if start == len(sample):
        raise context.refusal("it holds no row with a time and a price")
    width = len(sample[start][1])
    if heading is None and start and len(sample[start - 1][1]) == width:
        heading = start - 1
    first_line = sample[start][0]
    if heading is None:
        names = [str(number + 1) for number in range(width)]
        alike = [row for _, row in sample[start:] if len(row) == width]
        columns = headers.named_by_user(names, context) or columns_by_layout(alike, context, first_line)
        return _checked(Header(first_line, names, {None: columns}), context, first_line)
    line, names = sample[heading]
    others = [row for index, (_, row) in enumerate(sample[:start]) if index != heading and len(row) == len(names)]
    if tickers := next((row for row in others if headers.plain(row[0]) in headers.SYNONYMS["symbol"]), None):
        return _checked(_side_by_side(names, tickers, sample[start], context), context, line)
    if any(row[0] and not any(row[1:]) and headers.plain(row[0]) in ("date", "datetime") for row in others):
        names = ["date", *names[1:]]
    columns = headers.columns_by_name(names, sample[start][1], context, line)
    return _checked(Header(first_line, names, {None: columns}), context, line)


def _is_data(row: Sequence[str]) -> bool:
    return any(map(is_time, row)) and sum(bool(re.search(r"\d", cell)) for cell in row) > 1


def _has_numbers(row: Sequence[str]) -> bool:
    return any(map(is_time, row)) or sum(bool(re.fullmatch(r"\W*\d[\d\W]*", cell)) for cell in row) > 1


def _side_by_side(names: Sequence[str], tickers: Sequence[str], first: Row, context: FileContext) -> Header:
    """Reads yfinance's header: a row of fields, a row of tickers, and the time in the first column."""
    by_symbol: dict[str | None, Columns] = {}
    for symbol in dict.fromkeys(filter(None, tickers[1:])):
        its_own = [name if ticker == symbol else "" for name, ticker in zip(names, tickers, strict=True)]
        by_symbol[symbol] = headers.columns_by_name(["date", *its_own[1:]], first[1], context, first[0])
    return Header(first[0], ["date", *names[1:]], by_symbol)


def _checked(layout: Header, context: FileContext, line: int) -> Header:
    for columns in layout.by_symbol.values() or [{}]:
        headers.check_complete(columns, layout.names, context, line)
    return layout


def describe(columns: Columns, names: Sequence[str], context: FileContext, cells: RawColumns) -> None:
    cells.fixed_point = headers.plain(names[columns["time"]]) == "tsevent"
    lone_price = "high" not in columns and headers.plain(names[columns.get("close", 0)]) in LONE_PRICES
    cells.may_be_trades = lone_price and not context.hints.columns
    pairs = (
        f"{field}={names[index] or index + 1}" for field, index in sorted(columns.items(), key=lambda each: each[1])
    )
    context.note(f"columns {','.join(pairs):.300}")


def add_rows(rows: Iterable[Row], layout: Header, context: FileContext, cells: RawColumns) -> None:
    describe(next(iter(layout.by_symbol.values())), layout.names, context, cells)
    whole = _whole(rows, layout, context)
    while chunk := list(islice(whole, max(1, 10 * ROWS_AT_ONCE // max(10, len(layout.names))))):
        lines = [line for line, _ in chunk]
        for symbol, columns in layout.by_symbol.items():
            named = {"symbol": [symbol] * len(chunk)} if symbol else {}
            cells.add({field: [row[index] for _, row in chunk] for field, index in columns.items()} | named, lines)


def _whole(rows: Iterable[Row], layout: Header, context: FileContext) -> Iterator[Row]:
    """A row with too many cells may have had a number split, and one with too few may have been cut off."""
    width, columns = len(layout.names), next(iter(layout.by_symbol.values()))
    needed = 1 + max(index for each in layout.by_symbol.values() for index in each.values())
    value = next(columns[field] for field in VALUES if field in columns)
    for line, row in rows:
        if line < layout.first_line:
            if [cell.strip() for cell in row[1:]] != layout.names[1:]:
                context.skip("title or header", [line])
        elif needed <= len(row) <= width or (len(row) > width and not "".join(row[width:]).strip()):
            yield line, row
        elif any("\n" in cell for cell in row):
            raise context.refusal("a quotation mark is left open", line)
        elif len(row) <= max(value, columns["time"]) or not is_time(row[columns["time"]].strip()):
            context.skip("not a row of the table", [line])
        else:
            raise context.refusal(f"{len(row)} fields, where the table has {width}", line)
