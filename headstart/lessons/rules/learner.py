"""Fits heads and gives their answers, from the stories that the model has read so far. It notes what it lacks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from headstart.lessons.rules import heads, overlap
from headstart.lessons.rules.starters import Labelled, is_ready, not_news
from headstart.schemas.base import digest
from headstart.schemas.lessons import Lesson, Report
from headstart.schemas.questions import Story
from headstart.sessions.prompt.branches import Reading

T = TypeVar("T")

LESSONS_KEPT = 4
# A starter example weighs less with each label, down to this.
LEAST_WEIGHT, LABELS_TO_OUTWEIGH = 0.3, 100


class Verdict(NamedTuple):
    answer: str
    gap: float
    """Below 0 if the story is so strange that no certificate would cover it."""
    scores: Sequence[float]


class Learner:
    def __init__(self, reader: heads.Reader) -> None:
        self.reader = reader
        self.states: dict[str, heads.State] = {}
        """By story, as `reader` reads it."""
        self.readings: dict[str, dict[str, Reading]] = {}
        """By story, those of a lesson from a file, which has a prompt of its own."""
        self._fitted: dict[str, Lesson] = {}
        self._verdicts: dict[str, dict[str, Verdict]] = {}

    def remember(self, lesson: Lesson) -> None:
        """Spares fitting a stored lesson again, and reading its examples for that."""
        if lesson.head:
            self._fitted = _newest(self._fitted | {lesson.head.examples: lesson})

    def forget(self, keep: Iterable[str]) -> None:
        """Frees the memory of all other stories' states."""
        self.states = {key: self.states[key] for key in keep if key in self.states}
        self.readings, self._verdicts = {}, {}

    def fit(self, examples: Sequence[Labelled]) -> Lesson | list[Story]:
        """Gives the lesson, or the stories that have to be read first."""
        reader, ordered = self.reader, sorted(examples, key=lambda each: each[0].key)
        name = digest(reader.key("", ""), [(story.key, label) for story, label in ordered])
        if known := self._fitted.get(name):
            return known
        others = not_news(len(examples))
        if unread := [each for each in (*(story for story, _ in examples), *others) if each.key not in self.states]:
            return unread
        labels = [reader.choices.index(label) for _, label in ordered]
        # The user's own labels know the feed, and what the user means, better than the ready ones do.
        ready = [is_ready(story) for story, _ in ordered]
        weight = max(LEAST_WEIGHT, 1 - ready.count(False) / LABELS_TO_OUTWEIGH)
        states = [self.states[story.key] for story, _ in ordered]
        head = heads.fit(states, labels, len(reader.choices), reader.depth, name, [weight**each for each in ready])
        lesson = reader.lesson(
            heads.knowing_news(head, states, [self.states[each.key] for each in others]),
            max(story.time for story, _ in examples),
            labels="queue",
            report=Report.empty(len(examples)),
            trained_texts=overlap.fingerprints(story.text for story, _ in examples),
        )
        self.remember(lesson)
        return lesson

    def verdicts(self, lesson: Lesson) -> Mapping[str, Verdict]:
        """Gives, by story, a lesson's answers to all that has been read for it."""
        known = self._verdicts.pop(lesson.id, {})
        self._verdicts = _newest(self._verdicts | {lesson.id: known})
        if lesson.head and lesson.labels == "queue":
            new = list(self.states.keys() - known.keys())
            read = dict(zip(new, heads.readings(lesson.head, [self.states[key] for key in new]), strict=True))
        else:
            read = {key: each for key, each in self.readings.get(lesson.id, {}).items() if key not in known}
        known |= {key: verdict_of(lesson, reading) for key, reading in read.items()}
        return known

    def has_read(self, story: Story, lesson: Lesson | None) -> bool:
        """No lesson stands for the queue's own."""
        return story.key in (self.readings.get(lesson.id, {}) if lesson and lesson.labels != "queue" else self.states)


def verdict_of(lesson: Lesson, reading: Reading) -> Verdict:
    best, second = sorted(reading.scores, reverse=True)[:2]
    gap = -math.inf if reading.strange else best - second
    return Verdict(lesson.choices[reading.scores.index(best)], gap, reading.scores)


def _newest(kept: dict[str, T]) -> dict[str, T]:
    return dict(list(kept.items())[-LESSONS_KEPT:])
