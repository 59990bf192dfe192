"""A file's cells as text, by field. They wait on disk, because a column is judged whole before it is converted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headstart.ingest.files.context import Decimal, FileContext
from headstart.ingest.recognition import books, candles
from headstart.ingest.recognition import columns as sampled
from headstart.ingest.recognition.stories import plain_text
from headstart.ingest.recognition.tables import VALUES
from headstart.ingest.recognition.vendors import UNFINISHED

ROWS_AT_ONCE = 50_000
BLANKS = pa.array(sampled.BLANKS)
# NA is a ticker too.
AS_WRITTEN = "symbol", "text", "id", "venue", "group"
SYMBOL_SEPARATOR = ";"
SCHEMA = pa.schema([("cells", pa.string())])

Lines = NDArray[np.int64]
Chunk = tuple[Any, Lines]
"""Some of a column's cells as an Arrow array, with None for a blank, and the line of each."""


def mask_of(condition: Any) -> NDArray[np.bool_]:
    """Converts Arrow's booleans to NumPy's. A blank is false."""
    return np.asarray(pc.fill_null(condition, False))


def as_strings(column: Any) -> Any:
    """Writes an Arrow array of any plain type as a text file would have it."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return pc.binary_join(column.cast(pa.list_(pa.string())), SYMBOL_SEPARATOR)
    if pa.types.is_timestamp(column.type) and column.type.tz:
        # Its own offset tells a day from an instant. It is stored in UTC, which serves if Arrow does not know the zone.
        with suppress(pa.ArrowInvalid):
            if column.type.tz != "UTC":
                return column.cast(pa.string())
        return pc.binary_join_element_wise(column.cast(pa.timestamp(column.type.unit)).cast(pa.string()), "Z", "")
    return column.cast(pa.string())


def mapped(cells: Any, chosen: Any, change: Callable[[str], str | None]) -> Any:
    """Applies a function to the chosen cells, once for each distinct one."""
    if not pc.any(chosen).as_py():
        return cells
    encoded = pc.if_else(chosen, cells, None).dictionary_encode()
    results = pa.array(list(map(change, encoded.dictionary.to_pylist())), cells.type)
    return pc.if_else(chosen, results.take(encoded.indices), cells)


class RawColumns:
    def __init__(self, context: FileContext, spill: IO[bytes]) -> None:
        self._context, self._spill = context, spill
        self._chunks: list[tuple[Lines, dict[str, tuple[int, int]]]] = []
        self.fields: set[str] = set()
        self.usual_decimal: Decimal | None = "."
        """What the format suggests, where the numbers themselves don't say."""
        self.fixed_point = self.may_correct = self.may_be_trades = False
        self.ids_are_guessed = False
        """Whether only its name says that a column holds the stories' ids."""
        self.group = ""
        """The name of a column that may tell symbols apart."""
        self.zone_mentioned: str | None = None
        """One that the file's start names, as in its metadata or in a column. It may be only the exchange's."""

    def __len__(self) -> int:
        return sum(len(lines) for lines, _ in self._chunks)

    def add(self, columns: Mapping[str, Any], numbers: Sequence[int], symbol: str | None = None) -> None:
        """Leaves out, and reports, the rows that have no time or no value. `symbol` is one that the header gives."""
        lines = np.asarray(numbers, np.int64)
        cleaned = {field: _cleaned(cells, field) for field, cells in columns.items()}
        if symbol:
            cleaned["symbol"] = pa.repeat(symbol, len(lines))
        if "counter" in cleaned:
            pairs = pc.binary_join_element_wise(cleaned["symbol"], cleaned.pop("counter"), "/")
            cleaned["symbol"] = pc.coalesce(pairs, cleaned["symbol"])
        if parts := [cleaned.pop(field) for field in ("year", "month") if field in cleaned]:
            cleaned["time"] = pc.binary_join_element_wise(*parts, cleaned["time"], "-")
        if "ask" in cleaned:
            cleaned["bid"] = pc.if_else(cleaned["ask"].is_valid(), cleaned["bid"], None)
        timed = mask_of(pc.match_substring_regex(cleaned["time"], r"\d"))
        valued = np.logical_or.reduce([mask_of(cleaned[field].is_valid()) for field in VALUES if field in cleaned])
        self._context.skip("no time", lines[~timed].tolist())
        if "kind" in cleaned:
            other = mask_of(pc.invert(pc.match_substring_regex(cleaned.pop("kind"), books.TRADE)))
            self._context.skip("no trade", lines[timed & other].tolist())
            timed = timed & ~other
        if "finished" in cleaned:
            forming = mask_of(pc.match_substring_regex(cleaned.pop("finished"), candles.FORMING))
            self._context.skip(UNFINISHED.what, lines[timed & forming].tolist())
            timed = timed & ~forming
        self._context.skip("no text" if "text" in cleaned else "no price", lines[timed & ~valued].tolist())
        places, kept = {}, timed & valued
        for field, cells in cleaned.items():
            if (chosen := cells.filter(kept)).null_count < len(chosen):
                start = self._spill.seek(0, 2)
                places[field] = start, self._spill.write(pa.record_batch([chosen], SCHEMA).serialize())
        if kept.any():
            self._chunks.append((lines[kept], places))
            self.fields |= places.keys()

    def column(self, field: str) -> Iterator[Chunk]:
        for lines, places in self._chunks:
            if field not in places:
                yield pa.nulls(len(lines), pa.string()), lines
                continue
            self._spill.seek(places[field][0])
            yield pa.ipc.read_record_batch(pa.py_buffer(self._spill.read(places[field][1])), SCHEMA)[0], lines

    def coded(self, field: str) -> tuple[list[str], NDArray[np.int32]]:
        """Gives a column's distinct cells, and each row's place among them."""
        if field not in self.fields:
            return [""], np.broadcast_to(np.int32(0), len(self))
        codes = Codes()
        places = np.concatenate([codes.of(*chunk) for chunk in self.column(field)])
        return [cell or "" for cell in codes.first_lines], places

    def lines_of(self, chosen: NDArray[np.bool_]) -> list[int]:
        return np.concatenate([lines for lines, _ in self._chunks])[chosen].tolist() if chosen.any() else []

    def line_of(self, row: int) -> int:
        for lines, _ in self._chunks:
            if row < len(lines):
                break
            row -= len(lines)
        return int(lines[row])


