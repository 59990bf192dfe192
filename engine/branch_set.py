"""What follows from a job's branches alone. It is worked out once, for all the jobs that have those branches."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from headstart.engine.batch import Wanted
from headstart.sessions.prompt.branches import Branch, Tokens, shared_length

TOP_LOGITS = 10
SETS_KEPT = 1024
SMALLEST_SHARE = 1e-9


class Part(NamedTuple):
    """A stem, a branch's own tokens, or all but the last token of one of its choices."""

    tokens: Tokens
    cells: slice
    """Its place in the block. A branch that writes text has room to grow."""
    parent: int | None
    """The number of the part that it follows, or None for the trunk."""
    branch: int | None = None
    choice: int | None = None


def lay_out(branches: Sequence[Branch], *, stems: bool) -> list[Part]:
    """Places branches in one block of cells, each part after its parent. A shared start has cells once, in a stem."""
    parts: list[Part] = []

    def add(tokens: Tokens, cells: int, parent: int | None, branch: int | None, choice: int | None = None) -> int:
        start = parts[-1].cells.stop if parts else 0
        parts.append(Part(tokens, slice(start, start + cells), parent, branch, choice))
        return len(parts) - 1

    # An adapter changes its tokens' keys and values. A branch's last token is read, and so is its own.
    starts = [branch.tokens[:-1] if stems and not branch.adapter else () for branch in branches]
    made: dict[Tokens, int] = {}
    for index, branch in enumerate(branches):
        parent, shared = None, 0
        for fork in _forks(starts, index):
            if (stem := branch.tokens[:fork]) not in made:
                made[stem] = add(stem[shared:], fork - shared, parent, None)
            parent = made[stem]
            shared = fork
        if branch.adapter:
            add(branch.tokens, len(branch.tokens), None, index)
            continue
        own = add(branch.tokens[shared:], branch.own_cells - shared, parent, index)
        for number, choice in enumerate(branch.choices):
            if len(choice) > 1:
                add(choice[:-1], len(choice) - 1, own, index, number)
    return parts


def _forks(starts: Sequence[Tokens], index: int) -> list[int]:
    """Lists the lengths at which one of them parts from another."""
    others = (*starts[:index], *starts[index + 1 :]) if starts[index] else ()
    return sorted({shared_length(starts[index], other) for other in others} - {0})


class Scoring(NamedTuple):
    """How one branch's choices are scored."""

    first: Wanted
    """What is read at the branch's last token."""
    long_choices: int
    """How many have several tokens, and so a part of their own."""
    overlaps: list[tuple[int, list[int]]]
    """Each choice that others start with, longest first, and those others."""

    def exclusive(self, scores: Sequence[float]) -> tuple[float, ...]:
        """Takes the probability of "up a lot" out of that of "up", or the shorter choice would always win."""
        left = list(scores)
        for short, longer in self.overlaps:
            taken = sum(math.exp(left[number] - scores[short]) for number in longer)
            left[short] += math.log(max(1 - taken, SMALLEST_SHARE))
        return tuple(left)


class BranchSet:
    def __init__(self, branches: tuple[Branch, ...]) -> None:
        self.branches = branches
        self.cells = sum(branch.cells for branch in branches)
        """The most that they take. Stems make it fewer."""
        self.depth = max((branch.depth for branch in branches), default=0)
        self.adapters = {branch.adapter for branch in branches if branch.adapter}
        self.scorings = [_scoring(branch) for branch in branches]

    @cached_property
    def parts(self) -> list[Part]:
        return lay_out(self.branches, stems=True)

    @cached_property
    def parts_without_stems(self) -> list[Part]:
        """The parts of branches that follow different prefixes of the trunk."""
        return lay_out(self.branches, stems=False)


_by_value = lru_cache(SETS_KEPT)(BranchSet)
# Each entry holds its tuple, so that no other can get its id.
_by_identity: dict[int, tuple[Sequence[Branch], BranchSet]] = {}


def compiled(branches: Sequence[Branch]) -> BranchSet:
    """Gives the shared set of these branches, on any thread. A tuple that was seen before is not even hashed."""
    if known := _by_identity.get(id(branches)):
        return known[1]
    found = _by_value(tuple(branches))
    if isinstance(branches, tuple):
        if len(_by_identity) >= SETS_KEPT:
            _by_identity.clear()
        _by_identity[id(branches)] = branches, found
    return found


def _scoring(branch: Branch) -> Scoring:
    choices = branch.choices
    overlaps = []
    for short, start in sorted(enumerate(choices), key=lambda each: -len(each[1])):
        if longer := [n for n, choice in enumerate(choices) if choice != start and choice[: len(start)] == start]:
            overlaps.append((short, longer))
    first = Wanted(1, TOP_LOGITS, tuple(choice[0] for choice in choices), logits=bool(branch.max_tokens))
    return Scoring(first, sum(len(choice) > 1 for choice in choices), overlaps)
