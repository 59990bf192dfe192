"""Checks that what a file's names suggest as its stories' ids does tell its stories apart."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from headstart.ingest.recognition.columns import EVIDENCE
from headstart.ingest.recognition.stories import may_be_id

# A revision keeps at least this share of the words that it and its original have between them.
ALIKE = 1 / 3


def doubt_about(ids: Sequence[str], texts: Sequence[str], symbols: Sequence[str]) -> str | None:
    """Says why these are no stories' ids, if they are not."""
    versions: dict[str, dict[str, None]] = defaultdict(dict)
    for story, text in zip(ids, texts, strict=True):
        versions[story][text] = None
    if 2 * sum(map(may_be_id, versions.keys() - set(symbols))) <= len(versions):
        return "they are symbols or words"
    if ids[0] in ("0", "1") and all(story == str(row) for row, story in enumerate(ids, int(ids[0]))):
        return "they only number the rows"
    revisions = [_alike(*pair) for each in versions.values() for pair in pairwise(each)]
    crowded = len(revisions) >= max(EVIDENCE, 2 * len(versions))
    if crowded or 2 * sum(revisions) < len(revisions):
        return "different headlines share them"
    return None


def _alike(one: str, other: str) -> bool:
    first, second = _words(one), _words(other)
    return len(first & second) >= ALIKE * len(first | second)


def _words(text: str) -> set[str]:
    """In scripts that put no space between words, each character counts as one."""
    return set(re.findall(r"[^\W\u3000-\u9fff]+|\w", text.casefold()))