class Codes:
    """Numbers a column's distinct cells in the order in which they first appear."""

    def __init__(self) -> None:
        self.first_lines: dict[str | None, int] = {}
        self._numbers: dict[str | None, int] = {}

    def of(self, cells: Any, lines: Lines) -> NDArray[np.int32]:
        encoded = cells.dictionary_encode(null_encoding="encode")
        indices = np.asarray(encoded.indices)
        numbers = []
        for cell, first in zip(encoded.dictionary.to_pylist(), np.unique(indices, return_index=True)[1], strict=True):
            self.first_lines.setdefault(cell, int(lines[first]))
            numbers.append(self._numbers.setdefault(cell, len(self._numbers)))
        return np.take(np.array(numbers, np.int32), indices)


def _cleaned(given: Any, field: str) -> Any:
    cells = pc.utf8_trim_whitespace(given if isinstance(given, pa.Array) else pa.array(given, pa.string()))
    if mask_of(pc.starts_with(cells, '="')).any():
        cells = pc.replace_substring_regex(cells, '^="(.*)"$', r"\1")  # how exports keep Excel from reformatting
    if field == "text":
        cells = pc.utf8_trim(pc.replace_substring(cells, "\N{NO-BREAK SPACE}", " "), "\0 ")
        cells = mapped(cells, pc.match_substring_regex(cells, "[&<]"), plain_text)
    if field == "symbol":
        cells = pc.utf8_ltrim(cells, "'")  # and another way
    blank = pc.equal(cells, "") if field in AS_WRITTEN else pc.is_in(pc.ascii_lower(cells), BLANKS)
    return pc.if_else(blank, None, cells)
