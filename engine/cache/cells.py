"""The cell budget. A cell is a page of the KV pool, and holds one token's keys and values in every layer."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from operator import sub
from typing import Any

import numpy as np
from numpy.typing import NDArray

Cells = NDArray[np.int64]
NO_CELLS: Cells = np.empty(0, np.int64)
CELL_BYTES = NO_CELLS.itemsize
# So many cells are open beyond those in use, which leaves prompts some room to grow in place.
SLACK = 4096


def joined(parts: Sequence[Any]) -> Cells:
    """Concatenates contiguous cells. `np.concatenate` lets go of the interpreter's lock if they are over 500."""
    return np.frombuffer(bytearray().join(parts), NO_CELLS.dtype)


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
    """Hands out cells in long runs where it can, because attention reads each run in place.

    It opens the pool from its start, and only as far as is needed, since on a CPU a cell takes no memory until written.
    """

    def __init__(self, total: int) -> None:
        self.total = total
        self.free = total
        self.opened = 0
        # The free runs of the open part, in order.
        self._starts: list[int] = []
        self._stops: list[int] = []
        self._numbers = np.arange(total)  # a slice of it, unlike `arange`, keeps the interpreter's lock

    def allocate(self, count: int, after: int | None = None) -> Cells:
        """Takes `count` free cells, straight after the cell `after` if those are free."""
        if count > self.free:
            raise ValueError(f"{count} cells were asked for, and {self.free} are free")
        self.free -= count
        if (wanted := min(self.total, self.total - self.free + SLACK)) > self.opened:
            self._put_back(self.opened, wanted)
            self.opened = wanted
        taken = []
        while count:
            index, start = self._place(count, after)
            stop = min(start + count, self._stops[index])
            self._take(index, start, stop)
            taken.append(self._numbers[start:stop])
            count -= stop - start
        return taken[0] if len(taken) == 1 else joined(taken)

    def release(self, cells: Cells) -> None:
        if not (count := len(cells)):
            return
        self.free += count
        start = cells.item(0)
        if cells.tobytes() == self._numbers[start : start + count].tobytes():
            self._put_back(start, start + count)
            return
        for run in runs_of(cells):
            self._put_back(run.start, run.stop)

    def _place(self, count: int, after: int | None) -> tuple[int, int]:
        if after is not None:
            index = bisect_left(self._starts, after + 1)
            if index < len(self._starts) and self._starts[index] == after + 1:
                return index, after + 1
        # The middle of the widest gap leaves both this sequence and its neighbour room to grow.
        widths = list(map(sub, self._stops, self._starts))
        index = widths.index(widest := max(widths))
        start = self._starts[index]
        return index, start + (max(0, widest - count) // 2 if start else 0)

    def _take(self, index: int, start: int, stop: int) -> None:
        if self._starts[index] < start:
            self._starts.insert(index, self._starts[index])
            self._stops.insert(index, start)
            index += 1
        self._starts[index] = stop
        if stop == self._stops[index]:
            del self._starts[index], self._stops[index]

    def _put_back(self, start: int, stop: int) -> None:
        index = bisect_left(self._starts, start)
        if index < len(self._starts) and self._starts[index] == stop:
            self._starts[index] = start
        else:
            self._starts.insert(index, start)
            self._stops.insert(index, stop)
        if index and self._stops[index - 1] == start:
            del self._starts[index], self._stops[index - 1]
