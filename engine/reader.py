"""Turns one branch's logits into a reading, over as many passes as that takes."""

import math
from collections.abc import Container

import numpy as np

from headstart.engine.batch import Floats, Result, Span, Wanted, plain_span
from headstart.engine.cache.cells import Cells
from headstart.engine.cache.prefix_tree import Node, PrefixTree
from headstart.engine.jobs import Job
from headstart.sessions.chat.sampling import Logits
from headstart.sessions.prompt.branches import Branch, Reading, Tokens

TOP_LOGITS = 10
SMALLEST_SHARE = 1e-9
# Prompt lookup drafts so many tokens only in a long copy. Its shorter drafts are worse than a draft model's.
SURE_DRAFT = 12


class Reader:
    """One node holds the branch's tokens, and grows as text is generated. A choice of several tokens has its own.

    The text may end in a draft, which one pass checks whole.
    """

    def __init__(self, job: Job, index: int, branch: Branch, tree: PrefixTree, parent: Node, beside: Node) -> None:
        self._job, self._index, self._branch = job, index, branch
        self._node = beside = tree.branch(parent, branch.tokens, branch.own_cells, beside)
        self._choice_nodes: dict[Node, int] = {}
        for number, choice in enumerate(branch.choices):
            if choice[1:]:
                beside = tree.branch(self._node, choice[:-1], len(choice) - 1, beside)
                self._choice_nodes[beside] = number
        self.nodes = [self._node, *self._choice_nodes]
        self._top_logits: list[tuple[int, float]] = []
        self._scores: list[float] = []
        self._generated: Tokens = ()
        self._settled = len(branch.tokens)

    def span(self, node: Node, tokens: Tokens, cells: Cells) -> Span:
        return plain_span(tokens, cells, self._wanted(node, len(tokens)))

    @property
    def room_for_draft(self) -> int:
        """How many tokens a draft may have, between a token's choice and the pass that computes it."""
        waiting = self._generated and self._node.computed == self._settled - 1
        copying = len(self._node.tokens) - self._settled >= SURE_DRAFT
        return self._branch.own_cells - self._settled if waiting and not copying else 0

    @property
    def text_so_far(self) -> Tokens:
        return self._job.trunk + self._node.tokens[: self._settled]

    def offer(self, draft: Tokens) -> None:
        settled, held = self._node.tokens[: self._settled], self._node.tokens[self._settled :]
        self._node.tokens = settled + self._job.sampler.redraft(held, draft)

    def _wanted(self, node: Node, count: int) -> Wanted:
        """Says what a pass over the node's next `count` tokens has to give back."""
        if node in self._choice_nodes:
            choice = self._branch.choices[self._choice_nodes[node]]
            return Wanted(count, scores=choice[node.computed + 1 : node.computed + count + 1])
        rows = max(0, min(count, node.computed + count - self._settled + 1))
        if self._top_logits:
            return Wanted(rows, logits=True)
        firsts = tuple(choice[0] for choice in self._branch.choices)
        return Wanted(rows, TOP_LOGITS, firsts, logits=bool(self._branch.max_tokens))

    def take(self, node: Node, result: Result, stop_tokens: Container[int]) -> None:
        if node in self._choice_nodes:
            # Each row has the scores of all the following tokens, and only its own successor's counts.
            self._scores[self._choice_nodes[node]] += float(result.scores.trace())
        else:
            if not self._top_logits:
                self._take_first(result)
            if self._branch.max_tokens:
                self._generate(result.logits, stop_tokens)
        if all(node.complete for node in self.nodes):
            self._job.finish(self._index, Reading(self._top_logits, self._exclusive_scores(), self._generated))

    def _take_first(self, result: Result) -> None:
        # A NaN sorts above every number, so it is among the top logits.
        if not (np.isfinite(result.top_logits).all() and np.isfinite(result.scores).all()):
            raise FloatingPointError("the model produced logits that are not finite")
        self._top_logits = list(zip(result.top_tokens[0].tolist(), result.top_logits[0].tolist(), strict=True))
        self._scores = result.scores[0].tolist()

    def _generate(self, rows: Logits, stop_tokens: Container[int]) -> None:
        node, sampler = self._node, self._job.sampler
        for logits in rows:
            token = sampler.choose(logits)
            self._generated += () if token in stop_tokens else (token,)
            ended = token in stop_tokens or len(self._generated) == self._branch.max_tokens
            if not ended and node.tokens[self._settled : self._settled + 1] == (token,):
                self._settled += 1
                sampler.accepted += 1
                continue
            # What is left of the draft was wrong, and its cells are written anew.
            node.tokens, node.computed = node.tokens[: self._settled], self._settled
            if not ended:
                self._settled += 1
                node.tokens += (token, *sampler.draft(self._branch.own_cells - self._settled))
            return

    def _exclusive_scores(self) -> tuple[float, ...]:
        """Takes the probability of "up a lot" out of that of "up", or the shorter choice would always win."""
        choices, scores = self._branch.choices, list(self._scores)
        for short in sorted(range(len(choices)), key=lambda number: -len(choices[number])):
            start = choices[short]
            longer = (n for n, choice in enumerate(choices) if choice != start and choice[: len(start)] == start)
            taken = sum(math.exp(scores[number] - self._scores[short]) for number in longer)
            scores[short] += math.log(max(1 - taken, SMALLEST_SHARE))
        return tuple(scores)


class HeadReader:
    """Reads a branch that has an adapter: its head scores the hidden states of the branch's tokens."""

    def __init__(self, job: Job, index: int, branch: Branch, tree: PrefixTree, parent: Node, beside: Node) -> None:
        self._job, self._index, self._branch = job, index, branch
        self._adapter = job.adapters[branch.adapter]
        self._states: list[Floats] = []
        self.nodes = [tree.branch(parent, branch.tokens, len(branch.tokens), beside)]

    def span(self, node: Node, tokens: Tokens, cells: Cells) -> Span:
        return plain_span(tokens, cells, Wanted(len(tokens), hidden=self._adapter.depth), self._branch.adapter)

    def take(self, node: Node, result: Result, stop_tokens: Container[int]) -> None:
        self._states.append(result.hidden)
        if node.complete:
            if not np.isfinite(scores := self._adapter.scores(np.concatenate(self._states))).all():
                raise FloatingPointError("an adapter produced scores that are not finite")
            self._job.finish(self._index, Reading([], tuple(scores), ()))


AnyReader = Reader | HeadReader


def reader_for(branch: Branch) -> type[AnyReader]:
    return HeadReader if branch.adapter else Reader
