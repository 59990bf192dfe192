"""Runs the label queue with a simulated user, and scores what it serves on a test file that played no part in that."""

import random
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from headstart.bench import Tables
from headstart.lessons.rules import heads, items, splits
from headstart.lessons.rules.course import Course, Unread
from headstart.lessons.rules.history import LabelledText
from headstart.lessons.rules.learner import Learner, verdict_of
from headstart.lessons.rules.pool import Pool
from headstart.lessons.rules.progress import Progress
from headstart.lessons.rules.starters import Labelled, first_examples, not_news
from headstart.lessons.teaching import head_lesson
from headstart.schemas.base import EPOCH
from headstart.schemas.lessons import FeedRecord, Lesson
from headstart.schemas.questions import Registration, Story
from headstart.sessions.answers import covers, likeness
from headstart.sessions.prompt.headline import NO_SYMBOL

# A person's queue refits after every label. This refits after so many, which can only cost it.
ITEMS_A_FIT = 10

Read = Callable[[Sequence[tuple[str, str]]], list[heads.State]]


class Served(NamedTuple):
    answer: str
    label: str
    certified: bool


class Desk:
    """A feed whose right answers are known, and a user who gives them when asked."""

    def __init__(self, question: Registration, learner: Learner, feed: Sequence[Labelled], seed: int) -> None:
        self.question = question
        self.learner = learner
        self.progress = Progress(salt=str(seed))
        self.labels: dict[str, Labelled] = {}
        self.truth: dict[str, Labelled] = {}
        self.skipped: set[str] = set()
        self.from_file: Lesson | None = None
        self.unread: Mapping[str, heads.State] = {}
        self.take(feed)

    def take(self, feed: Sequence[Labelled]) -> None:
        self.truth |= {story.key: (story, label) for story, label in feed}

    def course(self, wanted: int = 0) -> Course:
        """The model reads only what a step waits for, as for a user who labels without a pause."""
        stories = {key: story for key, (story, _) in self.truth.items()}
        pool = Pool(stories, self.labels, self.skipped, self.progress)
        course = Course(self.question, self.progress, pool, self.learner, self.from_file)
        while True:
            try:
                course.settle()
                if wanted:
                    items.fill(course, wanted)
                return course
            except Unread as unread:
                if not self.unread:
                    raise
                self.learner.states |= {story.key: self.unread[story.key] for story in unread.stories}

    def label(self, count: int, until: Callable[[Course], object] | None = None, at_once: int = ITEMS_A_FIT) -> Course:
        """Labels up to so many more items."""
        total = len(self.labels) + count
        while len(self.labels) < total and not (until and until(self.course())):
            self.course(wanted := min(at_once, total - len(self.labels)))
            if not self.progress.asked:
                break
            self.labels |= {key: self.truth[key] for key in self.progress.asked[:wanted]}
        return self.course()


def stories_of(rows: Sequence[LabelledText], choices: Sequence[str]) -> list[Labelled]:
    return [
        (
            Story(text=row.text, symbol=row.symbol or NO_SYMBOL, time=EPOCH + timedelta(minutes=minute)),
            choices[row.label],
        )
        for minute, row in enumerate(rows)
    ]


def through_the_queue(
    question: Registration,
    reader: heads.Reader,
    read: Read,
    rows: tuple[Sequence[LabelledText], Sequence[LabelledText]],
    counts: Sequence[int],
    seeds: int,
) -> Tables:
    """`rows` are the feed's and the test's. The figures are of the first choice in `question.certify`."""
    feed, tests = (stories_of(each, reader.choices) for each in rows)
    stories = [story for story, _ in (*first_examples(question), *feed, *tests)] + not_news(len(feed))
    states = dict(
        zip((each.key for each in stories), read([(each.text, each.symbol) for each in stories]), strict=True)
    )
    runs: dict[int, list[dict[str, Any]]] = {count: [] for count in sorted(counts)}
    for seed in range(seeds):
        desk = Desk(question, Learner(reader), feed, seed)
        desk.unread = states
        for count, found in runs.items():
            course = desk.label(count - len(desk.labels))
            if lesson := course.answering():
                served = list(serve(lesson, course.record(), feed[-likeness.LONG_WINDOW :], tests, states))
                found.append(scores(served, question.certify[0]))
    title = f"On {len(tests):,} test rows, from a feed of {len(feed):,}: medians of {seeds} seeds"
    return {title: [{"labels": count} | medians(found) for count, found in runs.items() if found]}


def from_a_file(
    reader: heads.Reader,
    read: Read,
    rows: tuple[Sequence[LabelledText], Sequence[LabelledText]],
    risk: float,
    choice: str,
    seeds: int,
) -> Tables:
    """Fits a head as `teach` does. The seed decides which rows train it, and which certify it."""
    given, tests = list(rows[0]), stories_of(rows[1], reader.choices)
    of_rows = dict(zip(given, read([(row.text, row.symbol or NO_SYMBOL) for row in given]), strict=True))
    states = dict(zip((each.key for each, _ in tests), read([(e.text, e.symbol) for e, _ in tests]), strict=True))
    others, found = read([(each.text, each.symbol) for each in not_news(len(given))]), []
    for seed in range(seeds):
        random.Random(seed).shuffle(given)
        split = splits.by_text(given, (), risk, for_head=True)
        lesson = head_lesson.fitted(reader, of_rows, others, split, risk, {"labels": "file"}).lesson
        found.append(scores(list(serve(lesson, None, (), tests, states)), choice))
    return {f"A head from a file of {len(given):,} rows, at a risk of {risk:.0%}": [medians(found)]}


def serve(
    lesson: Lesson,
    record: FeedRecord | None,
    before: Sequence[Labelled],
    tests: Sequence[Labelled],
    states: Mapping[str, heads.State],
) -> Iterator[Served]:
    """Judges the test rows as one feed, by the rules that a server goes by."""
    assert lesson.head
    covered, latest = covers.covers_of(lesson, record, None), [(story.text, story.symbol) for story, _ in before]
    readings = heads.readings(lesson.head, [states[story.key] for story, _ in tests])
    for (story, label), reading in zip(tests, readings, strict=True):
        latest = [*latest[1 - likeness.LONG_WINDOW :], (story.text, story.symbol)]
        answer, gap, _ = verdict_of(lesson, reading)
        grounds = covers.grounds(covered[answer], gap, latest, strange=reading.strange)
        yield Served(answer, label, grounds["basis"] == "certified")


def scores(served: Sequence[Served], choice: str) -> dict[str, float | None]:
    named = [each for each in served if each.answer == choice]
    sure, any_sure = [each for each in named if each.certified], [each for each in served if each.certified]
    hits, real = sum(each.label == choice for each in named), sum(each.label == choice for each in served)
    return {
        "right": sum(each.answer == each.label for each in served) / len(served),
        f"F1 of {choice}": 2 * hits / max(1, len(named) + real),
        f"{choice} certified": len(sure) / max(1, len(named)),
        "of those, wrong": sum(each.label != choice for each in sure) / len(sure) if sure else None,
        "all certified": len(any_sure) / len(served),
        "of all, wrong": sum(each.label != each.answer for each in any_sure) / len(any_sure) if any_sure else None,
    }


def medians(runs: Sequence[Mapping[str, float | None]]) -> dict[str, Any]:
    columns = {name: [value for run in runs if (value := run[name]) is not None] for name in runs[0]}
    found = {name: f"{statistics.median(values):.1%}" if values else None for name, values in columns.items()}
    return found | {"runs that certified it": f"{len(columns['of those, wrong'])} of {len(runs)}"}
