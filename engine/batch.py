"""The seam between the scheduler and the decoders: what one pass computes, and what it gives back.

Shapes: R wanted rows; V the vocabulary; H the hidden size.
"""

from array import array
from collections.abc import Mapping, Sequence
from ctypes import c_bool
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from headstart.engine.adapter import Adapter
from headstart.engine.cache.cells import Cells
from headstart.sessions.prompt.branches import Tokens

Indices = NDArray[np.int64]
Floats = NDArray[np.float32]
NONE: Mapping[str, Adapter] = {}


@dataclass(frozen=True)
class Wanted:
    """What a pass gives back for each of a span's last `rows` tokens. The kinds can be combined."""

    rows: int = 0
    top: int = 0
    """This many of the largest logits."""
    scores: Tokens = ()
    """The log-probabilities of these tokens."""
    logits: bool = False
    """Whole rows of logits, to sample from."""
    hidden: int | None = None
    """The hidden state after this many layers, as in transformers' `hidden_states`: only the last is normalized."""

    @cached_property
    def logit_rows(self) -> int:
        return self.rows if self.top or self.scores or self.logits else 0

    @cached_property
    def hidden_rows(self) -> int:
        return 0 if self.hidden is None else self.rows


NOTHING = Wanted()


@dataclass(eq=False, slots=True)
class Span:
    """Consecutive new tokens of one prompt."""

    tokens: Tokens
    positions: Indices
    """The position that the model is given for each token. It has no say in what a token attends to."""
    cells: Cells
    """The cells that the last token attends to, in order. They end with those of these tokens."""
    wanted: Wanted = NOTHING
    adapter: str | None = None
    """The name of the adapter that acts on these tokens, and on no others. They pass only its layers."""

    @property
    def start(self) -> int:
        """How many cells come before those of these tokens."""
        return len(self.cells) - len(self.tokens)

    def part(self, first: int, count: int) -> "Span":
        end = min(first + count, len(self.tokens))
        return Span(self.tokens[first:end], self.positions[first:end], self.cells[: self.start + end])


def plain_span(tokens: Tokens, cells: Cells, wanted: Wanted, adapter: str | None = None) -> Span:
    """Makes a span of an ordinary prompt, whose positions count up from 0."""
    end = len(cells)
    return Span(tokens, _count_to(1 << end.bit_length())[end - len(tokens) : end], cells, wanted, adapter)


@cache
def _count_to(end: int) -> Indices:
    """Gives a shared `arange`. A new one lets go of the interpreter's lock, which a busy loop keeps for long."""
    (numbers := np.arange(end)).flags.writeable = False
    return numbers


@dataclass
class Result:
    """What one span wanted, in host memory. What it did not want is empty."""

    top_tokens: Indices  # [R, top]
    top_logits: Floats  # [R, top]
    scores: Floats  # [R, scores]
    logits: Floats  # [R, V]
    hidden: Floats  # [R, H]


Groups = Sequence[Sequence[Span]]
"""The spans of one group share a trunk, and so attend together."""


Interrupt = c_bool
"""Another thread sets it, and a decoder that can stop between layers then raises `Interrupted`."""


class Interrupted(Exception):
    """The pass was given up, and none of its cells may be trusted."""


class Batch:
    """The spans of one pass, packed one after the other. A row is a token's place among them."""

    def __init__(
        self, groups: Groups, interrupt: Interrupt | None = None, adapters: Mapping[str, Adapter] = NONE
    ) -> None:
        self.groups = groups
        self.interrupt = Interrupt() if interrupt is None else interrupt
        self.spans = spans = [span for group in groups for span in group]
        self.adapted: list[tuple[range, Adapter]] = []
        """The rows of each span that has an adapter. They come last, those of the shallowest at the very end."""
        tokens: list[int] = []
        logit_rows: list[int] = []
        hidden_rows: list[int] = []
        hidden_layers: list[int] = []
        for span in spans:
            tokens += span.tokens
            end = len(tokens)
            wanted = span.wanted
            if wanted.logit_rows:
                logit_rows += range(end - wanted.rows, end)
            if wanted.hidden is not None:
                hidden_rows += range(end - wanted.rows, end)
                hidden_layers += [wanted.hidden] * wanted.rows
            if span.adapter is not None:
                self.adapted.append((range(end - len(span.tokens), end), adapters[span.adapter]))
        self.tokens = np.frombuffer(array("q", tokens), np.int64)
        self.positions = np.concatenate([span.positions for span in spans], dtype=np.int64)
        written = [span.cells[len(span.cells) - len(span.tokens) :] for span in spans]
        self.written = np.concatenate(written, dtype=np.int64)
        self.logit_rows = np.array(logit_rows, np.int64)
        self.hidden_rows = np.array(hidden_rows, np.int64)
        self.hidden_layers = np.array(hidden_layers, np.int64)


class Decoder(Protocol):
    def __call__(self, batch: Batch) -> list[Result]:
        """Writes the batch's keys and values to their cells, and gives a result for each span."""


def cut(spans: Sequence[Span], limit: int) -> list[list[Span]]:
    """Cuts spans into tiles of `limit` tokens for attention, in the same order."""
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
