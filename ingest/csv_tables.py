"""Reads a CSV file whose first line names its columns."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from headstart.schemas.base import parse_time
from headstart.schemas.errors import InvalidInput

SEPARATORS = ",;\t|"
TIME_COLUMNS = ("datetime", "timestamp", "date", "time")
# A bare number outside these years is more likely a spreadsheet's day count, or digits run together.
EPOCH_YEARS = range(1980, 2100)


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text: save it as plain text in UTF-8") from None


def rows_of(
    text: str, path: Path, wanted: Mapping[str, Sequence[str]], required: Collection[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, for messages, and its cells by field. `wanted` gives each field's names, the best first."""
    rows = _split(text, path)
    line, header = next(rows, (1, []))
    names = [name.casefold() for name in header]
    columns = _columns(names, wanted, required, f"{path}, line {line}")
    clock = names.index("time") if names[columns["time"]] == "date" and "time" in names else None
    for line, cells in rows:
        source = f"{path}, line {line}"
        if any(cells[len(names) :]) or len(cells) <= max(*columns.values(), clock or 0):
            raise InvalidInput(f"{source}: {len(cells)} fields under a header of {len(names)}")
        row = {field: cells[index] for field, index in columns.items()}
        if clock is not None and cells[clock]:
            row["time"] += "T" + cells[clock]
        _check_epoch(row["time"], source)
        yield source, row


def _split(text: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    separator = max(SEPARATORS, key=re.split("[\r\n]", text.lstrip(), maxsplit=1)[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise InvalidInput(f"{path}, line {reader.line_num}: {error}") from None


def _columns(
    names: list[str], wanted: Mapping[str, Sequence[str]], required: Collection[str], source: str
) -> dict[str, int]:
    columns = {}
    for field, synonyms in wanted.items():
        if name := next((name for name in synonyms if name in names), None):
            if names.count(name) > 1:
                raise InvalidInput(f"{source}: there are two columns called {name}")
            columns[field] = names.index(name)
        elif field in required:
            raise InvalidInput(
                f"{source}: the first line must be a header with a column called {' or '.join(synonyms)}, "
                f"and it has {', '.join(names)!r:.120}"
            )
    return columns


def _check_epoch(time: str, source: str) -> None:
    if not re.fullmatch(r"[\d.]+", time) or re.fullmatch(r"\d{8}", time):
        return
    try:
        year = parse_time(time).year
    except ValueError:
        return  # reported with the row's other problems
    if year not in EPOCH_YEARS:
        raise InvalidInput(f"{source}: time: as an epoch, {time} is in {year}; write it like 2024-03-01T14:30:00Z")
