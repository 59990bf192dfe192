"""Records in columns, which take about 60 bytes each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headstart.ingest.files.raw_columns import SYMBOL_SEPARATOR
from headstart.ingest.files.zones import Times
from headstart.ingest.recognition.columns import Floats
from headstart.ingest.recognition.vendors import Fields

BAR, TRADE, QUOTE, HEADLINE = range(4)
KINDS = "bars", "trades", "quotes", "headlines"
# A trade's price and size share the columns of a bar's close and volume, and a quote's mid is in the close's.
FIGURES = {
    BAR: {name: name for name in ("open", "high", "low", "close", "volume")},
    TRADE: {"price": "close", "size": "volume"},
    QUOTE: {"bid": "bid", "ask": "ask"},
    HEADLINE: {},
}


@dataclass
class Table:
    symbols: list[str]
    """For headlines, an entry may hold several."""
    series: NDArray[np.int32]
    """Each row's place in `symbols`."""
    kinds: NDArray[np.int8]
    times: Times
    figures: dict[str, Floats]
    """Beside the records' own, `offset` has the seconds by which each time, as it was written, is ahead of UTC."""
    labels: dict[str, Any]
    """The `text` and the `id`, as Arrow arrays."""

    def __len__(self) -> int:
        return len(self.times)

    def keep(self, rows: NDArray[Any]) -> None:
        """Keeps some rows, by a mask or by row numbers in a new order. Going by columns takes little room."""
        self.series = self.series[rows]
        self.kinds = self.kinds[rows]
        self.times = self.times[rows]
        for name in self.figures:
            self.figures[name] = self.figures[name][rows]
        for name, column in self.labels.items():
            self.labels[name] = column.filter(rows) if rows.dtype == bool else column.take(rows)

    def bar_lengths(self) -> Times:
        """Gives for each symbol the smallest step from one of its bars to the next, or 0 if there is none."""
        lengths = np.zeros(len(self.symbols), np.int64)
        for rows in self.by_symbol(self.kinds == BAR):
            if (steps := np.diff(self.times[rows])).any():
                lengths[self.series[rows[0]]] = steps[steps > 0].min()
        return lengths

    def by_symbol(self, chosen: NDArray[np.bool_]) -> list[NDArray[np.int64]]:
        """Gives the numbers of each symbol's chosen rows, oldest first."""
        order = np.lexsort((self.times, self.series))
        order = order[chosen[order]]
        return np.split(order, np.flatnonzero(np.diff(self.series[order])) + 1) if len(order) else []

    def symbols_of(self, *kinds: int) -> list[str]:
        return [self.symbols[number] for number in np.unique(self.series[np.isin(self.kinds, kinds)])]

    def records(self, start: int = 0, stop: int | None = None) -> Iterator[Fields]:
        """Yields rows as the records that are sent."""
        rows = slice(start, stop)
        times = np.datetime_as_string(self.times[rows].astype("datetime64[us]")).tolist()
        figures = {name: column[rows].tolist() for name, column in self.figures.items()}
        labels = [(name, column[rows].to_pylist()) for name, column in self.labels.items()]
        columns = {
            kind: [(field, figures[name]) for field, name in names.items() if name in figures]
            for kind, names in FIGURES.items()
        }
        for row, (number, kind) in enumerate(zip(self.series[rows].tolist(), self.kinds[rows].tolist(), strict=True)):
            symbol, time = self.symbols[number], times[row].removesuffix(".000000") + "Z"
            record: Fields = {"symbols": symbol.split(SYMBOL_SEPARATOR)} if kind == HEADLINE else {"symbol": symbol}
            record["time"] = time
            for field, values in columns[kind]:
                if (value := values[row]) == value:  # NaN is a blank
                    record[field] = value
            if kind in (TRADE, HEADLINE):
                record |= {name: cells[row] for name, cells in labels if cells[row] is not None}
            yield record


def joined(tables: Sequence[Table]) -> Table:
    """Makes one table of several, and empties those as it goes."""
    if len(tables) == 1:
        return tables[0]
    numbers = {symbol: number for number, symbol in enumerate(dict.fromkeys(s for t in tables for s in t.symbols))}
    names = dict.fromkeys(name for table in tables for name in table.figures)
    labels = dict.fromkeys(name for table in tables for name in table.labels)
    return Table(
        list(numbers),
        np.concatenate([np.array([numbers[each] for each in t.symbols], np.int32)[t.series] for t in tables]),
        np.concatenate([table.kinds for table in tables]),
        np.concatenate([table.times for table in tables]),
        {
            name: np.concatenate([t.figures.pop(name, np.broadcast_to(np.nan, len(t))) for t in tables])
            for name in names
        },
        {
            name: pa.concat_arrays([t.labels.pop(name, pa.nulls(len(t), pa.large_string())) for t in tables])
            for name in labels
        },
    )
