"""Jumps that look like a split, a change of unit or a wrong print. They are kept, since they may be real moves."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

import numpy as np

from headstart.schemas.sessions import Checkpoint
from headstart.sessions.expressions import series
from headstart.sessions.expressions.series import Floats

# A move is a share of the larger of its two prices. A 3-for-2 split is a third.
SMALLEST_JUMP, USUAL_MOVES = 0.28, 8
# Among fewer moves than this, the jumps themselves would be the usual ones.
FEWEST_MOVES, ASSUMED_MOVE = 5, 0.08
NAMED = 3
SPLITS, UNITS, NEAR = (
    (1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 15, 20, 25, 30, 40, 50),
    (1e2, 1e3, 1e4, 1e5, 1e6, 1e8, 1e9),
    0.08,
)

_last: tuple[object, object, tuple[str, ...]] = None, None, ()


def warnings_of(state: Checkpoint) -> tuple[str, ...]:
    """They last as long as the session holds the bars. All of one version's answers share the work."""
    global _last
    bars, history, found = _last
    if bars is not state.bars or history is not state.history:
        held = series.of_session(state)
        found = describe(held[:, 3], held[:, 1], held[:, 2], partial(_time_at, held))
        _last = state.bars, state.history, found
    return found


def describe(closes: Floats, highs: Floats, lows: Floats, time_at: Callable[[int], datetime]) -> tuple[str, ...]:
    """Takes one symbol's prices, oldest first, and names the newest few jumps."""
    if len(closes) < 2 or np.fmin(closes, lows).min() > (1 - SMALLEST_JUMP) * np.fmax(closes, highs).max() > 0:
        return ()
    moves = move(closes[:-1], closes[1:])
    least = max(SMALLEST_JUMP, USUAL_MOVES * (float(np.median(moves)) if len(moves) >= FEWEST_MOVES else ASSUMED_MOVE))
    jumped = np.append(False, moves > least)
    undone = jumped & np.append(jumped[1:], False) & (move(np.roll(closes, 1), np.roll(closes, -1)) < SMALLEST_JUMP)
    extremes = np.where(move(lows, closes) > np.nan_to_num(move(highs, closes)), lows, highs)
    spiked = ~jumped & (move(extremes, closes) > least)
    rows = np.flatnonzero((jumped & ~np.roll(undone, 1)) | spiked).tolist()
    found = []
    for row in rows[-NAMED:]:
        when = time_at(row).isoformat().replace("+00:00", "Z")
        if spiked[row]:
            prices = f"reached {extremes[row]:.10g} and closed at {closes[row]:.10g}"
            found.append(f"The bar of {when} {prices}, which looks like a wrong print.")
        else:
            cause = "and back, which looks like a wrong print" if undone[row] else _cause(closes[row - 1], closes[row])
            found.append(f"At {when} the price went from {closes[row - 1]:.10g} to {closes[row]:.10g}, {cause}.")
    return (*found, *([f"There are {len(rows) - NAMED} earlier jumps."] if len(rows) > NAMED else ()))


def move(before: Floats, after: Floats) -> Floats:
    larger = np.maximum(np.maximum(np.abs(before), np.abs(after)), 1e-300)
    return np.abs(after / larger - before / larger)


def _cause(before: float, after: float) -> str:
    low, high = sorted((float(before), float(after)))
    ratio = high / low if low > 0 else 0
    if any(abs(ratio / unit - 1) < NEAR for unit in UNITS):
        return "which looks like a change of unit or a wrong print"
    split = min(SPLITS, key=lambda each: abs(ratio / each - 1))
    if abs(ratio / split - 1) < NEAR:
        return (
            f"which looks like a {split:g}-for-1 split"
            if after < before
            else f"which looks like a 1-for-{split:g} split"
        )
    return "which may be a wrong print"


def _time_at(held: series.Series, row: int) -> datetime:
    return series.time_of(held[row, series.TIME])
