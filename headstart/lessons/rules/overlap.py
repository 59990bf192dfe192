"""Estimates how many of some texts taught a lesson, which keeps only a sample of its texts' digests.

The sample is the smallest digests. Any text whose digest is as small is in the sample exactly if it taught the lesson.
"""

import re
from collections.abc import Iterable, Sequence

from headstart.schemas.base import digest
from headstart.schemas.lessons import Share

SAMPLE_SIZE = 256


def sample_of(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(_digests(texts))[:SAMPLE_SIZE])


def overlap(texts: Iterable[str], sample: Sequence[str]) -> Share:
    """Of the texts that the sample can tell about, gives the share that taught the lesson."""
    told = {each for each in _digests(texts) if len(sample) < SAMPLE_SIZE or each <= sample[-1]}
    return Share(count=len(told.intersection(sample)), of=len(told))


def _digests(texts: Iterable[str]) -> set[str]:
    return {digest(re.findall(r"\w+", text.casefold()) or text) for text in texts}
