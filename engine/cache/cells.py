"""The cell budget. A cell is a page of the KV pool, and holds one token's keys and values in every layer."""

from bisect import bisect_left
from itertools import pairwise
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

Cells = NDArray[np.int64]
NO_CELLS: Cells = np.empty(0, np.int64)


def runs_of(cells: Cells) -> list[range]:
    """Splits the cells wherever they stop being consecutive."""
    if not len(cells):
        return []
    numbers = cells.tolist()
    if numbers == list(whole := range(numbers[0], numbers[-1] + 1)[: len(numbers)]):
        return [whole]
    bounds = [0, *(np.flatnonzero(cells[1:] - cells[:-1] != 1) + 1).tolist(), len(numbers)]
    return [range(numbers[first], numbers[end - 1] + 1) for first, end in pairwise(bounds)]


class CellBudget:
    """Hands out cells in long runs where it can, because attention reads each run in place."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.free = total
        self._gaps = [range(total)]
        self._numbers = np.arange(total)  # a slice of it, unlike `arange`, keeps the interpreter's lock

    def allocate(self, count: int, after: int | None = None) -> Cells:
        """Takes `count` free cells, straight after the cell `after` if those are free."""
        if count > self.free:
            raise ValueError(f"{count} cells were asked for, and {self.free} are free")
        self.free -= count
        taken = [NO_CELLS]
        while count:
            index, start = self._place(count, after)
            gap = self._gaps[index]
            stop = min(start + count, gap.stop)
            self._gaps[index : index + 1] = filter(None, (range(gap.start, start), range(stop, gap.stop)))
            taken.append(self._numbers[start:stop])
            count -= stop - start
        return np.concatenate(taken)

    def release(self, cells: Cells) -> None:
        self.free += len(cells)
        for run in runs_of(cells):
            index = self._first_gap_from(run.start)
            if index < len(self._gaps) and self._gaps[index].start == run.stop:
                run = range(run.start, self._gaps.pop(index).stop)
            if index and self._gaps[index - 1].stop == run.start:
                index -= 1
                run = range(self._gaps.pop(index).start, run.stop)
            self._gaps.insert(index, run)

    def _place(self, count: int, after: int | None) -> tuple[int, int]:
        if after is not None:
            index = self._first_gap_from(after + 1)
            if index < len(self._gaps) and self._gaps[index].start == after + 1:
                return index, after + 1
        # The middle of the widest gap leaves both this sequence and its neighbour room to grow.
        gap = max(self._gaps, key=len)
        return self._first_gap_from(gap.start), gap.start + (max(0, len(gap) - count) // 2 if gap.start else 0)

    def _first_gap_from(self, cell: int) -> int:
        return bisect_left(self._gaps, cell, key=attrgetter("start"))
