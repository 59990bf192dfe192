"""Which cell holds which token: a radix tree over every prompt in the pool.

The rules:
- A path from the root spells a prompt. Prompts that start alike share those cells.
- Each namespace has a root of its own, so not even a hit tells one tenant what another has sent.
- A computed cell is never written again while anyone holds it. A correction, a rollback or a hop is just
  another path, so a query that holds an older version is undisturbed.
- A node lives while it has a holder or a child. Its cells are free as soon as it has neither.
- A held node stays the end of the same prompt, however the nodes above it are split or joined.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from typing import Self
from weakref import WeakValueDictionary

import numpy as np

from headstart.engine.cache.cells import NO_CELLS, CellBudget, Cells
from headstart.sessions.prompt.branches import Tokens, shared_length


@dataclass(eq=False)
class Node:
    parent: Self | None
    start: int
    tokens: Tokens
    cells: Cells
    computed: int = 0
    holders: int = 0
    children: dict[int, Self] = field(default_factory=dict)
    private: bool = False

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)

    @property
    def complete(self) -> bool:
        return self.computed == len(self.tokens)

    def path(self) -> list[Self]:
        nodes = [self]
        while parent := nodes[-1].parent:
            nodes.append(parent)
        return nodes[::-1]

    def path_cells(self) -> Cells:
        """The cell of each position, from the start of the prompt to the end of this node."""
        return np.concatenate([node.cells[: len(node.tokens)] for node in self.path()])


class PrefixTree:
    def __init__(self, total_cells: int) -> None:
        self.budget = CellBudget(total_cells)
        self._roots: WeakValueDictionary[str, Node] = WeakValueDictionary()

    def match(self, prompt: Tokens, namespace: str = "") -> Node:
        """Holds the longest start of the prompt that has cells already."""
        node = self._roots.setdefault(namespace, Node(None, 0, (), NO_CELLS))
        while node.end < len(prompt) and (child := node.children.get(prompt[node.end])):
            wanted = prompt[child.start : child.end]
            if wanted != child.tokens:
                node = self._split(node, child, shared_length(wanted, child.tokens))
                break
            node = child
        return self.hold(node)

    def extend(self, matched: Node, prompt: Tokens, fill: Callable[[Cells], object] | None = None) -> Node:
        """Gives cells to the rest of a prompt that was just matched, and moves the hold to its end.

        With `fill`, which writes them, the cells need no pass.
        """
        rest = prompt[matched.end :]
        if not rest:
            return matched
        child = Node(matched, matched.end, rest, self._allocate(len(rest), matched), holders=1)
        matched.children[rest[0]] = child
        if fill:
            fill(child.cells)
            child.computed = len(rest)
        self.release(matched)
        return child

    def branch(self, parent: Node, tokens: Tokens, cells: int, beside: Node) -> Node:
        """Holds a node that no other prompt can match. It may grow until it fills its cells."""
        self.hold(parent)
        return Node(parent, parent.end, tokens, self._allocate(cells, beside), holders=1, private=True)

    def share(self, branch: Node, namespace: str) -> Node:
        """Holds the computed part of a branch as a prompt that others can match. It takes the branch's cells."""
        *above, _ = branch.path()
        matched = self.match(
            tuple(chain(*(node.tokens for node in above), branch.tokens[: branch.computed])), namespace
        )
        new = slice(matched.end - branch.start, branch.computed)
        if not (tokens := branch.tokens[new]) or not matched.complete:
            return matched
        child = matched.children[tokens[0]] = Node(matched, matched.end, tokens, branch.cells[new], len(tokens), 1)
        branch.cells = np.delete(branch.cells, new)
        self.release(matched)
        return child

    def hold(self, node: Node) -> Node:
        node.holders += 1
        return node

    def release(self, node: Node) -> None:
        node.holders -= 1
        while (parent := node.parent) and not node.holders and not node.children:
            self.budget.release(node.cells)
            if node.private:
                parent.holders -= 1
            else:
                del parent.children[node.tokens[0]]
            node = parent
        if node.parent and not node.holders and len(node.children) == 1:
            self._join(node.parent, node)

    def _allocate(self, count: int, beside: Node) -> Cells:
        return self.budget.allocate(count, int(beside.cells[-1]) if len(beside.cells) else None)

    @staticmethod
    def _split(parent: Node, lower: Node, at: int) -> Node:
        upper = Node(parent, lower.start, lower.tokens[:at], lower.cells[:at], min(lower.computed, at))
        lower.parent, lower.start, lower.computed = upper, upper.end, lower.computed - upper.computed
        lower.tokens, lower.cells = lower.tokens[at:], lower.cells[at:]
        parent.children[upper.tokens[0]] = upper
        upper.children[lower.tokens[0]] = lower
        return upper

    @staticmethod
    def _join(parent: Node, upper: Node) -> None:
        """Keeps paths short: without this they would grow by a node with every append."""
        (lower,) = upper.children.values()
        if lower.computed and not upper.complete:
            return  # the lower one was filled, and one count could not say what is left
        lower.parent, lower.start, lower.computed = parent, upper.start, upper.computed + lower.computed
        lower.tokens, lower.cells = upper.tokens + lower.tokens, np.concatenate([upper.cells, lower.cells])
        parent.children[lower.tokens[0]] = lower
