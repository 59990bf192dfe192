"""PARSE's rules: where a draft is cut, what the judge is asked at each cut, and which prefixes pass."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from headstart.schemas.base import digest
from headstart.schemas.lessons import Lesson
from headstart.sessions.answers import gate
from headstart.sessions.answers.basis import question_id
from headstart.sessions.prompt.branches import Branch, Reading, Tokenizer, Tokens

QUESTION, CHOICES = "Is that right so far, yes or no?", ("yes", "no")
CUE = "\nRight so far:"
LONGEST_DRAFT = 512
# Each cut costs the judge about 20 tokens.
MAX_CUTS = 4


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


def branch(tokenizer: Tokenizer, lesson: Lesson | None = None) -> Branch:
    if lesson:
        return Branch(tokenizer.encode(lesson.cue), adapter=lesson.id)
    return Branch(tokenizer.follow_up(QUESTION), tuple(tokenizer.encode(each.capitalize()) for each in CHOICES))


def passes(reading: Reading, lesson: Lesson, threshold: float | None) -> bool:
    """Only a certified yes passes. A request's threshold can ask for more."""
    verdict, needed = gate.choose(CHOICES, reading.scores), lesson.certificate.threshold
    certified = verdict.answer == "yes" and needed is not None and verdict.gap > needed
    return certified and verdict.probabilities["yes"] >= (threshold or 0)
