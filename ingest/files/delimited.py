"""CSV and its kin: the separator, and the rows that belong to the table."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import IO

from headstart.ingest.files.context import FileContext
from headstart.ingest.files.headers import TITLE_ROWS, Header, Row, find_header
from headstart.ingest.files.layouts import CLOSES, SAMPLE_ROWS, describe
from headstart.ingest.files.raw_columns import ROWS_AT_ONCE, RawColumns
from headstart.ingest.recognition.columns import form_of, is_time
from headstart.ingest.recognition.names import known_names, matches, plain
from headstart.ingest.recognition.tables import VALUES

# In a tie the earlier wins: a comma beside any of the first three is a decimal one.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


def read_delimited(text: IO[str], context: FileContext, cells: RawColumns) -> None:
    separator, sample, rows = split(text, context)
    if (top := _row_of_dates(sample)) is not None:
        context.note("the dates run across the columns")
        context.unit = "column"
        rows = _turned(sample[top][1], [row for _, row in chain(sample[top + 1 :], rows)], context)
        sample = list(islice(rows, SAMPLE_ROWS))
    header = find_header(sample, context)
    cells.usual_decimal = None if separator == ";" else "."
    context.note(f"separated by {SEPARATORS[separator]}")
    add_rows(chain(sample, rows), header, context, cells)


def split(
    text: IO[str], context: FileContext, names_in: Callable[[list[str]], int] = known_names
) -> tuple[str, list[Row], Iterator[Row]]:
    """Gives the separator, the first rows that are not empty, and the others. `names_in` counts known names."""
    if not (start := "".join(islice((line for line in text if line.strip()), SAMPLE_ROWS))):
        raise context.refusal("it is empty")
    lines = re.split(r"[\r\n]+", re.sub('"[^"]*"', lambda quoted: re.sub(r"\W", " ", quoted[0]), start).rstrip("\r\n"))
    fits = {each: _fit([line.split(each) for line in lines], names_in) for each in list(SEPARATORS)[:-1]}
    separator = max(fits, key=fits.__getitem__) if any(map(any, fits.values())) else " "
    text.seek(0)
    rows = _rows(text, separator, context)
    return separator, [(line, [cell.strip() for cell in row]) for line, row in islice(rows, SAMPLE_ROWS)], rows


def _row_of_dates(sample: Sequence[Row]) -> int | None:
    """Finds a header that is mostly dates, over rows that are not."""
    dated = [sum(form_of(cell) == "date" for cell in row) > max(2, len(row) / 2) for _, row in sample[:TITLE_ROWS]]
    return dated.index(True) if sum(dated) == 1 and len(sample) > dated.index(True) + 1 else None


def _turned(header: list[str], rows: Sequence[list[str]], context: FileContext) -> Iterator[Row]:
    """Makes a row of each date's column, under a header of each row's symbol, its field, or both."""
    columns = [[cell.strip() for cell in each] for each in zip_longest(header, *rows, fillvalue="")]
    labels = [each for each in columns if not is_time(each[0])]
    fields = [each for each in labels if any(plain(cell) in (*CLOSES, "price") for cell in each[1:])][:1]
    others = [each for each in labels if each not in fields]
    symbols = ([others[place] for place in matches([each[0] for each in others], "symbol")] or others)[:1]
    if symbols and not fields and not context.hints.columns:
        context.hints = replace(context.hints, wide=True)
    names = [" ".join(parts) for parts in zip(*symbols, *fields, strict=True)][1:]
    dated = [(number, each) for number, each in enumerate(columns, 1) if is_time(each[0])]
    return iter([(0, ["date", *(names or ["close"] * len(rows))]), *dated])


def _fit(rows: Sequence[list[str]], names_in: Callable[[list[str]], int]) -> tuple[bool, int]:
    """Says whether a header shows, and how many rows are as wide as the later ones, which are past any title."""
    if not (usual := Counter(len(row) for row in rows[len(rows) // 2 :] if row[1:]).most_common(1)):
        return False, 0
    return any(row[1:] and names_in(row) > 1 for row in rows[:TITLE_ROWS]), sum(len(row) == usual[0][0] for row in rows)


def _rows(text: IO[str], separator: str, context: FileContext) -> Iterator[Row]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise context.refusal(f"{error}: close the quotation mark that is left open", line) from None


def add_rows(rows: Iterable[Row], header: Header, context: FileContext, cells: RawColumns) -> None:
    describe(header.layout, header.names, context, cells)
    whole, width = _table_rows(rows, header, context), len(header.names)
    while True:
        # One list for all the cells, since a list for each row would keep the garbage collector busy.
        lines, flat = list[int](), list[str]()
        for line, row in islice(whole, max(1, 10 * ROWS_AT_ONCE // max(10, width))):
            lines.append(line)
            flat += row
        if not lines:
            return
        for symbol, columns in header.layout.items():
            cells.add({field: flat[index::width] for field, index in columns.items()}, lines, symbol)


def _table_rows(rows: Iterable[Row], header: Header, context: FileContext) -> Iterator[Row]:
    """Yields the table's rows. One with too many cells may have had a number split, and with too few been cut off."""
    width, columns = len(header.names), next(iter(header.layout.values()))
    optional = ("finished", "id") if "text" in columns else ("finished",)
    needed = 1 + max(index for each in header.layout.values() for field, index in each.items() if field not in optional)
    value = next(columns[field] for field in VALUES if field in columns)
    for line, row in rows:
        if line < header.first_line:
            if [cell.strip() for cell in row[1:]] not in (header.names[1:], header.names[2:]):
                context.skip("title or header", [line])
        elif needed <= len(row) <= width or (len(row) > width and not "".join(row[width:]).strip()):
            yield line, row if len(row) == width else row[:width] + [""] * (width - len(row))
        elif any("\n" in cell for cell in row):
            raise context.flaw("a quotation mark is left open", line)
        elif len(row) <= max(value, columns["time"]) or not is_time(row[columns["time"]].strip()):
            context.skip("not a row of the table", [line])
        else:
            raise context.flaw(f"{len(row)} fields, where the table has {width}", line)
