"""The tree mask as our attention kernels take it: for each tile of new tokens, the cells and who sees each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from headstart.engine.batch import Groups, Span, cut
from headstart.engine.cache.cells import Cells

MAX_TILE_TOKENS = 32
ALL_TOKENS = 2**MAX_TILE_TOKENS - 1


@dataclass(frozen=True)
class TilePlan:
    tiles: NDArray[np.int32]
    """A row for each tile: its first token, its tokens, its first entry in `cells`, and its entries."""
    cells: NDArray[np.int32]
    seen_by: NDArray[np.uint32]
    """For each entry, a bit for each token of the tile that attends to it."""


def plan_tiles(groups: Groups, limit: int) -> TilePlan:
    tiles = []
    cells = []
    seen_by = []
    token = entry = 0
    for spans in groups:
        total = sum(len(span.tokens) for span in spans)
        # Tiles of one size keep the threads equally busy.
        for tile in cut(spans, math.ceil(total / math.ceil(total / limit))):
            first_entry = entry
            count = sum(len(span.tokens) for span in tile)
            for run, bits in _runs(tile):
                cells.append(run)
                seen_by.append(np.full(len(run), bits, np.uint32))
                entry += len(run)
            tiles.append((token, count, first_entry, entry - first_entry))
            token += count
    return TilePlan(np.array(tiles, np.int32), np.concatenate(cells, dtype=np.int32), np.concatenate(seen_by))


def _runs(tile: Sequence[Span]) -> Iterator[tuple[Cells, int | NDArray[np.int64]]]:
    """Yields runs of cells, and which tokens see each. What every span sees is listed once."""
    shared = min(span.start for span in tile)
    for span in tile[1:]:
        differing = np.flatnonzero(span.cells[:shared] != tile[0].cells[:shared])
        shared = int(differing[0]) if len(differing) else shared
    yield tile[0].cells[:shared], ALL_TOKENS
    first = 0
    for span in tile:
        end = first + len(span.tokens)
        yield span.cells[shared : span.start], 2**end - 2**first
        yield span.cells[span.start :], 2**end - 2 ** np.arange(first, end)
        first = end
