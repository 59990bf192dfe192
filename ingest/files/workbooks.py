"""An Excel workbook's sheets, each as CSV."""

import csv
import io
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from headstart.ingest.recognition.columns import is_time
from headstart.schemas.errors import InvalidInput

SAMPLE_ROWS = 50
FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,9})"[^>/]*>')


def sheets(name: str, file: IO[bytes], say: Callable[[str], object]) -> Iterator[tuple[str, IO[bytes]]]:
    """Of several sheets, those with a column of times are read, and each is named after its title."""
    try:
        book = CalamineWorkbook.from_filelike(file)
        every = [book.get_sheet_by_name(title, load_merged_cells=False) for title in book.sheet_names]
    except CalamineError as error:
        raise InvalidInput(f"{name}: this workbook cannot be read: {error!s:.200}. Save it as CSV") from None
    filled = [sheet for sheet in every if sheet.height]
    if not (tables := list(filter(_has_times, filled)) or filled):
        raise InvalidInput(f"{name}: it is empty")
    if passed := [sheet.name for sheet in filled if sheet not in tables]:
        say(f"{name}: ignored the sheet(s) {', '.join(passed):.300}, with no column of times")
    for sheet in tables:
        with tempfile.TemporaryFile() as copy:
            text = io.TextIOWrapper(copy, "utf-8-sig", "replace", newline="")
            csv.writer(text).writerows(_rows(sheet))
            text.detach().seek(0)
            yield f"{name}/{sheet.name}" if len(tables) > 1 else name, copy


def cells_spanned(xml: bytes) -> int:
    """Counts the cells up to a sheet's last, since calamine makes room for them all."""
    columns, rows = {b""}, 0
    for cell in FILLED_CELL.finditer(xml):
        columns.add(cell[1])
        rows = max(rows, int(cell[2]))
    return rows * max(sum((letter - 64) * 26**n for n, letter in enumerate(each[::-1])) for each in columns)


def _rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    for row in sheet.iter_rows():
        yield [str(cell).removesuffix(".0" if isinstance(cell, float) else "") for cell in row]


def _has_times(sheet: CalamineSheet) -> bool:
    timed = (place for row in islice(_rows(sheet), SAMPLE_ROWS) for place, cell in enumerate(row) if is_time(cell))
    return max(Counter(timed).values(), default=0) > 2
