"""An Excel workbook's sheets, each as CSV."""

import csv
import io
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, time
from itertools import islice
from typing import IO, Any

import openpyxl

from headstart.ingest.recognition.columns import is_time
from headstart.schemas.errors import InvalidInput

EXCEL_ROWS, SAMPLE_ROWS = 2**20, 50


def sheets(
    name: str, file: IO[bytes], spend: Callable[[int], object], say: Callable[[str], object]
) -> Iterator[tuple[str, IO[bytes]]]:
    """Of several sheets, those with a column of times are read, and each is named after its title."""
    book = _guarded(name, lambda: openpyxl.load_workbook(file, read_only=True, data_only=True))
    samples = {
        sheet: _guarded(name, lambda sheet=sheet: list(islice(_rows(sheet), SAMPLE_ROWS))) for sheet in book.worksheets
    }
    filled = [sheet for sheet, rows in samples.items() if any(map(any, rows))]
    if not (tables := [sheet for sheet in filled if _has_times(samples[sheet])] or filled):
        raise InvalidInput(f"{name}: it is empty")
    if passed := [sheet.title for sheet in filled if sheet not in tables]:
        say(f"{name}: ignored the sheet(s) {', '.join(passed):.300}, with no column of times")
    for sheet in tables:
        with tempfile.TemporaryFile() as copy:
            _guarded(name, lambda sheet=sheet, copy=copy: _write(sheet, copy, spend))
            yield f"{name}/{sheet.title}" if len(tables) > 1 else name, copy


def _guarded(name: str, read: Callable[..., Any]) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about styles and extensions
            return read()
    except InvalidInput:
        raise
    except Exception as error:  # openpyxl lets any error of its parsers through
        raise InvalidInput(f"{name}: this workbook cannot be read: {error!r:.200}") from None


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs write wrong ones
    return (list(map(_text, row)) for row in islice(sheet.iter_rows(values_only=True), EXCEL_ROWS))


def _text(value: object) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)


def _has_times(rows: list[list[str]]) -> bool:
    return (
        max(Counter(place for row in rows for place, cell in enumerate(row) if is_time(cell)).values(), default=0) > 2
    )


def _write(sheet: Any, copy: IO[bytes], spend: Callable[[int], object]) -> None:
    """Empty rows are kept, so that a line's number is its row's."""
    text, width = io.TextIOWrapper(copy, "utf-8-sig", "replace", newline=""), 0
    writer = csv.writer(text)
    for row in _rows(sheet):
        width = max(width, len(row))
        spend(writer.writerow(row and row + [""] * (width - len(row))))
    text.detach().seek(0)
