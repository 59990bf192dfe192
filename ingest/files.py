"""Reads bars from plain OHLCV CSV and JSON Lines. What it cannot read for certain, it refuses."""

import io
import logging
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from pydantic_core import from_json

from headstart.ingest.csv_tables import TIME_COLUMNS, read_text, rows_of
from headstart.schemas.base import validated
from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import Bar
from headstart.sessions.history import by_symbol

log = logging.getLogger(__name__)

COLUMNS = {
    "symbol": ("symbol", "ticker"),
    "time": TIME_COLUMNS,
    "open": ("open",),
    "high": ("high",),
    "low": ("low",),
    "close": ("close",),
    "volume": ("volume", "vol"),
}
BLANKS = {"", "null", "nan", "na", "n/a"}


def read_files(paths: Iterable[Path], symbol: str | None = None) -> list[Bar]:
    """Merged by time, oldest first. Rows with the same time keep their order, so the last one is the correction."""
    files = [(path, _read(path, symbol)) for path in paths]
    _warn_of_overlaps(files)
    bars = sorted((bar for _, its_own in files for bar in its_own), key=lambda bar: bar.time)
    if corrections := len(set(bars)) - len({(bar.symbol, bar.time) for bar in bars}):
        log.warning("%d bar(s) have the symbol and time of an earlier one, and will replace it", corrections)
    return bars


def _warn_of_overlaps(files: list[tuple[Path, list[Bar]]]) -> None:
    """Such as one symbol's daily and hourly bars, which would make a series that no session ever sees."""
    spans = [
        (name, series[0].time, series[-1].time, path)
        for path, bars in files
        for name, series in by_symbol(bars).items()
    ]
    for (name, _, end, first), (other, start, _, second) in pairwise(sorted(spans)):
        if name == other and start <= end:
            log.warning("%s and %s both hold %s at the same dates, and are merged into one series", first, second, name)


def _read(path: Path, symbol: str | None) -> list[Bar]:
    text = read_text(path)
    if not text.strip():
        raise InvalidInput(f"{path} is empty")
    rows = _json_rows(text, path) if text.lstrip().startswith(("{", "[")) else _csv_rows(text, path)
    bars = []
    for source, row in rows:
        if isinstance(row, dict) and row.get("symbol") is None:
            row["symbol"] = symbol or path.stem
        bars.append(validated(Bar, row, source))
    if not bars:
        raise InvalidInput(f"{path} holds no bars")
    named = sorted({str(bar.symbol) for bar in bars})
    if symbol and symbol not in named:
        raise InvalidInput(f"{path} names its symbols, and {symbol!r} is not among them: {', '.join(named[:10])}")
    chosen = [bar for bar in bars if symbol in (None, bar.symbol)]
    if len(chosen) < len(bars):
        log.warning("%s: left out %d bar(s) of symbols other than %s", path, len(bars) - len(chosen), symbol)
    return chosen


def _json_rows(text: str, path: Path) -> Iterator[tuple[str, object]]:
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        source = f"{path}, line {line}"
        try:
            parsed = from_json(content) if content.strip() else []
        except ValueError as error:
            raise InvalidInput(f"{source}: not one whole JSON value ({error})") from None
        yield from ((source, record) for record in (parsed if isinstance(parsed, list) else [parsed]))


def _csv_rows(text: str, path: Path) -> Iterator[tuple[str, object]]:
    without_close = []
    for source, cells in rows_of(text, path, COLUMNS, required=("time", "close")):
        # NA is a ticker too.
        row = {field: cell for field, cell in cells.items() if field == "symbol" or cell.casefold() not in BLANKS}
        if "close" in row:
            yield source, row
        else:
            without_close.append(source)
    if without_close:
        log.warning("skipped %d row(s) with no close, the first at %s", len(without_close), without_close[0])
