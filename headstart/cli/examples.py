"""Gathers and splits the examples that `teach` learns from: files, a teacher's labels and feedback."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from headstart.cli.display import note, progress
from headstart.ingest.files.context import Hints
from headstart.ingest.files.history import history_of
from headstart.ingest.files.labelled_text import UNLABELLED, read_texts
from headstart.ingest.files.labels import read_labels
from headstart.ingest.files.reader import read_files
from headstart.lessons.rules import conditions, splits
from headstart.lessons.rules.history import LabelledText, LabelledWindow, Labeller, News
from headstart.lessons.rules.splits import Split
from headstart.lessons.teaching.classifier import Classifier
from headstart.lessons.teaching.teacher import Shown, Teacher
from headstart.schemas.calibration import Rule
from headstart.schemas.lessons import Example
from headstart.schemas.profile import Profile
from headstart.schemas.queries import Question
from headstart.schemas.questions import Story
from headstart.sessions.answers import rules
from headstart.sessions.expressions.parser import Expression
from headstart.sessions.prompt import wording
from headstart.sessions.state import window

FEWEST_FOR_A_HEAD = 3


@dataclass(frozen=True)
class Sources:
    files: Sequence[Path]
    query: Question
    profile: Profile
    risk: float
    feedback: Sequence[Example] = ()
    teacher: Teacher | Classifier | None = None
    when: Expression | None = None

    @property
    def choices(self) -> Sequence[str]:
        return self.query.choices or self.profile.trend_choices

    def texts(
        self, hints: Hints | None = None, names: Mapping[str, str] | None = None, feed: Sequence[Story] = ()
    ) -> list[LabelledText]:
        """With no file, a teacher labels the `feed`'s own stories."""
        rows = read_texts(self.files, self.choices, note, hints, names, labelled=not self.teacher)
        if not self.teacher:
            return rows
        rows = rows if self.files else [LabelledText(each.text, each.symbol, UNLABELLED) for each in feed]
        splits.by_text(rows, (), self.risk, for_head=True)  # too few rows are refused before any is paid for
        prompts = (f"News: {each.text}" + (f"\nAbout: {each.symbol}" if each.symbol else "") for each in rows)
        return self._labelled(
            rows, [Shown(each.text, each.symbol, one) for each, one in zip(rows, prompts, strict=True)]
        )

    def headlines(self, rows: Sequence[LabelledText], *, for_head: bool = False) -> Split[LabelledText]:
        with_symbols = not rows or any(row.symbol for row in rows)
        feedback = [
            LabelledText(each.headlines[0].text, each.symbol if with_symbols else None, self.choices.index(each.label))
            for each in self.feedback
        ]
        split = splits.by_text(rows, feedback, self.risk, for_head=for_head)
        return self._checked(split, FEWEST_FOR_A_HEAD if for_head else splits.MIN_PER_CLASS)

    def windows(self, hints: Hints, label_file: Path | None, rule: Rule | None, most: int) -> Split[LabelledWindow]:
        profile = self.profile
        bars, headlines = history_of(read_files(self.files, hints, note)[0], profile)
        labeller: Labeller = partial(rules.label, rule, profile=profile) if rule else lambda _: 0
        if label_file:
            labeller = read_labels(label_file, self.choices, bars, hints, note)
        if self.when:
            labeller = conditions.labeller(self.when, bars, self.choices)
            note(
                f"A window is {self.choices[conditions.choice_for_true(self.choices)]!r} where the expression is true."
            )
            if (needed := max(self.when.needs.values(), default=0)) > profile.window:
                note(f"The expression needs {needed} bars, and the model may see only {profile.window} of them.")
        news = News(headlines, profile)
        if headlines:
            note("Only windows that have a headline are used, and the certificate will cover only such windows.")
            labeller = news.only_with_headlines(labeller)
        fitting = [each for each in self.feedback if profile.window <= len(each.bars) <= window.longest(profile)]
        feedback = [LabelledWindow(each.bars, self.choices.index(each.label), each.headlines) for each in fitting]
        split = splits.by_time(bars, profile, labeller, feedback, self.risk, most)
        own = [group[0] for group in split.train[: len(split.train) - len(feedback)]]
        train, certify, report = map(news.added_to, (own, split.certify, split.report))
        if self.teacher:
            train, certify, report = (
                self._labelled(part, [self._shown(each) for each in part]) for part in (train, certify, report)
            )
        return self._checked(
            replace(split, train=[[each] for each in train + feedback], certify=certify, report=report)
        )

    def _shown(self, example: LabelledWindow) -> Shown:
        return Shown(text := wording.window_text(example.bars, example.headlines, self.profile), None, text)

    def _labelled(self, examples: Sequence[Any], texts: Sequence[Shown]) -> list[Any]:
        assert self.teacher
        with progress("Asking the teacher", len(texts), "examples") as advance:
            labels = self.teacher.label(
                texts, self.query.question or self.profile.trend_question, self.choices, advance
            )
        if unclear := labels.count(None):
            note(f"Left out {unclear} example(s), where the teacher's reply named no one choice.")
        return [replace(each, label=label) for each, label in zip(examples, labels, strict=True) if label is not None]

    def _checked(self, split: Split[Any], fewest: int = splits.MIN_PER_CLASS) -> Split[Any]:
        splits.check_classes([each.label for each in split.trained_on], self.choices, fewest)
        return split
