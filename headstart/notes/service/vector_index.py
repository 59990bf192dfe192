"""An exhaustive search among one tenant's embeddings, by faiss."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import count

import numpy as np

from headstart.engine.batch import Floats
from headstart.sessions.prompt.notes import Line

# Notes without symbols are numbered below this, so that one range selects them all.
WITH_SYMBOLS = 2**48


class VectorIndex:
    """Use it from one thread. Vectors are kept in 8 bits, which makes a search four times as quick as in 16."""

    def __init__(self, dimensions: int) -> None:
        import faiss

        self._faiss = faiss
        # It holds for this thread alone, and leaves the cores to the engine.
        faiss.omp_set_num_threads(1)
        flat = faiss.IndexScalarQuantizer(
            dimensions, faiss.ScalarQuantizer.QT_8bit_direct_signed, faiss.METRIC_INNER_PRODUCT
        )
        self._index = faiss.IndexIDMap(flat)
        self._counter = count()
        self._lines: dict[int, Line] = {}
        self._numbers: dict[str, int] = {}
        self._of_symbols: dict[str, set[int]] = defaultdict(set)

    def update(self, removed: Sequence[Line], added: Sequence[Line], vectors: Floats) -> None:
        gone = [self._numbers.pop(line.id) for line in removed]
        for number in gone:
            for symbol in self._lines.pop(number).symbols:
                self._of_symbols[symbol].remove(number)
                if not self._of_symbols[symbol]:
                    del self._of_symbols[symbol]
        if gone:
            self._index.remove_ids(self._faiss.IDSelectorBatch(np.array(gone, np.int64)))
        numbers = [next(self._counter) + (WITH_SYMBOLS if line.symbols else 0) for line in added]
        for number, line in zip(numbers, added, strict=True):
            self._lines[number] = line
            self._numbers[line.id] = number
            for symbol in line.symbols:
                self._of_symbols[symbol].add(number)
        self._index.add_with_ids(_rounded(vectors), np.array(numbers, np.int64))

    def nearest(self, vector: Floats, wanted: int, symbols: Collection[str] | None) -> list[Line]:
        """Gives the best first, among the notes that name one of these symbols or none at all. None allows any."""
        faiss = self._faiss
        parameters = None
        if symbols is not None and self._of_symbols:
            own = np.array([number for each in symbols for number in self._of_symbols.get(each, ())], np.int64)
            general = faiss.IDSelectorRange(0, WITH_SYMBOLS)
            named = faiss.IDSelectorBatch(own)
            parameters = faiss.SearchParameters(sel=faiss.IDSelectorOr(general, named))
        _, (found,) = self._index.search(_rounded(vector), wanted, params=parameters)
        return [self._lines[number] for number in found.tolist() if number >= 0]


def _rounded(vectors: Floats) -> Floats:
    """Scales unit vectors so that only a value of 8 times the usual size is clipped."""
    rounded: Floats = np.clip(np.rint(16 * vectors.shape[1] ** 0.5 * vectors), -127, 127, dtype=np.float32)
    return rounded
