"""The ways to cut a 4-bit product into programs that are worth timing."""

from dataclasses import dataclass

from headstart.engine.backends.int4 import BLOCK

ROWS = 16, 32, 48, 64, 96, 128
TILES = (128, 4, 3), (64, 4, 3), (128, 8, 3), (256, 8, 3)
"""Columns, warps and stages."""
SPLITS = 1, 2, 3, 4, 6, 8
SMALLEST_SHARE = 4 * BLOCK
# About this many programs fill a large card. Far more only add splits for the next kernel to read.
PROGRAMS, MOST_PROGRAMS = 400, 1600


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    splits: int
    warps: int
    stages: int


def candidates(tokens: int, outputs: int, inputs: int) -> list[Tiling]:
    """The first is a fair guess, and fits every card."""
    rows, found = next((rows for rows in ROWS if rows >= tokens), ROWS[-1]), []
    for columns, warps, stages in TILES:
        programs = -(-tokens // rows) * -(-outputs // columns)
        most = max(1, min(inputs // SMALLEST_SHARE, MOST_PROGRAMS // programs))
        splits = sorted((each for each in SPLITS if each <= most), key=lambda each: abs(each * programs - PROGRAMS))
        found += [Tiling(rows, columns, each, warps, stages) for each in splits]
    return found
