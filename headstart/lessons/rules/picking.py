"""Picks the story whose label would teach most."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from headstart.lessons.rules.learner import Verdict
from headstart.schemas.questions import Story

# Until a choice has so many examples, the search is for more of them, and not for hard cases.
FEW = 10
STEM = 5
_COMMON = {"about", "this", "that", "news", "does", "what", "which", "headl", "story", "stock", "compa", "with", "kind"}


def best(
    stories: Sequence[Story],
    question: str,
    choices: Sequence[str],
    counts: Counter[str],
    verdicts: Mapping[str, Verdict],
    turn: int,
) -> Story:
    """`stories` are in random order. `counts` are of the examples so far, and `verdicts` the newest head's."""
    rarest = min(choices, key=lambda choice: counts[choice])
    judged = [story for story in stories if story.key in verdicts]
    if not judged or (counts[rarest] < FEW and turn % 2):
        # Some examples of a rare event use the question's own words.
        named = [rarest] if counts[rarest] < FEW and counts else []
        wanted = _stems(" ".join([question, *named]))
        story = max(stories, key=lambda each: len(wanted & _stems(each.text)))
        if not judged or wanted & _stems(story.text):
            return story
    if 0 < counts[rarest] < FEW:
        return max(judged, key=lambda story: verdicts[story.key].scores[choices.index(rarest)])
    return min(judged, key=lambda story: abs(verdicts[story.key].gap))


@lru_cache(16_384)
def _stems(text: str) -> frozenset[str]:
    return frozenset(word[:STEM] for word in re.findall(r"[^\W\d_]{4,}", text.casefold())) - _COMMON
