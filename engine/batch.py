"""What one pass computes: spans of new tokens, packed one after the other."""

from collections.abc import Sequence
from ctypes import c_bool
from dataclasses import dataclass

import numpy as np

from headstart.engine.cache.cells import Cells
from headstart.sessions.prompt.branches import Tokens


@dataclass(frozen=True)
class Span:
    """Consecutive new tokens of one prompt."""

    tokens: Tokens
    cells: Cells
    """The cell of every position in the prompt, up to and including these tokens."""
    logits: int = 0
    """For how many of the last tokens logits are wanted."""

    @property
    def start(self) -> int:
        return len(self.cells) - len(self.tokens)

    @property
    def positions(self) -> Cells:
        return np.arange(self.start, len(self.cells))

    def part(self, first: int, count: int) -> "Span":
        tokens = self.tokens[first : first + count]
        return Span(tokens, self.cells[: self.start + first + len(tokens)])


Groups = Sequence[Sequence[Span]]
"""The spans of one group share a trunk, and so attend together."""


Interrupt = c_bool
"""Another thread sets it, and a decoder that can stop between layers then raises `Interrupted`."""


class Interrupted(Exception):
    """The pass was given up, and none of its cells may be trusted."""


class Batch:
    def __init__(self, groups: Groups, interrupt: Interrupt | None = None) -> None:
        self.groups, self.interrupt = groups, Interrupt() if interrupt is None else interrupt
        self.spans = spans = [span for group in groups for span in group]
        self.tokens = np.array([token for span in spans for token in span.tokens], np.int64)
        self.positions = np.concatenate([span.positions for span in spans])
        self.written = np.concatenate([span.cells[span.start :] for span in spans], dtype=np.int64)
        ends = np.cumsum([len(span.tokens) for span in spans])
        self.wanted = np.concatenate([np.arange(end - span.logits, end) for span, end in zip(spans, ends, strict=True)])


def cut(spans: Sequence[Span], limit: int) -> list[list[Span]]:
    """The same tokens in the same order, `limit` at a time."""
    tiles: list[list[Span]] = []
    room = 0
    for span in spans:
        done = 0
        while done < len(span.tokens):
            if not room:
                tiles.append([])
                room = limit
            tiles[-1].append(part := span.part(done, room))
            done, room = done + len(part.tokens), room - len(part.tokens)
    return tiles
