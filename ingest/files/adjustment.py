"""Scales a file's bars to its adjusted closes, where those show a split or the user has asked for it."""

from fractions import Fraction

import numpy as np

from headstart.ingest.files.context import FileContext
from headstart.ingest.files.table import BAR, Table
from headstart.ingest.recognition.columns import Floats
from headstart.ingest.recognition.names import OHLC

# A 5-for-4 split steps by more, and nearly every dividend by less.
SMALLEST_STEP = np.log(1.2)
# A dividend of the same day, and rounding, put a split's step this far from its ratio.
NEAR = 0.02
VOLUME_BARS = 20


def adjust(table: Table, context: FileContext) -> None:
    figures, wanted = table.figures, context.hints.adjusted
    adjusted = figures.pop("adjusted", None)
    if wanted and adjusted is None and "close" in figures:
        raise context.refusal("--adjusted needs a column such as Adj Close: name it with --columns adjusted=…")
    if adjusted is None or wanted is False:
        return
    notes = []
    for rows in table.by_symbol(table.kinds == BAR):
        closes, scaled = figures["close"][rows], adjusted[rows]
        if not len(known := np.flatnonzero((closes > 0) & (scaled > 0))):
            continue
        # A row with no adjusted close is scaled as the nearer in price of its neighbours is.
        after = known[np.minimum(known.searchsorted(np.arange(len(rows))), len(known) - 1)]
        before = known[np.maximum(known.searchsorted(np.arange(len(rows)), "right") - 1, 0)]
        like = np.where(np.abs(closes[after] - closes) < np.abs(closes[before] - closes), after, before)
        factors = scaled[like] / closes[like]
        if not (steps := _steps(closes[like], scaled[like])) and not wanted:
            continue
        scaled = np.where(like == np.arange(len(rows)), scaled, closes * factors)
        for field in figures.keys() & OHLC:
            # Rounding must not put the close outside the range.
            figures[field][rows] = np.where(figures[field][rows] == closes, scaled, figures[field][rows] * factors)
        if steps:
            days = np.datetime_as_string(table.times[rows[list(steps)]].astype("datetime64[us]"), "D")
            causes = " and ".join(f"{_named(ratio)} on {day}" for ratio, day in zip(steps.values(), days, strict=True))
            volume = _adjust_volume(figures["volume"], rows, steps) if "volume" in figures else ""
            notes.append(f"{table.symbols[table.series[rows[0]]]} is read adjusted, for {causes}.{volume}")
    context.note_some([f"{note} --unadjusted says otherwise" if wanted is None else note for note in notes])


def _steps(closes: Floats, adjusted: Floats) -> dict[int, Fraction | None]:
    """Finds the rows where the close jumps and the adjusted close does not, each with its ratio if it is a split."""
    raw, smooth = np.diff(np.log(closes)), np.diff(np.log(adjusted))
    found = {}
    for row in np.flatnonzero((np.abs(smooth - raw) > SMALLEST_STEP) & (np.abs(raw) > np.abs(smooth))).tolist():
        step = float(np.exp(min(abs(smooth[row] - raw[row]), 100)))
        near = (each for parts in (1, 2, 3, 4) if abs((each := Fraction(round(step * parts), parts)) / step - 1) < NEAR)
        ratio = next(near, None)
        found[row + 1] = ratio if not ratio or smooth[row] > raw[row] else 1 / ratio
    return found


def _named(ratio: Fraction | None) -> str:
    return f"a {ratio.numerator}-for-{ratio.denominator} split" if ratio else "a payout or an uneven split"


def _adjust_volume(volumes: Floats, rows: np.ndarray, steps: dict[int, Fraction | None]) -> str:
    """Scales the volumes, unless their level stays the same across the splits, and gives a sentence for the note."""
    if not (splits := {row: float(ratio) for row, ratio in steps.items() if ratio}):
        return ""
    own, shown = volumes[rows], []
    for row, ratio in splits.items():
        earlier, later = (each[each > 0] for each in (own[max(0, row - VOLUME_BARS) : row], own[row:][:VOLUME_BARS]))
        shown += [np.log(np.median(later) / np.median(earlier)) / np.log(ratio)] if len(earlier) and len(later) else []
    if shown and np.mean(shown) < 1 / 3:
        return " Its volume was adjusted already."
    for row, ratio in splits.items():
        volumes[rows[:row]] *= ratio
    return " So is its volume."
