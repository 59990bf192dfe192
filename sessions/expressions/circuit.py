"""Computes many conditions together, so that a thousand alerts cost little more than the terms that they share."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headstart.sessions.expressions.series import Floats
from headstart.sessions.expressions.terms import Cases, Constant, Earlier, Operation, Term

# A term takes about as long as this many values.
TERM_WORK = 500


class Circuit:
    """Each distinct term has a row of values. All operations of one kind and depth are one call of numpy."""

    def __init__(self, roots: Sequence[Term]) -> None:
        self._rows: dict[tuple[str, int], int] = {}
        self._depths: list[int] = []
        self._constants: dict[int, float] = {}
        self._leaves: list[tuple[int, Term, int]] = []
        self._operations: defaultdict[tuple[int, Callable[..., Any], int], list[list[int]]] = defaultdict(list)
        self._roots = np.array([self._row_of(root, 0) for root in roots], np.intp)
        self._start = np.array([self._constants.get(row, np.nan) for row in range(len(self._depths))])[:, None]
        layers = sorted(self._operations.items(), key=lambda pair: pair[0][0])
        self._layers = [(function, np.array(rows).T) for (_, function, _), rows in layers]
        self.bars = max((root.size.bars for root in roots), default=1)
        self.work = len(self._depths) + sum(term.size.values + TERM_WORK for _, term, _ in self._leaves)
        """About how many values it computes for one case."""

    def compute(self, cases: Cases) -> Floats:
        """Gives [roots, cases]."""
        values = self._start.repeat(len(cases.bars), axis=1)
        with np.errstate(all="ignore"):
            for row, term, back in self._leaves:
                values[row] = term.compute(cases, back, 1).ravel()
            for function, (results, *operands) in self._layers:
                values[results] = function(*[values[rows] for rows in operands])
        return values[self._roots]

    def _row_of(self, term: Term, back: int) -> int:
        if isinstance(term, Earlier):
            return self._row_of(term.term, back + term.bars)
        if (row := self._rows.get((term.key, back))) is not None:
            return row
        on_numbers = isinstance(term, Operation) and all(operand.kind != "text" for operand in term.operands)
        operands = (
            [self._row_of(each, back) for each in term.operands] if isinstance(term, Operation) and on_numbers else []
        )
        row = self._rows[term.key, back] = len(self._depths)
        self._depths.append(1 + max((self._depths[operand] for operand in operands), default=0))
        if isinstance(term, Constant):
            self._constants[row] = term.value
        elif isinstance(term, Operation) and operands:
            self._operations[self._depths[row], term.function, len(operands)].append([row, *operands])
        else:
            self._leaves.append((row, term, back))
        return row
