"""Tells one feed from another, and news from other text, by how headlines are written.

One headline says little about its source. But the shares of 20 to 50 that have each of some plain traits say much, and
hardly move with the topic. The test is of the size of the shift, not its significance, since real feeds drift.
Stored certificates rest on these exact traits.
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from headstart.schemas.lessons import Centre, Likeness, Signs

Told = tuple[str, str | None]
"""A headline's text, and the symbol that it was judged for."""

FEWEST, WINDOW, LONG_WINDOW = 20, 50, 200
LIMIT = 2.6
# A large shift shows in fewer stories. Each of these windows has SUDDEN over its length as its limit.
SHORT_WINDOWS, SUDDEN = (5, 10, 20), 120
# Keeps a trait that no example had from counting without bound.
VARIANCE_FLOOR = 0.01
SYMBOLS_KEPT, FEWEST_OF_A_SYMBOL = 16, 50
TRIGRAM_BITS = 2**16
WORD_BUCKETS = 2048
READ_CHARACTERS = 600
STEM, SIGNS_KEPT, FEWEST_OF_A_SIGN = 5, 40, 5

_WORDS = """the a an of to in on at for by with from as and or but is are was be will may has have not no its it this
that you your we i what why how after over up down amid says new""".split()  # noqa: SIM905
_MARKS = "$#@%:;,.?!-\u2013\u2014'\u2019\"\u201c(/&|\u2026+=*[_"
_LENGTHS = 20, 40, 55, 70, 85, 110, 150, 220
_CAPITALS = 0.1, 0.2, 0.35, 0.5, 0.7, 0.9
_PATTERNS = [
    re.compile(each)
    for each in (
        *(r"\d", r"\d\.\d", r"\b[A-Z]{2,5}\b", r"\$[A-Z]", r"\$\d", r"^\$", r"^[a-z]"),
        *(r"\.$", r"[.!?] \w", r"[^\x00-\x7f]", r" - ", r"\([A-Z]+:", r"https?:"),
    )
]


def likeness_of(told: Sequence[Told], *, with_symbols: bool) -> Likeness:
    """Takes at least two headlines."""
    by_symbol = defaultdict[str | None, list[Told]](list)
    for each in told:
        by_symbol[each[1]].append(each)
    common = [each for each in by_symbol.values() if FEWEST_OF_A_SYMBOL <= len(each) < len(told)]
    groups = [told, *sorted(common, key=len, reverse=True)[:SYMBOLS_KEPT]]
    centres = [Centre(count=len(each), shares=_shares(each, with_symbols).round(4).tolist()) for each in groups]
    texts = [_trigrams(text) for text in {text for text, _ in told}]
    counts = Counter(trigram for each in texts for trigram in each)
    bits = np.zeros(TRIGRAM_BITS, bool)
    bits[[trigram for trigram, count in counts.items() if count > 1]] = True
    # As if each text had been left out of the counts.
    known = [sum(counts[trigram] > 2 for trigram in each) / max(1, len(each)) for each in texts]
    least = max(float(np.quantile(known, 0.01)), 0.7 * float(np.median(known)))
    return Likeness(
        centres=tuple(centres), with_symbols=with_symbols, trigrams=np.packbits(bits).tobytes(), least_known=least
    )


def is_alike(likeness: Likeness, latest: Sequence[Told]) -> bool | None:
    """Judges a feed by its latest headlines, oldest first. None if they are too few to tell."""
    if any(len(latest) >= size and shift(likeness, latest[-size:]) > SUDDEN / size for size in SHORT_WINDOWS):
        return False
    return shift(likeness, latest[-WINDOW:]) <= LIMIT if len(latest) >= FEWEST else None


def shift(likeness: Likeness, told: Sequence[Told]) -> float:
    """Estimates without bias the squared distance to the nearest centre, in each trait's own variance."""
    seen = _shares(told, likeness.with_symbols)
    noise = seen * (1 - seen) / (len(told) - 1)

    def distance(centre: Centre) -> float:
        if len(shares := np.array(centre.shares)) != len(seen):
            return np.inf
        variance = shares * (1 - shares)
        return float(
            (((seen - shares) ** 2 - noise - variance / (centre.count - 1)) / (variance + VARIANCE_FLOOR)).sum()
        )

    return min(map(distance, likeness.centres))


