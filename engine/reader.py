"""Turns one branch's logits into a reading, over as many passes as that takes."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headstart.chat.rules.sampling import Logits
from headstart.engine.batch import NOTHING, Floats, Result, Span, Wanted, plain_span
from headstart.engine.branch_set import Scoring
from headstart.engine.cache.cells import Cells
from headstart.engine.jobs import Job
from headstart.sessions.prompt.branches import Branch, Reading, Tokens

# Prompt lookup drafts so many tokens only in a long copy. Its shorter drafts are worse than a draft model's.
SURE_DRAFT = 12


@dataclass(eq=False, slots=True)
class TopLogits(Sequence[tuple[int, float]]):
    """Pairs of a token and its logit. A pair is made when it is read, since few ever are."""

    tokens: list[int]
    logits: list[float]

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, place: Any) -> Any:
        return list(self)[place] if isinstance(place, slice) else (self.tokens[place], self.logits[place])

    def __iter__(self) -> Iterator[tuple[int, float]]:
        return zip(self.tokens, self.logits, strict=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


@dataclass(eq=False, slots=True)
class Twig:
    """One job's copy of a part of its branches, and how far it is computed. It may grow until it fills its cells."""

    tokens: Tokens
    start: int
    """The position of its first token."""
    room: int
    """How many cells it has."""
    path: int
    """Where, among its job's paths, the cell of the prompt's first position stands."""
    choice: int | None
    """The number of the choice whose tokens it holds, if it does."""
    computed: int = 0


class LogitsReader:
    """Reads a branch's choices or its free text.

    One twig holds the branch's tokens, and grows as text is generated. A choice of several tokens has its own. The text
    may end in a draft, which one pass checks whole.
    """

    def __init__(self, job: Job, index: int, branch: Branch, scoring: Scoring, twig: Twig) -> None:
        self._job = job
        self._index = index
        self._branch = branch
        self._scoring = scoring
        self._twig = twig
        self._unread_twigs = 1 + scoring.long_choices
        self._top_logits: TopLogits | None = None
        self._scores: list[float] = []
        self._generated: Tokens = ()
        self._settled = len(twig.tokens)

    def span(self, twig: Twig, tokens: Tokens, cells: Cells) -> Span:
        """Asks for what a pass over these, the twig's next tokens, has to give back."""
        stop = twig.computed + len(tokens)
        if twig.choice is not None:
            wanted = Wanted(len(tokens), scores=self._branch.choices[twig.choice][twig.computed + 1 : stop + 1])
        elif self._top_logits is not None:
            wanted = Wanted(min(len(tokens), stop - self._settled + 1), logits=True)
        else:
            wanted = self._scoring.first if stop == self._settled else NOTHING
        return plain_span(tokens, cells, wanted)

    @property
    def room_for_draft(self) -> int:
        """How many tokens a draft may have, between a token's choice and the pass that computes it."""
        waiting = self._generated and self._twig.computed == self._settled - 1
        copying = len(self._twig.tokens) - self._settled >= SURE_DRAFT
        return self._twig.room - self._settled if waiting and not copying else 0

    @property
    def text_so_far(self) -> Tokens:
        return self._job.trunk + self._twig.tokens[: self._settled]

    def offer(self, draft: Tokens) -> None:
        settled = self._twig.tokens[: self._settled]
        held = self._twig.tokens[self._settled :]
        self._twig.tokens = settled + self._job.sampler.redraft(held, draft)

    def take(self, twig: Twig, result: Result, stop_tokens: Container[int]) -> None:
        if self._top_logits is None:
            self._top_logits = self._take_first(result)
        if twig.choice is not None:
            # Each row has the scores of all the following tokens, and only its own successor's counts.
            self._scores[twig.choice] += float(result.scores.trace())
        elif self._branch.max_tokens:
            self._generate(result.logits, stop_tokens)
        self._unread_twigs -= twig.computed == len(twig.tokens)
        if not self._unread_twigs:
            scores = self._scoring.exclusive(self._scores)
            self._job.finish(self._index, Reading(self._top_logits, scores, self._generated))

    def _take_first(self, result: Result) -> TopLogits:
        (logits,) = result.top_logits.tolist()
        (self._scores,) = result.scores.tolist()
        # A NaN sorts above every number, so it is among the top logits.
        if not math.isfinite(sum(logits) + sum(self._scores)):
            raise FloatingPointError("the model produced logits that are not finite")
        return TopLogits(result.top_tokens.tolist()[0], logits)

    def _generate(self, rows: Logits, stop_tokens: Container[int]) -> None:
        twig, sampler = self._twig, self._job.sampler
        for logits in rows:
            token = sampler.choose(logits)
            self._generated += () if token in stop_tokens else (token,)
            ended = token in stop_tokens or len(self._generated) == self._branch.max_tokens
            if not ended and twig.tokens[self._settled : self._settled + 1] == (token,):
                self._settled += 1
                sampler.accepted += 1
                continue
            # What is left of the draft was wrong, and its cells are written anew.
            twig.tokens = twig.tokens[: self._settled]
            twig.computed = self._settled
            if not ended:
                self._settled += 1
                twig.tokens += (token, *sampler.draft(twig.room - self._settled))
            return


class HeadReader:
    """Reads a branch that has an adapter: its head scores the hidden states of the branch's tokens."""

    def __init__(self, job: Job, index: int, branch: Branch) -> None:
        self._job = job
        self._index = index
        self._branch = branch
        self._adapter = job.adapters[branch.adapter]
        self._states: list[Floats] = []

    def span(self, twig: Twig, tokens: Tokens, cells: Cells) -> Span:
        return plain_span(tokens, cells, Wanted(len(tokens), hidden=self._adapter.depth), self._branch.adapter)

    def take(self, twig: Twig, result: Result, stop_tokens: Container[int]) -> None:
        self._states.append(result.hidden)
        if twig.computed == len(twig.tokens):
            if not np.isfinite(scores := self._adapter.scores(np.concatenate(self._states))).all():
                raise FloatingPointError("an adapter produced scores that are not finite")
            self._job.finish(self._index, Reading([], tuple(scores), ()))


class StateReader:
    """Reads the hidden state of a branch's last token."""

    def __init__(self, job: Job, index: int, branch: Branch) -> None:
        self._job = job
        self._index = index
        self._wanted = Wanted(1, hidden=branch.state_after)

    def span(self, twig: Twig, tokens: Tokens, cells: Cells) -> Span:
        return plain_span(tokens, cells, self._wanted if twig.computed + len(tokens) == len(twig.tokens) else NOTHING)

    def take(self, twig: Twig, result: Result, stop_tokens: Container[int]) -> None:
        if not np.isfinite(result.hidden).all():
            raise FloatingPointError("the model produced a state that is not finite")
        self._job.finish(self._index, Reading([], (), (), result.hidden[0].copy()))


AnyReader = LogitsReader | HeadReader | StateReader
