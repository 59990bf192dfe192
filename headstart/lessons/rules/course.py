"""One question's label queue: it teaches, freezes a lesson, checks it, and goes on to the next. It does no I/O.

    teaching ─► a candidate is frozen ─► its trials pass ─► it is the certified one ─► a trickle of audits
        ▲                 │ one fails                                  │ more labels, a withdrawal or a shift
        └─────────────────┴────────────────────────────────────────────┘

Whether a trial has passed is worked out from the labels each time, so changing a label changes what follows from it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from headstart.lessons.rules import heads, overlap, picking, trials
from headstart.lessons.rules.learner import Learner, Verdict
from headstart.lessons.rules.pool import Pool
from headstart.lessons.rules.progress import Progress, Round
from headstart.lessons.rules.starters import Labelled, first_examples
from headstart.lessons.rules.trials import Outcome, Trial
from headstart.schemas.lessons import Bound, FeedRecord, Lesson, Likeness
from headstart.schemas.questions import Registration, Story
from headstart.sessions.answers import likeness

# One item in so many is a random story. It measures the lesson, and hides which answer a check is about.
RANDOM_EVERY = 5
GUESSES_KEPT = 150
# The share of a choice's answers that a trial is for, by how often it has failed in a row.
COVERAGES = 0.38, 0.25, 0.15
LABELS_AFTER_A_FAILURE, GROWTH = 60, 1.5
AUDITS_FOR_A_MARK = 3
# A threshold is set from the answers to so many stories, and an item picked from so many, if there are that many.
READ_FOR_A_THRESHOLD, READ_TO_PICK, MORE_FOR_A_LABEL = 300, 40, 4
FEWEST_ANSWERS = 10
# Until it has so many labels, a lesson may have stories that were held back, if they could certify nothing anyway.
FIRST_LABELS, LABELS_TO_SEE_RARITY, RELEASED_AT_ONCE = 300, 60, 100
READ_AHEAD = 64
LIKENESS_FROM, FEWEST_SINCE_A_SHIFT = 1500, 200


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
        self.from_file = from_file
        self.first = [each for each in dict.fromkeys(question.certify or alerted) if each in self.choices]
        self._learner = learner
        self._examples = first_examples(question)
        self.newest: Lesson | None = None
        """The head that has all the labels."""

    def settle(self) -> None:
        """Draws the consequences of the labels, and fits the newest head."""
        self._drop_outdated()
        self._judge_candidate()
        self._note_loss()
        self._tidy_items()
        self.newest = self._fit([*self._examples, *self.pool.labels.values()])

    def fill(self, count: int) -> None:
        """Picks items until so many are waiting, or there are no more."""
        progress = self.progress
        self._make_room_to_teach()
        self._begin_checks()
        while len(progress.asked) < count and (story := self._next_item()):
            progress.turn += 1
            if self.pool.is_open(story.key) and story.key not in progress.asked:
                progress.asked.append(story.key)

    def to_read_ahead(self) -> Unread | None:
        """Gives the stories that will be wanted next, for the model to read while the user labels."""
        rounds = filter(None, (self.progress.candidate, self.progress.certified))
        checked = next(map(self.lesson_of, rounds), None)
        to_teach, held = self.pool.to_teach(), self.pool.held_back()
        soon = READ_TO_PICK + MORE_FOR_A_LABEL * (len(self.pool.labels) + READ_AHEAD)
        lines = [(to_teach[:soon], None), (held, checked), (to_teach, None)]
        for stories, lesson in lines[1::-1] if self.progress.candidate else lines:
            if unread := self._unread(stories, lesson, READ_AHEAD):
                return Unread(unread, lesson)
        return None

    def take_sample(self, lesson: Lesson, rows: Sequence[Labelled]) -> dict[str, Outcome]:
        """Checks each choice on rows that the user drew at random, none of which trained the lesson."""
        self._need([story for story, _ in rows], lesson)
        progress, verdicts = self.progress, self._learner.verdicts(lesson)
        checked, found = self._round(lesson, [story for story, _ in rows]), {}
        for choice in self.choices:
            answers = [
                (self._gap(checked.likeness, story, verdict), label != choice)
                for story, label in rows
                if (verdict := verdicts[story.key]).answer == choice
            ]
            found[choice] = Outcome("failed", len(answers), sum(error for _, error in answers))
            alpha = self.next_alpha(choice)
            # With too few to pass whatever their labels, nothing is tested, and no confidence spent.
            if (1 - self.question.risk) ** len(answers) > alpha:
                found[choice] = found[choice]._replace(state="open")
                continue
            progress.attempts[choice] = progress.attempts.get(choice, 0) + 1
            if trial := trials.on_a_sample(choice, answers, self.question.risk, alpha):
                checked.trials[choice], found[choice] = trial, trials.outcome(trial, ())
        if checked.trials:
            if (held := progress.certified) and held.lesson_id == lesson.id and not held.lost:
                checked.trials = {choice: held.trials[choice] for choice in self.passed(held)} | checked.trials
            progress.certified = checked
            progress.tried = lesson.id if lesson is self.from_file else progress.tried
            self._drop_candidate()
        return found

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
            return FeedRecord(preparing=len({label for _, label in self._examples}) > 1)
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

    def can_draw(self, checked: Round) -> bool:
        return any(True for _ in self._to_check(checked, self.pool.shuffled))

    def next_alpha(self, choice: str) -> float:
        return trials.alpha_of(self.progress.attempts.get(choice, 0) + 1)

    def lesson_of(self, checked: Round) -> Lesson:
        lesson = checked.lesson or self.from_file
        assert lesson, "a round is dropped with its lesson"
        return lesson

    def _is(self, trial: Trial, state: str) -> bool:
        return self.outcome(trial).state == state

    def _fit(self, examples: Sequence[Labelled]) -> Lesson | None:
        if len({label for _, label in examples}) < 2:
            return None
        if isinstance(fitted := self._learner.fit(examples), Lesson):
            return fitted
        raise Unread(fitted)

    def _drop_outdated(self) -> None:
        """A round ends with its lesson or its model, and when less risk is asked for."""
        progress = self.progress

        def holds(checked: Round) -> bool:
            own, from_file = checked.lesson, self.from_file
            usable = own and heads.Reader.of(own).key("", "") == self._learner.reader.key("", "")
            strict = all(trial.risk <= self.question.risk for trial in checked.trials.values())
            return strict and bool(usable if own else from_file and from_file.id == checked.lesson_id)

        if progress.candidate and not holds(progress.candidate):
            self._drop_candidate()
            progress.teach_until, progress.tried = 0, None
        if progress.certified and not holds(progress.certified):
            progress.certified, progress.tried = None, None
            progress.teach_until = min(progress.teach_until, Progress().teach_until)
        if progress.tried != (self.from_file and self.from_file.id):
            progress.refuted = {}

    def _judge_candidate(self) -> None:
        """It takes over once it has passed on every choice that is certified now, so that no alert loses its own."""
        progress = self.progress
        if not (candidate := progress.candidate):
            return
        failed = [each for each in candidate.trials.values() if self.outcome(each).state in ("failed", "withdrawn")]
        for trial in failed[:1]:
            found = self.outcome(trial)
            progress.failures[trial.choice] = progress.failures.get(trial.choice, 0) + 1
            progress.last_failure = _found(trial, found)
            if not candidate.lesson and found.wrong > trial.risk * found.checked:
                progress.refuted[trial.choice] = progress.last_failure
            self._drop_candidate()
            taught = len(self.pool.free_labels()) + LABELS_AFTER_A_FAILURE
            progress.teach_until = max(taught, Progress().teach_until)
        if not failed and len(self.passed(candidate)) == len(candidate.trials):
            progress.certified, progress.candidate, progress.last_failure = candidate, None, None
            progress.failures = {name: n for name, n in progress.failures.items() if name not in candidate.trials}
            taught = len(self.pool.free_labels())
            progress.teach_until = max(round(taught * GROWTH), taught + Progress().teach_until)

    def _drop_candidate(self) -> None:
        progress = self.progress
        drawn = (
            {key for trial in progress.candidate.trials.values() for key in trial.drawn} if progress.candidate else ()
        )
        progress.asked = [key for key in progress.asked if key not in drawn]
        progress.candidate = None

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
            self._drop_candidate()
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

    def _make_room_to_teach(self) -> None:
        """A rare event needs the whole pool to be found in, and is too rare there to be checked."""
        pool, labelled = self.pool, len(self.pool.labels)
        if self.progress.candidate or not LABELS_TO_SEE_RARITY <= labelled < FIRST_LABELS or not pool.held_back():
            return
        shares = self._shares(self.newest, pool.to_teach()) if self.newest else {}
        sought = [shares.get(choice, 0.0) for choice in self.first] or sorted(shares.values())[:-1] or [0.0]
        needed = trials.labels_to_go(self.question.risk, trials.alpha_of(1), rate=0)
        if not self.from_file and max(sought) * COVERAGES[0] * len(pool.held_back()) < needed / 2:
            pool.release(pool.held_back())

    def _begin_checks(self) -> None:
        progress, certified = self.progress, self.progress.certified
        if self.open_trial() or len(self.pool.held_back()) < likeness.WINDOW:
            return
        if (from_file := self.from_file) and from_file.id != progress.tried and self._freeze(from_file):
            progress.tried = from_file.id
            return
        if certified and not certified.lost:
            for choice in self._in_order(self.lesson_of(certified)):
                if choice not in certified.trials and (trial := self._trial(certified, choice)):
                    self._begin(certified, [trial])
                    return
        taught = self.pool.free_labels()
        # A few hundred labels do not displace a lesson from thousands of rows that has passed.
        rows = (
            self.lesson_of(certified).report.trained_on if certified and not (certified.lesson or certified.lost) else 0
        )
        if len(taught) >= max(progress.teach_until, rows) and (lesson := self._fit([*self._examples, *taught])):
            self._freeze(lesson)

    def _freeze(self, lesson: Lesson) -> bool:
        """Says whether the lesson's check has begun. It takes enough stories to have a chance."""
        certified = self.progress.certified
        if overlap.may_have_trained(lesson, (story.text for story in self.pool.held_back())):
            return False
        if not (candidate := self._round_on_this_feed(lesson)):
            return False
        if certified and not certified.lost and (held := self.passed(certified)):
            planned = [self._trial(candidate, choice) for choice in held]
        else:
            # The commonest answer is the easiest to certify and the least use, so it never comes first unasked.
            wanted = self.first or self._in_order(lesson)[:-1]
            planned = [next(filter(None, (self._trial(candidate, choice) for choice in wanted)), None)]
        if not all(planned):
            return False
        self.progress.candidate = candidate
        self._begin(candidate, list(filter(None, planned)))
        return True

    def _round_on_this_feed(self, lesson: Lesson) -> Round | None:
        """Stories from before a shift check nothing. None while there are too few since."""
        pool = self.pool
        if pool.is_like((found := self._round(lesson, pool.held_back()[:LIKENESS_FROM])).likeness):
            return found
        if len(recent := pool.since_the_shift()) < FEWEST_SINCE_A_SHIFT:
            return None
        pool.release(pool.by_time[: -len(recent)])
        return self._round(lesson, recent[-LIKENESS_FROM:])

    def _round(self, lesson: Lesson, stories: Sequence[Story]) -> Round:
        seen = likeness.likeness_of(
            [(each.text, each.symbol) for each in stories], with_symbols="{symbol}" in lesson.cue
        )
        return Round(lesson_id=lesson.id, lesson=None if lesson is self.from_file else lesson, likeness=seen)

    def _begin(self, checked: Round, planned: Sequence[Trial]) -> None:
        for trial in planned:
            checked.trials[trial.choice] = trial
            self.progress.attempts[trial.choice] = self.progress.attempts.get(trial.choice, 0) + 1

    def _in_order(self, lesson: Lesson) -> list[str]:
        """The choices that were asked for come first, and then the rarest."""
        shares = self._shares(lesson, self._sample(lesson))
        return [*self.first, *sorted(set(self.choices) - set(self.first), key=lambda each: (shares[each], each))]

    def _sample(self, lesson: Lesson) -> list[Story]:
        """Gives stories that have been read, and are as good as random."""
        held = self.pool.held_back()
        self._need(held[:READ_FOR_A_THRESHOLD], lesson)
        return held

    def _shares(self, lesson: Lesson, stories: Sequence[Story]) -> dict[str, float]:
        verdicts = self._learner.verdicts(lesson)
        counts = Counter(verdicts[story.key].answer for story in stories if story.key in verdicts)
        return {choice: counts[choice] / max(1, counts.total()) for choice in self.choices}

    def _trial(self, checked: Round, choice: str) -> Trial | None:
        """Sets the threshold by the gaps alone, before any label is drawn. None if too few stories would clear it."""
        lesson = self.lesson_of(checked)
        stories = list(self._to_check(checked, self.pool.shuffled))
        self._need(stories[:READ_FOR_A_THRESHOLD], lesson)
        verdicts = self._learner.verdicts(lesson)
        read = [verdicts[story.key] for story in stories if story.key in verdicts]
        if len(gaps := [max(0, each.gap) for each in read if each.answer == choice]) < FEWEST_ANSWERS:
            return None
        coverage = COVERAGES[min(self.progress.failures.get(choice, 0), len(COVERAGES) - 1)]
        threshold, own = float(np.quantile(gaps, 1 - coverage)), lesson.by_choice.get(choice)
        if own and own.threshold is not None and self.pool.is_like(lesson.likeness):
            threshold = own.threshold
        sure, risk, alpha = sum(gap > threshold for gap in gaps), self.question.risk, self.next_alpha(choice)
        if sure / len(read) * len(stories) < trials.labels_to_go(risk, alpha, rate=0):
            return None
        return Trial(choice=choice, threshold=threshold, risk=risk, alpha=alpha, coverage=sure / len(gaps))

    def _next_item(self) -> Story | None:
        progress = self.progress
        place = progress.turn % RANDOM_EVERY
        if place == RANDOM_EVERY - 1 and (story := self._random_item()):
            return story
        testing, owed = self.open_trial(), self._marks_against() * AUDITS_FOR_A_MARK > progress.audits_for_marks
        if (owed or (place == 0 and not testing)) and (story := self._audit_item()):
            progress.audits_for_marks += owed
            return story
        if testing and (story := self._draw(testing[0], [testing[1]], self.pool.shuffled)):
            return story
        return self._teaching_item()

    def _random_item(self) -> Story | None:
        """It comes from stories that no choice of hard cases has thinned, and then teaches like any other."""
        held = (story for story in reversed(self.pool.held_back()) if self.pool.is_open(story.key))
        if not (lesson := self.answering()) or not (story := next(held, None)):
            return None
        self._need([story], lesson)
        self.pool.release([story])
        self.progress.guesses[story.key] = self._learner.verdicts(lesson)[story.key].answer
        return story

    def _audit_item(self) -> Story | None:
        if not (checked := self.progress.certified) or checked.lost:
            return None
        passed = [checked.trials[choice] for choice in self.passed(checked)]
        return self._draw(checked, passed, self.pool.by_time[::-1]) if passed else None

    def _marks_against(self) -> int:
        """Counts the labels that contradict a certified answer, and were not drawn. They can only ask for audits."""
        if not (checked := self.progress.certified):
            return 0
        verdicts, count = self._learner.verdicts(self.lesson_of(checked)), 0
        drawn = {key for trial in checked.trials.values() for key in trial.drawn}
        for key, (_, label) in self.pool.labels.items():
            if key not in drawn and (verdict := verdicts.get(key)) and verdict.answer != label:
                count += bool((trial := checked.trials.get(verdict.answer)) and verdict.gap > trial.threshold)
        return count

    def _draw(self, checked: Round, wanted: Sequence[Trial], order: Sequence[Story]) -> Story | None:
        """Goes on through the held-back stories to the next sure answer. Those that it passes check no other lesson."""
        lesson = self.lesson_of(checked)
        verdicts, stories = self._learner.verdicts(lesson), iter(self._to_check(checked, order))
        for story in stories:
            if not (verdict := verdicts.get(story.key)):
                raise Unread(self._unread([story, *islice(stories, READ_AHEAD)], lesson, READ_AHEAD), lesson)
            self.progress.spent[overlap.words_of(story.text)] = lesson.id
            for trial in wanted:
                if verdict.answer == trial.choice and self._gap(checked.likeness, story, verdict) > trial.threshold:
                    trial.drawn.append(story.key)
                    return story
        return None

    def _to_check(self, checked: Round, order: Sequence[Story]) -> Iterable[Story]:
        pool, trained = self.pool, overlap.trained(self.lesson_of(checked))
        keys = (key for trial in checked.trials.values() for key in trial.drawn)
        stories = (pool.stories.get(key) or (pool.labels[key][0] if key in pool.labels else None) for key in keys)
        drawn = {overlap.words_of(story.text) for story in stories if story}
        return pool.to_check(
            checked.lesson_id, order, lambda story: overlap.words_of(story.text) in drawn or trained(story.text)
        )

    def _gap(self, seen: Likeness, story: Story, verdict: Verdict) -> float:
        """An answer that no certificate would cover is not drawn either."""
        return verdict.gap if likeness.is_familiar(seen, story.text) else -np.inf

    def _teaching_item(self) -> Story | None:
        pool, progress = self.pool, self.progress
        if not (stories := pool.to_teach()) and not progress.candidate and len(pool.labels) < FIRST_LABELS:
            pool.release(pool.held_back()[:RELEASED_AT_ONCE])
            stories = pool.to_teach()
        if not stories:
            return None
        verdicts: Mapping[str, Verdict] = {}
        if self.newest:
            self._need(stories[: READ_TO_PICK + min(MORE_FOR_A_LABEL * len(pool.labels), FIRST_LABELS * 2)], None)
            verdicts = self._learner.verdicts(self.newest)
        counts = Counter(label for _, label in (*self._examples, *pool.labels.values()))
        return picking.best(stories, self.question.question or "", self.choices, counts, verdicts, progress.turn)

    def _need(self, stories: Sequence[Story], lesson: Lesson | None) -> None:
        if unread := self._unread(stories, lesson, len(stories)):
            raise Unread(unread, lesson)

    def _unread(self, stories: Sequence[Story], lesson: Lesson | None, most: int) -> list[Story]:
        return list(islice((story for story in stories if not self._learner.has_read(story, lesson)), most))


def _found(trial: Trial, found: Outcome) -> str:
    allowed = f"{trial.risk * 100:g}% were allowed"
    return (
        f"{found.wrong} of {found.checked} sure {trial.choice!r} answers were wrong in a random check, where {allowed}"
    )
