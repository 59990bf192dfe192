"""PARSE's rules: where a draft is cut, which prefix the judge puts forward, and when a prefix is right."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from headstart.schemas.base import digest
from headstart.sessions.answers.basis import question_id
from headstart.sessions.prompt.branches import Reading, Tokens

QUESTION = "Is that right so far, yes or no?"
CHOICES = ("yes", "no")
CUE = "\nRight so far:"
LONGEST_DRAFT = 512
MAX_CUTS = 4

_WORD = re.compile(r"[-+<>=*/]|\d+(?:[.,]\d+)*|\w+")
_SMALL_WORDS = {"a", "an", "the", "it", "is", "in", "at"}
_FENCE = re.compile(r"```\w*")
_BREAK = re.compile(r"(?<=[.!?])\s|\n")


class Candidate(NamedTuple):
    """The longest prefix to which the judge says yes."""

    place: int
    """Its number among the cuts."""
    gap: float


def cuts(draft: Tokens, decode: Callable[[Sequence[int]], str]) -> list[int]:
    """Lists the lengths of the prefixes to judge: a few ends of sentences or lines, evenly spread, and the whole."""
    texts = [decode([token]) for token in draft]
    ends = [
        length
        for length, (last, following) in enumerate(pairwise(texts), 1)
        if (last.strip() and following.startswith("\n")) or (last.endswith((".", "!", "?")) and following[:1].isspace())
    ]
    ends += [len(draft)] if draft else []
    return sorted({ends[math.ceil(len(ends) * part / MAX_CUTS) - 1] for part in range(1, MAX_CUTS + 1) if ends})


def lesson_key(model_fingerprint: str) -> str:
    return f"{digest(model_fingerprint, 'draft')}-{question_id('draft', QUESTION, CHOICES)}"


def candidate(verdicts: Sequence[Reading]) -> Candidate | None:
    """Picks the prefix to put forward. No threshold has a say, so one trial a prompt can certify any threshold."""
    gaps = [(place, each.scores[0] - each.scores[1]) for place, each in enumerate(verdicts) if not each.strange]
    return next((Candidate(place, gap) for place, gap in reversed(gaps) if gap > 0), None)


def tokens_to_compare(prefix: int) -> int:
    """Gives how much of the large model's own answer is enough to tell whether a prefix of this length is right."""
    return 2 * prefix + 16


def is_right(prefix: str, own: str, prompt: str) -> bool:
    """Says whether a prefix says what the large model's own answer does, up to the end of one of its sentences."""
    questions = [each for each in _BREAK.split(prompt) if each.rstrip().endswith("?")]
    asked, said = set(_words(questions[-1] if questions else "")), _words(prefix)
    ends = [*(each.start() for each in _BREAK.finditer(own)), len(own)]
    return bool(said) and any(_agree(said, _words(own[:end]), asked) for end in ends)


def _agree(first: list[str], second: list[str], asked: set[str]) -> bool:
    """They have the same words in the same order, but that one may repeat more of the question than the other."""
    new = [word for word in first if word not in asked]
    if not new or new != [word for word in second if word not in asked]:
        return first == second
    shorter, longer = sorted((first, second), key=len)
    rest = iter(longer)
    return all(word in rest for word in shorter)


def _words(text: str) -> list[str]:
    words = _WORD.findall(_FENCE.sub("", text))
    # A lone capital may be the answer to a multiple choice.
    return [word.casefold() for word in words if word == "A" or word.casefold() not in _SMALL_WORDS]
