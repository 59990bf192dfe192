"""Chooses an answer's tokens, one by one. It uses no torch, so it can run on any thread."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from headstart.chat.rules.prompt_lookup import PromptLookup
from headstart.chat.rules.speculation import Acceptance
from headstart.sessions.prompt.branches import Tokens

Logits = NDArray[np.float32]
# The nucleus is nearly always among so many, which spares sorting the vocabulary.
LIKELY = 512


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0
    top_p: float = 1
    seed: int | None = None
    top_logprobs: int | None = None
    """How many alternatives to report. None reports no log-probability at all."""


@dataclass(frozen=True)
class Sample:
    token: int
    logprob: float = 0
    top: tuple[tuple[int, float], ...] = ()


class Constraint(Protocol):
    """The tokens that a grammar allows next."""

    def masked(self, logits: Logits) -> Logits: ...

    def add(self, token: int) -> None: ...

    def forced(self) -> Tokens: ...

    def allowed_of(self, tokens: Tokens) -> Tokens:
        """Gives as many of them as can come next, in their order."""


class Sampler:
    """Chooses one reply's tokens from the model's logits. A draft is only ever compared with the choice.

    So the text, and the draws that it takes, are the same with and without drafts.
    """

    def __init__(
        self,
        sampling: Sampling | None = None,
        on_sample: Callable[[Sample], object] | None = None,
        lookup: PromptLookup | None = None,
        constraint: Constraint | None = None,
        acceptance: Acceptance | None = None,
    ) -> None:
        """With an `acceptance`, the engine's draft model may write for it."""
        self._constraint = constraint
        self.acceptance = acceptance
        self.sampling = sampling or Sampling()
        self._on_sample = on_sample
        self._lookup = lookup
        self._draws: np.random.Generator | None = None
        self.drafted = self.accepted = 0

    def choose(self, logits: Logits) -> int:
        allowed = self._constraint.masked(logits) if self._constraint else logits
        token = self._sample(allowed) if self.sampling.temperature else int(allowed.argmax())
        if self._constraint:
            self._constraint.add(token)
        if self._lookup:
            self._lookup.add(token)
        if self.acceptance:
            self.acceptance.add(token)
        if self._on_sample:
            self._on_sample(self._describe(token, logits))
        return token

    def adopt(self, token: int) -> None:
        """Takes a token that another model or server chose."""
        if self._lookup:
            self._lookup.add(token)
        if self._on_sample:
            self._on_sample(Sample(token))

    def draft(self, room: int) -> Tokens:
        """Guesses the next tokens. Those that a grammar forces are a draft that cannot be wrong."""
        draft = self._lookup.draft(room) if self._lookup else ()
        if self._constraint:
            draft = max(self._constraint.forced()[:room], self._constraint.allowed_of(draft), key=len)
        self.drafted += len(draft)
        return draft

    def redraft(self, held: Tokens, offered: Tokens) -> Tokens:
        """Puts the draft model's draft in place of the one that it made, unless a grammar forces more."""
        offered = self._constraint.allowed_of(offered) if self._constraint else offered
        if len(offered) <= len(self._constraint.forced() if self._constraint else ()):
            return held
        if self.acceptance:
            self.acceptance.expect(offered)
        self.drafted += len(offered) - len(held)
        return offered

    def _sample(self, logits: Logits) -> int:
        sampling = self.sampling
        if self._draws is None:
            self._draws = np.random.default_rng(None if sampling.seed is None else sampling.seed % 2**64)
        with np.errstate(over="ignore"):
            weights = np.exp((logits.astype(np.float64) - logits.max()) / sampling.temperature)
        tokens = np.arange(len(weights))
        if sampling.top_p < 1:
            wanted = sampling.top_p * weights.sum()
            tokens = _largest(weights, LIKELY)
            tokens = tokens if weights[tokens].sum() >= wanted else _largest(weights, len(weights))
            tokens = tokens[: np.searchsorted(weights[tokens].cumsum(), wanted) + 1]
        running = weights[tokens].cumsum()
        return int(tokens[np.searchsorted(running, self._draws.random() * running[-1], side="right")])

    def _describe(self, token: int, logits: Logits) -> Sample:
        if (count := self.sampling.top_logprobs) is None:
            return Sample(token)
        shifted = logits - logits.max()
        logprobs = shifted - np.log(np.exp(shifted).sum())
        return Sample(
            token, float(logprobs[token]), tuple((int(n), float(logprobs[n])) for n in _largest(logits, count))
        )


class FirstLogits(Sampler):
    """Keeps the distribution of the first token, for a request that has yet to come."""

    logits: Logits | None = None

    def choose(self, logits: Logits) -> int:
        self.logits = logits.copy()
        return super().choose(logits)


def _largest(values: NDArray[np.floating], count: int) -> NDArray[np.intp]:
    among = np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    return among[np.argsort(-values[among], kind="stable")]
