"""Estimates how many of some texts taught a lesson, which keeps only a sample of its texts' digests.

The sample is the smallest digests. Any text whose digest is as small is in the sample exactly if it taught the lesson.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from headstart.schemas.base import digest
from headstart.schemas.lessons import Lesson, Share

SAMPLE_SIZE = 256
MOST_SHARED = 0.02


def sample_of(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(_digests(texts))[:SAMPLE_SIZE])


def overlap(texts: Iterable[str], sample: Sequence[str]) -> Share:
    """Of the texts that the sample can tell about, gives the share that taught the lesson."""
    told = {each for each in _digests(texts) if len(sample) < SAMPLE_SIZE or each <= sample[-1]}
    return Share(count=len(told.intersection(sample)), of=len(told))


def _digests(texts: Iterable[str]) -> set[str]:
    return set(map(words_of, texts))


@lru_cache(65_536)
def words_of(text: str) -> str:
    """Gives a digest that texts share if they differ only in case, spacing and punctuation."""
    return digest(re.findall(r"\w+", text.casefold()) or text)


def fingerprints(texts: Iterable[str]) -> bytes:
    """Gives what a lesson keeps of all the texts that trained it."""
    return b"".join(sorted({bytes.fromhex(words_of(text)[:8]) for text in texts}))


def trained(lesson: Lesson) -> Callable[[str], bool]:
    """Gives a test of whether a text, by its `words_of`, trained a lesson. One of format 2 knows only its sample."""
    known = {lesson.trained_texts[start : start + 4].hex() for start in range(0, len(lesson.trained_texts), 4)}
    known = known or {each[:8] for each in lesson.text_sample}
    return lambda words: words[:8] in known


def may_have_trained(lesson: Lesson, texts: Iterable[str]) -> bool:
    """Says whether a lesson that knows only its sample was taught on some of these texts, and cannot say which."""
    partial = not lesson.trained_texts and len(lesson.text_sample) >= SAMPLE_SIZE
    return partial and overlap(texts, lesson.text_sample).rate > MOST_SHARED
