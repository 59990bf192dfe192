"""What follows from a job's branches alone. It is worked out once, for all the jobs that have those branches."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from headstart.engine.batch import Wanted
from headstart.engine.cache.layout import Part, lay_out
from headstart.sessions.prompt.branches import Branch

TOP_LOGITS = 10
SETS_KEPT = 1024
SMALLEST_SHARE = 1e-9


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
    """Any thread may call this. A tuple that was seen before is not even hashed."""
    if known := _by_identity.get(id(branches)):
        return known[1]
    found = _by_value(tuple(branches))
    if isinstance(branches, tuple):
        if len(_by_identity) >= SETS_KEPT:
            _by_identity.clear()
        _by_identity[id(branches)] = branches, found
    return found


def _scoring(branch: Branch) -> Scoring:
    choices, overlaps = branch.choices, []
    for short, start in sorted(enumerate(choices), key=lambda each: -len(each[1])):
        if longer := [n for n, choice in enumerate(choices) if choice != start and choice[: len(start)] == start]:
            overlaps.append((short, longer))
    first = Wanted(1, TOP_LOGITS, tuple(choice[0] for choice in choices), logits=bool(branch.max_tokens))
    return Scoring(first, sum(len(choice) > 1 for choice in choices), overlaps)
