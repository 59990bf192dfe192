"""Begins a course's checks: it freezes a lesson, and sets each trial's threshold before any label is drawn."""

from collections.abc import Sequence

import numpy as np

from headstart.lessons.rules import not_news, overlap, trials
from headstart.lessons.rules.course import Course
from headstart.lessons.rules.learner import Verdict
from headstart.lessons.rules.progress import Round
from headstart.lessons.rules.starters import Labelled
from headstart.lessons.rules.trials import Outcome, Trial
from headstart.schemas.lessons import Lesson
from headstart.schemas.questions import Story
from headstart.sessions.answers import likeness

# A threshold is set once so many stories have that answer. They are read so many at a time, and no more than the most.
ANSWERS_FOR_A_THRESHOLD, FEWEST_ANSWERS = 150, 10
READ_AT_ONCE, MOST_READ = 300, 1500
LIKENESS_FROM, FEWEST_SINCE_A_SHIFT = 1500, 200


def begin(course: Course) -> None:
    """Begins the next one, if it is due and none is open."""
    progress, certified = course.progress, course.progress.certified
    if course.open_trial() or len(course.pool.held_back()) < likeness.WINDOW:
        return
    if (from_file := course.from_file) and from_file.id != progress.tried and _freeze(course, from_file):
        progress.tried = from_file.id
        return
    if certified and not certified.lost:
        for choice in _in_order(course, course.lesson_of(certified)):
            if choice not in certified.trials and (trial := _trial(course, certified, choice)):
                progress.begin(certified, trial)
                return
    taught = course.pool.free_labels()
    # A few hundred labels do not displace a lesson from thousands of rows that has passed.
    rows = (
        course.lesson_of(certified).report.trained_on if certified and not (certified.lesson or certified.lost) else 0
    )
    if len(taught) >= max(progress.teach_until, rows) and (lesson := course.fit(taught)):
        _freeze(course, lesson)


def take_sample(course: Course, lesson: Lesson, rows: Sequence[Labelled]) -> dict[str, Outcome]:
    """Checks each choice on rows that the user drew at random, none of which trained the lesson."""
    course.need(stories := [story for story, _ in rows], lesson)
    progress, verdicts = course.progress, course.learner.verdicts(lesson)
    checked, found = _round(course, lesson, stories), {}
    for choice in course.choices:
        answers = [
            (gap_of(checked, story, verdict), label != choice)
            for story, label in rows
            if (verdict := verdicts[story.key]).answer == choice
        ]
        found[choice] = Outcome("failed", len(answers), sum(error for _, error in answers))
        alpha = progress.next_alpha(choice)
        # With too few to pass whatever their labels, nothing is tested, and no confidence spent.
        if (1 - course.question.risk) ** len(answers) > alpha:
            found[choice] = found[choice]._replace(state="open")
            continue
        progress.attempts[choice] = progress.attempts.get(choice, 0) + 1
        if trial := trials.on_a_sample(choice, answers, course.question.risk, alpha):
            checked.trials[choice], found[choice] = trial, trials.outcome(trial, ())
    if checked.trials:
        if (held := progress.certified) and held.lesson_id == lesson.id and not held.lost:
            checked.trials = {choice: held.trials[choice] for choice in course.passed(held)} | checked.trials
        progress.certified = checked
        progress.tried = lesson.id if lesson is course.from_file else progress.tried
        progress.drop_candidate()
    return found


def gap_of(checked: Round, story: Story, verdict: Verdict) -> float:
    """An answer that no certificate would cover is not drawn either."""
    return verdict.gap if likeness.is_familiar(checked.likeness, story.text) else -np.inf


