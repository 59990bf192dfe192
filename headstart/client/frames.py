"""A DataFrame's records. It is read as a Parquet file would be, so its columns can have any of the usual names."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from headstart.ingest.files.context import Hints
from headstart.ingest.files.reader import read_files
from headstart.schemas.errors import InvalidInput

ROWS_AT_ONCE = 10_000


def records_of(frame: Any, symbol: str) -> Iterator[dict[str, Any]]:
    """Gives a frame's records, oldest first. If it has several symbols, only this one's are taken."""
    if not len(table := _as_table(frame, symbol)):
        return iter(())
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(table, path := Path(folder, "DataFrame"))
        notes: list[str] = []
        try:
            records, _ = read_files([path], Hints(), notes.append)
            if len(records.symbols) > 1:
                records, _ = read_files([path], Hints(symbol=symbol), lambda _: None)
        except InvalidInput as error:
            raise InvalidInput(str(error).replace(str(path), path.name)) from None
    for note in notes:
        if "skipped" in note:
            warnings.warn(note.replace(str(path), path.name), stacklevel=1)
    return (
        each for start in range(0, len(records), ROWS_AT_ONCE) for each in records.records(start, start + ROWS_AT_ONCE)
    )


def _as_table(frame: Any, symbol: str) -> pa.Table:
    if getattr(getattr(frame, "columns", None), "nlevels", 1) == 2:
        frame = _one_ticker(frame, symbol)
    try:
        table = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InvalidInput(f"this is not a table of records: {error}") from None
    unnamed = [field.name for field in table.schema if field.name.startswith("__index_level_")]
    times = {name: "time" for name in unnamed if pa.types.is_temporal(table.schema.field(name).type)}
    return table.rename_columns(times).drop_columns([name for name in unnamed if name not in times])


def _one_ticker(frame: Any, symbol: str) -> Any:
    """yfinance gives each column a field and a ticker."""
    for level in (1, 0):
        if symbol in (names := set(frame.columns.get_level_values(level))) or len(names) == 1:
            return frame.xs(symbol if symbol in names else names.pop(), axis=1, level=level)
    raise InvalidInput(f"this DataFrame has several tickers, and {symbol!r} is none of them: select one")