def is_familiar(likeness: Likeness, text: str) -> bool:
    """Says whether one text is worded like the examples. Noise and other languages are not."""
    if likeness.not_news:
        row, features = np.frombuffer(likeness.not_news, "<f4"), np.append(wording(text), 1)
        if len(row) != len(features) or row @ features > 0:
            return False
    bits, trigrams = likeness.trigrams, _trigrams(text)
    known = sum(bits[(each >> 3) % len(bits)] >> (7 - each % 8) & 1 for each in trigrams)
    return bool(trigrams) and known / len(trigrams) >= likeness.least_known


def wording(text: str) -> NDArray[np.uint8]:
    """Gives a text's traits, and a 1 for the hash of each word's start."""
    text, words = text[:READ_CHARACTERS], np.zeros(WORD_BUCKETS, np.uint8)
    starts = (word[:STEM].encode(errors="replace") for word in re.findall(r"[^\W\d_]+", text.casefold()))
    words[[zlib.crc32(each) % WORD_BUCKETS for each in starts]] = 1
    return np.append(np.frombuffer(_traits(text), np.uint8), words)


def signs_of(examples: Sequence[tuple[str, bool]], others: Sequence[str]) -> Signs:
    """Finds the words that point to one choice, from whether each example has it. Other texts give their share."""
    counts = Counter(stem for text, _ in examples for stem in stems(text))
    own = Counter(stem for text, chosen in examples if chosen for stem in stems(text))
    least = (1 + sum(chosen for _, chosen in examples) / len(examples)) / 2
    telling = [stem for stem, count in own.items() if count >= max(FEWEST_OF_A_SIGN, least * counts[stem])]
    words = frozenset(sorted(telling, key=lambda stem: (-own[stem], stem))[:SIGNS_KEPT])
    return Signs(words=tuple(sorted(words)), share=sum(bool(words & stems(text)) for text in others) / len(others))


def is_rarer(signs: Signs, latest: Sequence[Told]) -> bool:
    """Says whether a feed has under half of a choice's share in the file. Far more of its answers are then wrong.

    People often gather as many examples of a rare event as of everything else, and the wording does not show that.
    """
    seen = sum(not stems(text).isdisjoint(signs.words) for text, _ in latest)
    expected = signs.share * len(latest)
    return expected >= FEWEST_OF_A_SIGN and seen < expected / 2


@lru_cache(16_384)
def stems(text: str) -> frozenset[str]:
    return frozenset(word[:STEM] for word in re.findall(r"[^\W\d_]{3,}", text[:READ_CHARACTERS].casefold()))


def _shares(told: Sequence[Told], with_symbols: bool) -> NDArray[np.float64]:
    """The last trait is naming its symbol, so that a lesson on "Apple" is not taken to hold for "AAPL"."""
    traits = np.frombuffer(b"".join(_traits(text[:READ_CHARACTERS]) for text, _ in told), np.uint8)
    named = sum(with_symbols and bool(symbol) and str(symbol).casefold() in text.casefold() for text, symbol in told)
    return np.append(traits.reshape(len(told), -1).mean(axis=0), named / len(told))


@lru_cache(16_384)
def _traits(text: str) -> bytes:
    text = " ".join(text.split())
    initials = [word[0] for word in text.split() if word[0].isalpha()]
    capitals = sum(map(str.isupper, initials)) / max(1, len(initials))
    words = set(re.findall("[a-z]+", text.lower()))
    return bytes(
        [
            *(each in words for each in _WORDS),
            *(each in text for each in _MARKS),
            *(len(text) > each for each in _LENGTHS),
            *(capitals > each for each in _CAPITALS),
            *(bool(each.search(text)) for each in _PATTERNS),
        ]
    )


def _trigrams(text: str) -> set[int]:
    words = (f" {word} " for word in re.findall(r"[^\W\d_]+", text[:READ_CHARACTERS].casefold()))
    threes = {word[start : start + 3] for word in words for start in range(len(word) - 2)}
    return {zlib.crc32(each.encode(errors="replace")) % TRIGRAM_BITS for each in threes}
