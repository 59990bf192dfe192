"""Where one question's label queue stands: which lesson answers, and what its checks have shown. It does no I/O.

    teaching ─► a candidate is frozen ─► its trials pass ─► it is the certified one ─► a trickle of audits
        ▲                 │ one fails                                  │ more labels, a withdrawal or a shift
        └─────────────────┴────────────────────────────────────────────┘

Whether a trial has passed is worked out from the labels each time, so changing a label changes what follows from it.
checks.py begins the trials, and items.py picks what to label.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from headstart.lessons.rules import heads, overlap, trials
from headstart.lessons.rules.learner import Learner
from headstart.lessons.rules.pool import Pool
from headstart.lessons.rules.progress import FIRST_CHECK_AFTER, Progress, Round
from headstart.lessons.rules.starters import Labelled, first_examples
from headstart.lessons.rules.trials import Outcome, Trial
from headstart.schemas.lessons import Bound, FeedRecord, Lesson
from headstart.schemas.questions import Registration, Story

GUESSES_KEPT = 150
LABELS_AFTER_A_FAILURE, GROWTH = 60, 1.5


class Unread(Exception):
    """The model has to read some stories before the course can go on. No lesson stands for the queue's own."""

    def __init__(self, stories: Sequence[Story], lesson: Lesson | None = None) -> None:
        self.stories = stories
        self.lesson = lesson


