"""Zeros that stand for no price, and jumps. The rules are those of a session."""

from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from headstart.ingest.files.context import FileContext
from headstart.ingest.files.table import HEADLINE, QUOTE, Table
from headstart.ingest.recognition.names import OHLC
from headstart.schemas.base import EPOCH
from headstart.sessions.state import jumps
from headstart.sessions.state.placeholders import far_from_zero

SYMBOLS_NAMED = 5


def placeholders(table: Table) -> NDArray[np.bool_]:
    """Gives the rows that hold no price. Those that only lack an open, a high and a low lose these zeros."""
    blank = np.broadcast_to(np.nan, len(table))
    opens, highs, lows, closes, volumes = (table.figures.get(field, blank) for field in (*OHLC, "volume"))
    zeros: NDArray[np.bool_] = closes == 0
    if zeros.any():
        empty = (table.kinds == QUOTE) | ((highs == 0) & (lows == 0)) | (np.isnan(highs) & (volumes == 0))
        for rows in table.by_symbol(np.isin(table.series, table.series[zeros & ~empty])):
            empty[rows] |= far_from_zero(closes[rows][~np.isnan(closes[rows])])
        zeros &= empty
    untraded, unopened = (highs == 0) & (closes > 0), (opens == 0) & (lows > 0)
    for field in table.figures.keys() & OHLC[:3]:
        if (wrong := untraded | unopened if field == "open" else untraded).any():
            table.figures[field] = np.where(wrong, np.nan, table.figures[field])
    return zeros


def say_jumps(table: Table, context: FileContext) -> None:
    blank = np.broadcast_to(np.nan, len(table))
    named = 0
    closes, highs, lows = (table.figures.get(field, blank) for field in ("close", "high", "low"))
    for rows in table.by_symbol(table.kinds != HEADLINE):

        def time_at(row: int, rows: NDArray[np.int64] = rows) -> datetime:
            return EPOCH + timedelta(microseconds=int(table.times[rows[row]]))

        if (found := jumps.describe(closes[rows], highs[rows], lows[rows], time_at)) and (
            named := named + 1
        ) <= SYMBOLS_NAMED:
            context.note(f"warning: {table.symbols[table.series[rows[0]]]}: {' '.join(found)}")
    if named > SYMBOLS_NAMED:
        context.note(f"warning: {named - SYMBOLS_NAMED} more symbol(s) have such jumps")
