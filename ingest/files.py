"""Reads bars from plain OHLCV CSV and JSON Lines. What it cannot read for certain, it refuses."""

import codecs
import csv
import io
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic_core import from_json

from headstart.schemas.base import validated
from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import Bar

log = logging.getLogger(__name__)

# Each field's column names, the preferred one first.
COLUMNS = {
    "symbol": ("symbol", "ticker"),
    "time": ("datetime", "timestamp", "date", "time"),
    "open": ("open",),
    "high": ("high",),
    "low": ("low",),
    "close": ("close",),
    "volume": ("volume", "vol"),
}
SEPARATORS = ",;\t|"
BLANKS = {"", "null", "nan", "na", "n/a"}
# A bare number outside these years is more likely a spreadsheet's day count, or digits run together.
EPOCH_YEARS = range(1980, 2100)
LINES_NAMED = 5

Row = tuple[int, object]


def read_files(paths: Iterable[Path], symbol: str | None = None) -> list[Bar]:
    """Merged by time, oldest first. Rows with the same time keep their order, so the last one is the correction."""
    return sorted((bar for path in paths for bar in _read(path, symbol)), key=lambda bar: bar.time)


def _read(path: Path, symbol: str | None) -> list[Bar]:
    text = _text(path)
    rows = _json_rows(text, path) if text.lstrip().startswith(("{", "[")) else _csv_rows(text, path)
    bars = []
    for line, row in rows:
        if isinstance(row, dict) and row.get("symbol") is None:
            row["symbol"] = symbol or path.stem
        bars.append(validated(Bar, row, f"{path}, line {line}"))
    if not bars:
        raise InvalidInput(f"{path} holds no bars")
    named = sorted({str(bar.symbol) for bar in bars})
    if symbol and symbol not in named:
        raise InvalidInput(
            f"{path} names its symbols, and {symbol!r} is not among them: {', '.join(named[:10])}"
        )
    return [bar for bar in bars if symbol in (None, bar.symbol)]


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
        return content.decode(
            "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        )
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text: save it as plain CSV or JSON Lines") from None


def _json_rows(text: str, path: Path) -> Iterator[Row]:
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        try:
            parsed = from_json(content) if content.strip() else []
        except ValueError as error:
            raise InvalidInput(f"{path}, line {line}: not one whole JSON value ({error})") from None
        yield from ((line, record) for record in (parsed if isinstance(parsed, list) else [parsed]))


def _csv_rows(text: str, path: Path) -> Iterator[Row]:
    rows = _split(text, path)
    line, header = next(rows, (1, []))
    names = [name.casefold() for name in header]
    columns = _columns(names, f"{path}, line {line}")
    without_close = []
    for line, cells in rows:
        if any(cells[len(names) :]) or len(cells) <= max(columns.values()):
            raise InvalidInput(f"{path}, line {line}: {len(cells)} fields under a header of {len(names)}")
        row = {
            field: cells[index] for field, index in columns.items() if cells[index].casefold() not in BLANKS
        }
        if "symbol" in columns and cells[columns["symbol"]]:
            row["symbol"] = cells[columns["symbol"]]  # NA is a ticker too
        if "close" not in row:
            without_close.append(line)
            continue
        if "clock" in row and "time" in row:
            row["time"] += "T" + row.pop("clock")
        _check_epoch(row, f"{path}, line {line}")
        yield line, row
    if without_close:
        lines = ", ".join(map(str, without_close[:LINES_NAMED])) + (
            ", …" if without_close[LINES_NAMED:] else ""
        )
        log.warning("%s: skipped %d row(s) with no close, at line %s", path, len(without_close), lines)


def _split(text: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    separator = max(SEPARATORS, key=re.split("[\r\n]", text.lstrip(), maxsplit=1)[0].count)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise InvalidInput(f"{path}, line {reader.line_num}: {error}") from None


def _columns(names: list[str], source: str) -> dict[str, int]:
    columns = {}
    for field, synonyms in COLUMNS.items():
        if name := next((name for name in synonyms if name in names), None):
            if names.count(name) > 1:
                raise InvalidInput(f"{source}: there are two columns called {name}")
            columns[field] = names.index(name)
    for field in ("time", "close"):
        if field not in columns:
            raise InvalidInput(f"{source}: the header needs a column called {' or '.join(COLUMNS[field])}")
    if names[columns["time"]] == "date" and "time" in names:
        columns["clock"] = names.index("time")
    return columns


def _check_epoch(row: dict[str, str], source: str) -> None:
    time = row.get("time", "")
    if re.fullmatch(r"[\d.]+", time) and not re.fullmatch(r"\d{8}", time):
        year = validated(Bar, row, source).time.year
        if year not in EPOCH_YEARS:
            raise InvalidInput(
                f"{source}: time: as an epoch, {time} is in {year}; write it like 2024-03-01T14:30:00Z"
            )
