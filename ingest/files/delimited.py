"""CSV and its kin: the separator, and the rows that belong to the table."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO

from headstart.ingest.files.context import FileContext
from headstart.ingest.files.headers import TITLE_ROWS, Header, Row, find_header
from headstart.ingest.files.layouts import SAMPLE_ROWS, describe
from headstart.ingest.files.raw_columns import ROWS_AT_ONCE, RawColumns
from headstart.ingest.recognition.columns import is_time
from headstart.ingest.recognition.names import known_names
from headstart.ingest.recognition.tables import VALUES

# In a tie the earlier wins: a comma beside any of the first three is a decimal one.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


def read_delimited(text: IO[str], context: FileContext, cells: RawColumns) -> None:
    separator, sample, rows = split(text, context)
    header = find_header(sample, context)
    cells.usual_decimal = None if separator == ";" else "."
    context.note(f"separated by {SEPARATORS[separator]}")
    add_rows(chain(sample, rows), header, context, cells)


def split(
    text: IO[str], context: FileContext, names_in: Callable[[list[str]], int] = known_names
) -> tuple[str, list[Row], Iterator[Row]]:
    """The separator, the first rows that are not empty, and the others. `names_in` counts a header's known names."""
    if not (start := "".join(islice((line for line in text if line.strip()), SAMPLE_ROWS))):
        raise context.refusal("it is empty")
    lines = re.split(r"[\r\n]+", re.sub('"[^"]*"', lambda quoted: re.sub(r"\W", " ", quoted[0]), start).rstrip("\r\n"))
    fits = {each: _fit([line.split(each) for line in lines], names_in) for each in list(SEPARATORS)[:-1]}
    separator = max(fits, key=fits.__getitem__) if any(map(any, fits.values())) else " "
    text.seek(0)
    rows = _rows(text, separator, context)
    return separator, [(line, [cell.strip() for cell in row]) for line, row in islice(rows, SAMPLE_ROWS)], rows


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
        raise context.refusal(f"{error}; is a quotation mark left open?", line) from None


def add_rows(rows: Iterable[Row], header: Header, context: FileContext, cells: RawColumns) -> None:
    describe(header.layout, header.names, context, cells)
    whole = _whole(rows, header, context)
    while chunk := list(islice(whole, max(1, 10 * ROWS_AT_ONCE // max(10, len(header.names))))):
        lines = [line for line, _ in chunk]
        for symbol, columns in header.layout.items():
            cells.add({field: [row[index] for _, row in chunk] for field, index in columns.items()}, lines, symbol)


def _whole(rows: Iterable[Row], header: Header, context: FileContext) -> Iterator[Row]:
    """A row with too many cells may have had a number split, and one with too few may have been cut off."""
    width, columns = len(header.names), next(iter(header.layout.values()))
    optional = ("finished", "id") if "text" in columns else ("finished",)
    needed = 1 + max(index for each in header.layout.values() for field, index in each.items() if field not in optional)
    value = next(columns[field] for field in VALUES if field in columns)
    for line, row in rows:
        if line < header.first_line:
            if [cell.strip() for cell in row[1:]] not in (header.names[1:], header.names[2:]):
                context.skip("title or header", [line])
        elif needed <= len(row) <= width or (len(row) > width and not "".join(row[width:]).strip()):
            yield line, row if len(row) >= width else row + [""] * (width - len(row))
        elif any("\n" in cell for cell in row):
            raise context.refusal("a quotation mark is left open", line)
        elif len(row) <= max(value, columns["time"]) or not is_time(row[columns["time"]].strip()):
            context.skip("not a row of the table", [line])
        else:
            raise context.refusal(f"{len(row)} fields, where the table has {width}", line)
