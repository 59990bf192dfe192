"""Splits labelled examples three ways, so that nothing which sets a threshold or is reported on has been trained on."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from scipy.sparse.csgraph import connected_components
from sklearn import config_context
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import radius_neighbors_graph

from headstart.lessons.rules import history
from headstart.lessons.rules.certification import windows_needed
from headstart.lessons.rules.history import LabelledText, LabelledWindow, Labeller
from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import Profile
from headstart.schemas.records import Bar

E = TypeVar("E", LabelledText, LabelledWindow)

MIN_TO_TRAIN, MIN_TO_REPORT, MIN_PER_CLASS = 60, 40, 10
MIN_FOR_A_HEAD, MIN_TO_SPARE = 30, 400
MAX_TO_CERTIFY, MAX_TO_REPORT = 2000, 1000
# The cosine of two texts' word counts, weighted by rarity, from which they count as one.
NEAR = 0.9
_LINK = re.compile(r"https?://\S+")


@dataclass(frozen=True)
class Split(Generic[E]):
    train: list[list[E]]
    """In groups that share a text."""
    certify: list[E]
    report: list[E]
    duplicates: int = 0
    from_feedback: int = 0

    @property
    def trained_on(self) -> list[E]:
        return [each for group in self.train for each in group]

    def folds(self, count: int) -> list[tuple[list[E], list[E]]]:
        """Holds out each part of the training rows in turn. A group stays together."""
        parts = [[each for group in self.train[start::count] for each in group] for start in range(count)]
        return [([each for other in parts if other is not part for each in other], part) for part in parts if part]


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", _LINK.sub("", text.casefold())) or [text]


def near_duplicates(texts: Sequence[str]) -> list[int]:
    """Numbers the texts so that those which are nearly the same share a number."""
    if not texts:
        return []
    counts = TfidfVectorizer(analyzer=_words).fit_transform(texts)
    with config_context(working_memory=128):
        near = radius_neighbors_graph(counts, 1 - NEAR, metric="cosine")
    return list(connected_components(near, directed=False)[1].tolist())


def by_text(
    rows: Sequence[LabelledText], feedback: Sequence[LabelledText], risk: float, *, for_head: bool = False
) -> Split[LabelledText]:
    """Feedback overrules a file's label for the same text. It is picked by hand, so it only ever trains.

    A head is reported on by cross-validation, and spares more rows to certify on. Of a small file it spares none.
    """
    exact = {(*_words(row.text), row.subject): row for row in (*rows, *feedback)}
    groups: dict[int, dict[tuple[str | None, int], LabelledText]] = defaultdict(dict)
    picked, given = set(), set(feedback)
    for row, number in zip(exact.values(), near_duplicates([row.text for row in exact.values()]), strict=True):
        groups[number].setdefault((row.subject, row.label), row)
        picked |= {number} if row in given else set()
    free = [list(group.values()) for number, group in groups.items() if number not in picked]
    random.Random(0).shuffle(free)
    count, needed = sum(map(len, free)), windows_needed(risk)
    chosen = [list(groups[number].values()) for number in sorted(picked)]
    duplicates = len(rows) + len(feedback) - sum(map(len, groups.values()))
    if for_head and len(groups) < MIN_FOR_A_HEAD:
        raise InvalidInput(
            f"too few rows: it takes {MIN_FOR_A_HEAD} different texts, and there are {len(groups)}. "
            "To begin with fewer, give them to `headstart standing add '*'` as --example"
        )
    if for_head and len(free) < max(MIN_TO_SPARE, 12 * needed):
        return Split(free + chosen, [], [], duplicates, len(feedback))
    if len(free) < (least := needed + MIN_TO_REPORT + MIN_TO_TRAIN):
        raise InvalidInput(
            f"too few rows: a risk of {risk * 100:g}% needs {least} different texts ({MIN_TO_TRAIN} to train on, "
            f"{needed} to certify on and {MIN_TO_REPORT} to report on), and there are {len(free)}: "
            "add rows, or raise --risk"
        )

    def take(wanted: int) -> list[LabelledText]:
        taken: list[LabelledText] = []
        while len(taken) < wanted:
            taken += free.pop()
        return taken

    report = [] if for_head else take(min(max(MIN_TO_REPORT, count // 10), MAX_TO_REPORT))
    share = count * (40 if for_head else 15) // 100
    certify = take(max(needed, min(3 * needed, count // 4), min(share, MAX_TO_CERTIFY)))
    return Split(free + chosen, certify, report, duplicates, len(feedback))


def by_time(
    bars: Sequence[Bar],
    profile: Profile,
    labeller: Labeller,
    feedback: Sequence[LabelledWindow],
    risk: float,
    most: int,
) -> Split[LabelledWindow]:
    """The earliest windows train, and may overlap. Later ones share no bar with those, or with each other."""
    apart = [each for each in history.windows(bars, profile, labeller) if not _overlaps(each, feedback)]
    needed = windows_needed(risk)
    held = apart[-max(needed + MIN_TO_REPORT, min(len(apart) // 3, 8 * needed + 100)) :]
    start = min((each.bars[0].time for each in held), default=None)
    earlier = history.windows([bar for bar in bars if start and bar.time < start], profile, labeller, overlap=True)
    if len(held) < needed + MIN_TO_REPORT or len(earlier) < MIN_TO_TRAIN:
        raise InvalidInput(
            f"too little history: a risk of {risk * 100:g}% needs {needed + MIN_TO_REPORT} labelled windows that don't "
            f"overlap, and {MIN_TO_TRAIN} before them, which may. The files give {len(held)} and {len(earlier)}: "
            "add files or labels, or raise --risk"
        )
    report = held[: max(MIN_TO_REPORT, len(held) * 3 // 10)]
    train = [[each] for each in (*history.spread(earlier, most), *feedback)]
    return Split(train, held[len(report) :], report, from_feedback=len(feedback))


def _overlaps(window: LabelledWindow, others: Sequence[LabelledWindow]) -> bool:
    """By time alone, since a file and a session may name one symbol differently."""
    return any(
        window.bars[0].time <= each.bars[-1].time and each.bars[0].time <= window.bars[-1].time for each in others
    )


def check_classes(labels: Sequence[int], choices: Sequence[str], fewest: int = MIN_PER_CLASS) -> None:
    counts = Counter(labels)
    if len(counts) == 1:
        raise InvalidInput(f"every example is labelled {choices[labels[0]]!r}: a lesson needs some of each choice")
    for number, choice in enumerate(choices):
        if counts[number] < fewest:
            raise InvalidInput(
                f"only {counts[number]} of the {len(labels)} examples to train on are labelled {choice!r}, and each "
                f"choice needs {fewest}: add examples, or leave it out of --choices"
            )