class Course:
    def __init__(
        self,
        question: Registration,
        progress: Progress,
        pool: Pool,
        learner: Learner,
        from_file: Lesson | None = None,
        alerted: Sequence[str] = (),
    ) -> None:
        """It changes `progress` in place. `alerted` are the choices that alerts read."""
        self.question = question
        self.choices = question.choices or ()
        self.progress = progress
        self.pool = pool
        self.learner = learner
        self.from_file = from_file
        self.first = [each for each in dict.fromkeys(question.certify or alerted) if each in self.choices]
        self.examples = first_examples(question)
        self.newest: Lesson | None = None
        """The head that has all the labels."""

    def settle(self) -> None:
        """Draws the consequences of the labels, and fits the newest head."""
        self._drop_outdated()
        self._judge_candidate()
        self._note_loss()
        self._tidy_items()
        self.newest = self.fit(self.pool.labels.values())

    def answering(self) -> Lesson | None:
        """The certified lesson goes on answering, however many newer ones are being checked."""
        progress, from_file = self.progress, self.from_file
        if progress.certified:
            return self.lesson_of(progress.certified)
        if from_file and progress.tried == from_file.id and progress.refuted and self.newest:
            beaten = not self.pool.is_like(from_file.likeness) and len(self.pool.labels) >= LABELS_AFTER_A_FAILURE
            return self.newest if beaten else from_file
        return from_file or self.newest

    def record(self) -> FeedRecord:
        if not (lesson := self.answering()):
            return FeedRecord(preparing=len({label for _, label in self.examples}) > 1)
        checked = self.progress.certified
        withdrawn = dict(self.progress.refuted) if self.progress.tried == lesson.id else {}
        bounds = {}
        for choice, trial in checked.trials.items() if checked else ():
            if (found := self.outcome(trial)).state == "passed":
                bounds[choice] = Bound(threshold=trial.threshold, risk=trial.risk)
            elif found.state == "withdrawn" or (found.state == "failed" and found.wrong > trial.risk * found.checked):
                withdrawn[choice] = _found(trial, found)
        return FeedRecord(
            lesson=None if lesson is self.from_file else lesson,
            lesson_id=lesson.id,
            bounds=bounds,
            withdrawn={choice: why for choice, why in withdrawn.items() if checked or lesson.by_choice},
            likeness=checked.likeness if checked else None,
            as_checked=self.pool.is_like(checked.likeness) if checked else None,
            like_file=self.pool.is_like(lesson.likeness),
            rarer=tuple(name for name, signs in lesson.signs.items() if self.pool.has_fewer(signs)),
        )

    def outcome(self, trial: Trial) -> Outcome:
        """An answer that the user could not judge counts as wrong, or skipping the hard ones would pass anything."""
        labels, skipped = self.pool.labels, self.pool.skipped
        errors = (labels[key][1] != trial.choice if key in labels else (key in skipped or None) for key in trial.drawn)
        return trials.outcome(trial, errors)

    def passed(self, checked: Round | None) -> list[str]:
        return [name for name, trial in (checked.trials if checked else {}).items() if self._is(trial, "passed")]

    def open_trial(self) -> tuple[Round, Trial] | None:
        rounds = (each for each in (self.progress.candidate, self.progress.certified) if each and not each.lost)
        return next(((each, t) for each in rounds for t in each.trials.values() if self._is(t, "open")), None)

    def lesson_of(self, checked: Round) -> Lesson:
        lesson = checked.lesson or self.from_file
        assert lesson, "a round is dropped with its lesson"
        return lesson

    def to_check(self, checked: Round, order: Sequence[Story]) -> Iterator[Story]:
        """Gives the stories that a round may still draw."""
        pool, trained = self.pool, overlap.trained(self.lesson_of(checked))
        keys = (key for trial in checked.trials.values() for key in trial.drawn)
        stories = (pool.stories.get(key) or (pool.labels[key][0] if key in pool.labels else None) for key in keys)
        drawn = {overlap.words_of(story.text) for story in stories if story}
        return pool.to_check(checked.lesson_id, order, lambda words: words in drawn or trained(words))

    def shares(self, lesson: Lesson, stories: Sequence[Story]) -> dict[str, float]:
        """Gives how often each choice is the answer, among those of the stories that have been read."""
        verdicts = self.learner.verdicts(lesson)
        counts = Counter(verdicts[story.key].answer for story in stories if story.key in verdicts)
        return {choice: counts[choice] / max(1, counts.total()) for choice in self.choices}

    def fit(self, labels: Iterable[Labelled]) -> Lesson | None:
        examples = [*self.examples, *labels]
        if len({label for _, label in examples}) < 2:
            return None
        if isinstance(fitted := self.learner.fit(examples), Lesson):
            return fitted
        raise Unread(fitted)

    def need(self, stories: Sequence[Story], lesson: Lesson | None) -> None:
        if unread := self.unread(stories, lesson, len(stories)):
            raise Unread(unread, lesson)

    def unread(self, stories: Sequence[Story], lesson: Lesson | None, most: int) -> list[Story]:
        return list(islice((story for story in stories if not self.learner.has_read(story, lesson)), most))

    def _is(self, trial: Trial, state: str) -> bool:
        return self.outcome(trial).state == state

    def _drop_outdated(self) -> None:
        """A round ends with its lesson or its model, and when less risk is asked for."""
        progress = self.progress

        def holds(checked: Round) -> bool:
            own, from_file = checked.lesson, self.from_file
            usable = own and heads.Reader.of(own).key("", "") == self.learner.reader.key("", "")
            strict = all(trial.risk <= self.question.risk for trial in checked.trials.values())
            return strict and bool(usable if own else from_file and from_file.id == checked.lesson_id)

        if progress.candidate and not holds(progress.candidate):
            progress.drop_candidate()
            progress.teach_until, progress.tried = 0, None
        if progress.certified and not holds(progress.certified):
            progress.certified, progress.tried = None, None
            progress.teach_until = min(progress.teach_until, FIRST_CHECK_AFTER)
        if progress.tried != (self.from_file and self.from_file.id):
            progress.refuted = {}

    def _judge_candidate(self) -> None:
        """It takes over once it has passed on every choice that is certified now, so that no alert loses its own."""
        progress = self.progress
        if not (candidate := progress.candidate):
            return
        for trial in candidate.trials.values():
            if (found := self.outcome(trial)).state in ("failed", "withdrawn"):
                progress.failures[trial.choice] = progress.failures.get(trial.choice, 0) + 1
                progress.last_failure = _found(trial, found)
                if not candidate.lesson and found.wrong > trial.risk * found.checked:
                    progress.refuted[trial.choice] = progress.last_failure
                progress.drop_candidate()
                progress.teach_until = max(len(self.pool.free_labels()) + LABELS_AFTER_A_FAILURE, FIRST_CHECK_AFTER)
                return
        if len(self.passed(candidate)) == len(candidate.trials):
            progress.certified = candidate
            progress.candidate = progress.last_failure = None
            progress.failures = {name: n for name, n in progress.failures.items() if name not in candidate.trials}
            taught = len(self.pool.free_labels())
            progress.teach_until = max(round(taught * GROWTH), taught + FIRST_CHECK_AFTER)

    def _note_loss(self) -> None:
        """After a withdrawal or a shift, the next check need not wait for the usual number of labels."""
        progress = self.progress
        if not (checked := progress.certified):
            return
        shifted = self.pool.is_like(checked.likeness) is False
        lost = shifted or any(self._is(trial, "withdrawn") for trial in checked.trials.values())
        if lost and not checked.lost:
            taught = len(self.pool.free_labels())
            progress.teach_until = min(progress.teach_until, taught + LABELS_AFTER_A_FAILURE)
        if shifted and not checked.lost:
            progress.drop_candidate()
            progress.tried = progress.tried if checked.lesson else None
        checked.lost = lost

    def _tidy_items(self) -> None:
        """A drawn story whose label was removed is asked again, since its trial waits for it."""
        progress, pool = self.progress, self.pool
        again = []
        for checked in filter(None, (progress.candidate, progress.certified)):
            for trial in checked.trials.values():
                trial.drawn = [key for key in trial.drawn if key in pool.stories or not pool.is_open(key)]
                again += trial.drawn if self.outcome(trial).state in ("open", "passed") else []
        keys = dict.fromkeys([*progress.asked, *again])
        progress.asked = [key for key in keys if pool.is_open(key) and key in pool.stories]
        progress.guesses = dict(list(progress.guesses.items())[-GUESSES_KEPT:])
        pool.forget_what_is_gone()


def _found(trial: Trial, found: Outcome) -> str:
    allowed = f"{trial.risk * 100:g}% were allowed"
    return (
        f"{found.wrong} of {found.checked} sure {trial.choice!r} answers were wrong in a random check, where {allowed}"
    )
