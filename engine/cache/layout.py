"""Where a set of branches lies in one block of cells. Tokens that several start with have cells once, in a stem."""

from collections.abc import Sequence
from typing import NamedTuple

from headstart.sessions.prompt.branches import Branch, Tokens, shared_length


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
    """Every part comes after its parent."""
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
            parent, shared = made[stem], fork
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
