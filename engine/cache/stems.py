"""Gives the tokens with which several of a job's branches start one set of cells, so that they are computed once."""

from collections.abc import Sequence
from functools import lru_cache

from headstart.engine.cache.prefix_tree import Node, PrefixTree
from headstart.sessions.prompt.branches import Branch, Tokens, shared_length


@lru_cache(1024)
def forks(prompts: tuple[Tokens, ...]) -> list[list[int]]:
    """Lists for each prompt the lengths at which it parts from another. Its last token, which is read, is its own."""
    return [
        sorted({shared_length(own[:-1], other[:-1]) for j, other in enumerate(prompts) if i != j} - {0})
        for i, own in enumerate(prompts)
    ]


class Stems:
    def __init__(self, tree: PrefixTree, trunk: Node, branches: Sequence[Branch]) -> None:
        self._tree, self._trunk = tree, trunk
        # An adapter changes its tokens' keys and values.
        self._prompts = tuple(() if branch.adapter else branch.tokens for branch in branches)
        self._forks = forks(self._prompts) if len(branches) > 1 else [[]]
        self._made: dict[Tokens, Node] = {}

    def grow(self, index: int, beside: Node) -> tuple[Node, list[Node]]:
        """Gives the node that a branch's own tokens follow, and those that were made for it, which the caller holds."""
        parent, new = self._trunk, []
        for length in self._forks[index]:
            if (start := self._prompts[index][:length]) not in self._made:
                tokens = start[parent.end - self._trunk.end :]
                self._made[start] = beside = self._tree.branch(parent, tokens, len(tokens), beside)
                new.append(beside)
            parent = self._made[start]
        return parent, new