def _freeze(course: Course, lesson: Lesson) -> bool:
    """Says whether the lesson's check has begun. It takes enough stories to have a chance."""
    progress, certified = course.progress, course.progress.certified
    if overlap.may_have_trained(lesson, (story.text for story in course.pool.held_back())):
        return False
    if not (stories := _of_this_feed(course, lesson)):
        return False
    candidate = _round(course, lesson, stories)
    if certified and not certified.lost and (held := course.passed(certified)):
        planned = [_successor(course, candidate, certified.trials[choice]) for choice in held]
    else:
        # The commonest answer is the easiest to certify and the least use, so it never comes first unasked.
        wanted = course.first or _in_order(course, lesson)[:-1]
        planned = [next(filter(None, (_trial(course, candidate, choice) for choice in wanted)), None)]
    if not all(planned):
        return False
    progress.candidate = candidate
    for trial in filter(None, planned):
        progress.begin(candidate, trial)
    return True


def _of_this_feed(course: Course, lesson: Lesson) -> Sequence[Story]:
    """Gives stories that show what the feed is like. Those from before a shift check nothing."""
    pool = course.pool
    if pool.is_like(_round(course, lesson, held := pool.held_back()[:LIKENESS_FROM]).likeness):
        return held
    if len(recent := pool.since_the_shift()) < FEWEST_SINCE_A_SHIFT:
        return ()
    pool.release(pool.by_time[: -len(recent)])
    return recent[-LIKENESS_FROM:]


def _round(course: Course, lesson: Lesson, stories: Sequence[Story]) -> Round:
    told = [(each.text, each.symbol) for each in stories]
    seen = not_news.likeness_for(lesson.head, told, with_symbols="{symbol}" in lesson.cue)
    return Round(lesson_id=lesson.id, lesson=None if lesson is course.from_file else lesson, likeness=seen)


def _in_order(course: Course, lesson: Lesson) -> list[str]:
    """The choices that were asked for come first, and then the rarest."""
    course.need((held := course.pool.held_back())[:READ_AT_ONCE], lesson)
    shares = course.shares(lesson, held)
    return [*course.first, *sorted(set(course.choices) - set(course.first), key=lambda each: (shares[each], each))]


def _successor(course: Course, candidate: Round, held: Trial) -> Trial | None:
    """A newer lesson must cover as many answers as the one that it replaces, and more if that passed with ease."""
    found = course.outcome(held)
    easy = found.wrong <= trials.LIKELY * held.risk * found.checked and not course.progress.last_failure
    return _trial(course, candidate, held.choice, held.coverage + easy * trials.WIDER * (1 - held.coverage))


def _trial(course: Course, checked: Round, choice: str, coverage: float | None = None) -> Trial | None:
    """Sets the threshold by the gaps alone. None if too few stories would clear it."""
    lesson = course.lesson_of(checked)
    stories = list(course.to_check(checked, course.pool.shuffled))
    for count in range(READ_AT_ONCE, MOST_READ + 1, READ_AT_ONCE):
        course.need(stories[:count], lesson)
        verdicts = course.learner.verdicts(lesson)
        read = [verdicts[story.key] for story in stories if story.key in verdicts]
        gaps = [max(0, each.gap) for each in read if each.answer == choice]
        if not FEWEST_ANSWERS <= len(gaps) < ANSWERS_FOR_A_THRESHOLD:
            break
    if len(gaps) < FEWEST_ANSWERS:
        return None
    coverage = coverage or trials.COVERAGES[min(course.progress.failures.get(choice, 0), len(trials.COVERAGES) - 1)]
    threshold, own = float(np.quantile(gaps, 1 - coverage)), lesson.by_choice.get(choice)
    if own and own.threshold is not None and course.pool.is_like(lesson.likeness):
        threshold = own.threshold
    sure = sum(gap > threshold for gap in gaps)
    risk, alpha = course.question.risk, course.progress.next_alpha(choice)
    if sure / len(read) * len(stories) < trials.labels_to_go(risk, alpha, rate=0):
        return None
    return Trial(choice=choice, threshold=threshold, risk=risk, alpha=alpha, coverage=sure / len(gaps))
