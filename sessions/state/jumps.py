"""Jumps that look like a split, a change of unit or a wrong print. They are kept, since they may be real moves."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

import numpy as np

from headstart.sessions.expressions import series
from headstart.sessions.expressions.series import Floats, Series

# A move is a share of the larger of its two prices. A 3-for-2 split is a third.
SMALLEST_JUMP, USUAL_MOVES = 0.28, 8
# Among fewer moves than this, the jumps themselves would be the usual ones.
FEWEST_MOVES, ASSUMED_MOVE = 5, 0.08
NAMED = 3
SPLITS = 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 15, 20, 25, 30, 40, 50
UNITS = 1e2, 1e3, 1e4, 1e5, 1e6, 1e8, 1e9
# A real move is often near one of the small ratios by chance, so those must fit more closely.
NEAR, NEAR_A_SMALL_ONE, SMALL = 0.08, 0.04, 2.5


def warnings_of(bars: Series, newest: int = series.BARS_KEPT) -> tuple[str, ...]:
    """Names the jumps into and within so many of the newest bars."""
    held = bars[-series.BARS_KEPT :]
    closes, highs, lows = (held[:, column] for column in (series.CLOSE, series.HIGH, series.LOW))
    return describe(closes, highs, lows, partial(_time_at, held), len(held) - newest)


def describe(
    closes: Floats, highs: Floats, lows: Floats, time_at: Callable[[int], datetime], since: int = 0
) -> tuple[str, ...]:
    """Takes one symbol's prices, oldest first, and names the newest few jumps."""
    if len(closes) < 2 or _calm(closes, highs, lows):
        return ()
    moves = move(closes[:-1], closes[1:])
    least = max(SMALLEST_JUMP, USUAL_MOVES * (float(np.median(moves)) if len(moves) >= FEWEST_MOVES else ASSUMED_MOVE))
    jumped = np.append(False, moves > least)
    undone = jumped & np.append(jumped[1:], False) & (move(np.roll(closes, 1), np.roll(closes, -1)) < SMALLEST_JUMP)
    extremes = np.where(move(lows, closes) > np.nan_to_num(move(highs, closes)), lows, highs)
    spiked = ~jumped & (move(extremes, closes) > least)
    rows = [row for row in np.flatnonzero((jumped & ~np.roll(undone, 1)) | spiked).tolist() if row >= since]
    found = []
    for row in rows[-NAMED:]:
        when = time_at(row).isoformat().replace("+00:00", "Z")
        if spiked[row]:
            prices = f"reached {extremes[row]:.10g} and closed at {closes[row]:.10g}"
            found.append(f"The bar of {when} {prices}, which looks like a wrong print.")
        else:
            cause = (
                "and back, which looks like a wrong print"
                if undone[row]
                else _cause(closes[row - 1], closes[row], highs[row], lows[row])
            )
            found.append(f"At {when} the price went from {closes[row - 1]:.10g} to {closes[row]:.10g}, {cause}.")
    return (*found, *([f"There are {len(rows) - NAMED} earlier jumps."] if len(rows) > NAMED else ()))


def _calm(closes: Floats, highs: Floats, lows: Floats) -> bool:
    """Rules out any jump quickly, since every commit asks."""
    if closes.min() <= 0:
        return False
    with np.errstate(over="ignore"):
        ratios = np.concatenate([closes[1:] / closes[:-1], highs / closes, lows / closes])
    return bool(np.fmin.reduce(ratios) > 1 - SMALLEST_JUMP and np.fmax.reduce(ratios) < 1 / (1 - SMALLEST_JUMP))


def move(before: Floats, after: Floats) -> Floats:
    larger = np.maximum(np.maximum(np.abs(before), np.abs(after)), 1e-300)
    return np.abs(after / larger - before / larger)


def split_ratio(before: float, after: float) -> float | None:
    """Gives the new shares for each old one, if a jump is like a split's. A reverse split has a whole ratio."""
    if min(before, after) <= 0:
        return None
    ratio = max(before, after) / min(before, after)
    split = min((each for each in SPLITS if after < before or not each % 1), key=lambda each: abs(ratio / each - 1))
    near = abs(ratio / split - 1) < (NEAR if split > SMALL else NEAR_A_SMALL_ONE)
    return (split if after < before else 1 / split) if near else None


def _cause(before: float, after: float, high: float, low: float) -> str:
    """A split comes between two bars, so the price cannot have traded most of the way."""
    if move(np.array(before), np.array(high if after < before else low)) < move(np.array(before), np.array(after)) / 2:
        return "which may be a real move or a wrong print"
    small, large = sorted((float(before), float(after)))
    if small > 0 and any(abs(large / small / unit - 1) < NEAR for unit in UNITS):
        return "which looks like a change of unit or a wrong print"
    if not (split := split_ratio(float(before), float(after))):
        return "which may be a real move or a wrong print"
    return f"which looks like a {f'{split:g}-for-1' if split > 1 else f'1-for-{1 / split:g}'} split"


def _time_at(held: Series, row: int) -> datetime:
    return series.time_of(held[row, series.TIME])
