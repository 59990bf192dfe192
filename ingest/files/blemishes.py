"""Rows that do not belong in a series, and jumps. The rules for zeros and jumps are those of a session."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

import numpy as np
from numpy.typing import NDArray

from headstart.ingest.files.table import BAR, HEADLINE, QUOTE, Table
from headstart.ingest.files.times import DAY
from headstart.ingest.recognition.names import OHLC
from headstart.schemas.base import EPOCH
from headstart.sessions.state import jumps
from headstart.sessions.state.placeholders import far_from_zero

# Among fewer steps than this, a series shows no interval.
FEWEST_STEPS = 4
FOUR_WEEKS = 28 * DAY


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


def of_longer_intervals(table: Table, parts: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Gives the bars of those `parts` that cover a symbol's times again, in longer steps."""
    longer = np.zeros(len(table), bool)
    for rows in table.by_symbol(table.kinds == BAR):
        rows = rows[np.argsort(parts[rows], kind="stable")]
        tables = [
            (each, np.unique(table.times[each])) for each in np.split(rows, np.flatnonzero(np.diff(parts[rows])) + 1)
        ]
        stepped = [(np.diff(times).min(), times[0], times[-1], each) for each, times in tables if len(times) > 1]
        shortest, start, end, _ = min(stepped, key=lambda each: each[0], default=(0, 0, 0, rows))
        for step, first, last, each in stepped:
            longer[each] = step > 1.5 * shortest and first <= end and start < last + step
    return longer


def within_the_last_bar(table: Table) -> NDArray[np.bool_]:
    """Gives the row with the latest price, which Yahoo and others put after the last bar of a regular series."""
    extra = np.zeros(len(table), bool)
    for rows in table.by_symbol(table.kinds == BAR):
        steps = np.diff(table.times[rows])
        if len(steps) > FEWEST_STEPS and steps[-1] and np.median(steps) < 1.2 * (least := steps[:-1].min()):
            # Steps of 10 and 15 minutes are those of shorter bars, with gaps.
            if least < DAY and ((steps > 1.2 * least) & (steps < 1.8 * least)).any():
                continue
            months = table.times[rows[-2:]].astype("datetime64[us]").astype("datetime64[M]")
            extra[rows[-1]] = steps[-1] < 0.8 * least or (least >= FOUR_WEEKS and months[0] == months[1])
    return extra


def jumps_in(table: Table) -> Iterator[str]:
    blank = np.broadcast_to(np.nan, len(table))
    closes, highs, lows = (table.figures.get(field, blank) for field in ("close", "high", "low"))
    for rows in table.by_symbol(table.kinds != HEADLINE):
        if found := jumps.describe(closes[rows], highs[rows], lows[rows], partial(_time_at, table.times[rows])):
            yield f"warning: {table.symbols[table.series[rows[0]]]}: {' '.join(found)}"


def _time_at(times: NDArray[np.int64], row: int) -> datetime:
    return EPOCH + timedelta(microseconds=int(times[row]))
