"""What the engine is asked to read at the end of a prompt, and what it reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, count
from operator import ne
from typing import Any, NamedTuple, Protocol

Tokens = tuple[int, ...]


class Tokenizer(Protocol):
    def encode(self, text: str) -> Tokens:
        """Encodes plain characters: the result holds no control token, whatever the text."""

    def decode(self, tokens: Sequence[int]) -> str: ...

    def opening(self, system: str, text: str, most: int | None = None) -> Tokens:
        """The chat template's tokens up to the user's turn, and at `most` so many of the text that begins it."""

    def header(self, system: str, lead_in: str = "") -> Tokens:
        """The tokens from the end of the user's text to the start of the answer, after any reasoning is closed."""


@dataclass(frozen=True)
class Branch:
    """Tokens that follow a trunk. The model then scores `choices`, or writes up to `max_tokens`."""

    tokens: Tokens
    choices: tuple[Tokens, ...] = ()
    max_tokens: int = 0
    adapter: str | None = None
    """A lesson's adapter, which acts on these tokens. Its head then scores the choices, in place of the vocabulary."""
    state_after: int | None = None
    """Asks for no scores, but for the last token's hidden state after so many layers."""

    @property
    def own_cells(self) -> int:
        # The last token of an answer is only read, never fed back, so it needs no cell.
        return len(self.tokens) + max(0, self.max_tokens - 1)

    @property
    def cells(self) -> int:
        return self.own_cells + sum(len(choice) - 1 for choice in self.choices)

    @property
    def depth(self) -> int:
        return self.own_cells + max((len(choice) - 1 for choice in self.choices), default=0)


class Reading(NamedTuple):
    top_logits: Sequence[tuple[int, float]]
    """The largest raw logits at the first answer position, as (token, logit)."""
    scores: tuple[float, ...]
    """Each choice's log-probability."""
    generated: Tokens
    state: Any = None
    """The hidden state, if the branch asked for it."""
    strange: bool = False
    """Whether a head found the state to be like none of its examples'."""

    @property
    def raw_gap(self) -> float:
        return self.top_logits[0][1] - self.top_logits[1][1]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many tokens, or characters, the two start with alike."""
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))
