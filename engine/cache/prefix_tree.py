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
from typing import Self
from weakref import WeakValueDictionary

from headstart.engine.cache.cells import NO_CELLS, CellBudget, Cells, joined
from headstart.sessions.prompt.branches import Tokens, shared_length

# A new version's prompt mostly differs from the last one's only in so many tokens at its end.
USUAL_TAIL = 32


@dataclass(eq=False, slots=True, weakref_slot=True)
class Node:
    parent: Self | None
    start: int
    tokens: Tokens
    cells: Cells
    computed: int = 0
    holders: int = 0
    children: dict[int, Self] = field(default_factory=dict)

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
        return joined([node.cells for node in self.path()[1:]])

    def path_computed(self) -> int:
        """Counts the computed cells among those."""
        count = self.computed
        node = self
        while node.parent:
            node = node.parent
            count += node.computed
        return count


class PrefixTree:
    def __init__(self, total_cells: int) -> None:
        self.budget = CellBudget(total_cells)
        self._roots: WeakValueDictionary[str, Node] = WeakValueDictionary()

    def match(self, prompt: Tokens, namespace: str = "") -> Node:
        """Holds the longest start of the prompt that has cells already."""
        node = self._roots.get(namespace) or self._roots.setdefault(namespace, Node(None, 0, (), NO_CELLS))
        end = 0
        while end < len(prompt) and (child := node.children.get(prompt[end])):
            end += len(child.tokens)
            if (same := _matching(child, prompt)) < len(child.tokens):
                node = self._split(node, child, same)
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
        child = Node(matched, matched.end, rest, self.allocate(len(rest), matched), holders=1)
        matched.children[rest[0]] = child
        if fill:
            fill(child.cells)
            child.computed = len(rest)
        self.release(matched)
        return child

    def share(self, prompt: Tokens, start: int, cells: Cells, namespace: str) -> tuple[Node, Cells]:
        """Holds a prompt whose tokens from `start` on were computed in `cells`. Gives back the cells that it leaves."""
        matched = self.match(prompt, namespace)
        if not (tokens := prompt[matched.end :]) or not matched.complete:
            return matched, cells
        first, stop = matched.end - start, len(prompt) - start
        child = matched.children[tokens[0]] = Node(matched, matched.end, tokens, cells[first:stop], len(tokens), 1)
        self.release(matched)
        return child, joined([cells[:first], cells[stop:]])

    def hold(self, node: Node) -> Node:
        node.holders += 1
        return node

    def release(self, node: Node) -> None:
        node.holders -= 1
        while (parent := node.parent) and not node.holders and not node.children:
            self.budget.release(node.cells)
            del parent.children[node.tokens[0]]
            node = parent
        if node.parent and not node.holders and len(node.children) == 1:
            self._join(node.parent, node)

    def allocate(self, count: int, beside: Node) -> Cells:
        """Takes cells, right after this node's if it can."""
        return self.budget.allocate(count, beside.cells.item(-1) if len(beside.cells) else None)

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
        """Joins a node with its only child. Otherwise a path would grow by a node with every append."""
        (lower,) = upper.children.values()
        if lower.computed and not upper.complete:
            return  # the lower one was filled, and one count could not say what is left
        lower.parent, lower.start, lower.computed = parent, upper.start, upper.computed + lower.computed
        lower.tokens, lower.cells = upper.tokens + lower.tokens, joined([upper.cells, lower.cells])
        parent.children[lower.tokens[0]] = lower


def _matching(node: Node, prompt: Tokens) -> int:
    """Counts the node's first tokens that the prompt has. Tuples compare many times faster whole than one by one."""
    head = max(0, len(node.tokens) - USUAL_TAIL)
    if prompt[node.start : node.start + head] != node.tokens[:head]:
        head = 0
    wanted = prompt[node.start + head : node.start + len(node.tokens)]
    held = node.tokens[head:]
    return len(node.tokens) if wanted == held else head + shared_length(wanted, held)
