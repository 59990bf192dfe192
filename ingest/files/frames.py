"""A DataFrame's records. It is read as a Parquet file would be, so its columns can have any of the usual names."""

import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from headstart.ingest.files.context import Hints
from headstart.ingest.files.reader import read_files
from headstart.ingest.files.table import Table
from headstart.ingest.files.zones import Times
from headstart.schemas.errors import InvalidInput

ROWS_AT_ONCE = 10_000
WORTH_A_WARNING = re.compile("skipped|read adjusted|warning")


def records_of(frame: Any, symbol: str) -> Iterator[dict[str, Any]]:
    """Gives a frame's records, oldest first. If it has several symbols, only this one's are taken."""
    if not len(frame):
        return iter(())
    notes: list[str] = []
    records, _ = read_frames([frame], Hints(), notes.append, symbol=symbol)
    if len(records.symbols) > 1:
        records, _ = read_frames([frame], Hints(symbol=symbol), lambda _: None, symbol=symbol)
    for note in filter(WORTH_A_WARNING.search, notes):
        warnings.warn(note.replace("warning: DataFrame: ", ""), stacklevel=1)
    return (
        each for start in range(0, len(records), ROWS_AT_ONCE) for each in records.records(start, start + ROWS_AT_ONCE)
    )


def read_frames(
    sources: Iterable[Any],
    hints: Hints,
    say: Callable[[str], object],
    interval_s: float | None = None,
    symbol: str | None = None,
) -> tuple[Table, Times]:
    """Does as `read_files`, with frames among the paths. Of a frame with columns for each ticker, it takes `symbol`."""
    with tempfile.TemporaryDirectory() as folder:
        paths = []
        for number, source in enumerate(sources):
            if isinstance(source, str | os.PathLike):
                paths.append(Path(source))
            else:
                paths.append(Path(folder, str(number), "DataFrame"))
                paths[-1].parent.mkdir()
                pq.write_table(_as_table(source, symbol), paths[-1])
        unfiled = partial(re.compile(re.escape(folder) + r"[/\\]\d+[/\\]").sub, "")
        try:
            return read_files(paths, hints, lambda note: say(unfiled(note)), interval_s)
        except InvalidInput as error:
            raise InvalidInput(unfiled(str(error))) from None


def _as_table(frame: Any, symbol: str | None) -> pa.Table:
    if not hasattr(frame, "columns") and hasattr(frame, "to_frame"):
        frame = frame.to_frame("close")
    if getattr(getattr(frame, "columns", None), "nlevels", 1) == 2:
        frame = _one_ticker(frame, symbol) if symbol else _all_tickers(frame)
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


def _all_tickers(frame: Any) -> Any:
    of_fields = 0 if "close" in {str(name).lower() for name in frame.columns.get_level_values(0)} else 1
    return frame.stack(1 - of_fields).dropna(how="all").rename_axis(["time", "symbol"]).reset_index()
