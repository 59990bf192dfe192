"""Says where a question's course stands: how often it is right, what is certified, and what the next step takes."""

import math

from headstart.lessons.rules import trials
from headstart.lessons.rules.course import Course
from headstart.lessons.rules.items import RANDOM_EVERY_IN_A_CHECK
from headstart.lessons.rules.pool import TEACHING_SHARE
from headstart.schemas.lessons import FeedRecord, Lesson, Share
from headstart.schemas.questions import ChoiceState, ChoiceStatus, Origin, Stage, Status
from headstart.sessions.answers import covers

RIGHT_OF_THE_LAST = 100
FEWEST_TO_TELL = 10


def status_of(course: Course, record: FeedRecord, withdrawn: str | None) -> Status:
    """`withdrawn` is about the own certificates of a lesson from a file."""
    pool, lesson = course.pool, course.answering()
    covered = covers.covers_of(lesson, record, withdrawn) if lesson else {}
    choices = {choice: _of_choice(course, choice, covered, record) for choice in course.choices}
    known = [(guess, pool.labels[key][1]) for key, guess in course.progress.guesses.items() if key in pool.labels]
    latest = known[-RIGHT_OF_THE_LAST:]
    right = Share(count=sum(guess == label for guess, label in latest), of=len(latest))
    stage, needed, step = _next_step(course, choices)
    said = [_certified(choices), step]
    if right.of >= FEWEST_TO_TELL:
        said.insert(0, f"It was right on {right.rate:.0%} of the last {right.of} stories that were picked at random.")
    elif not lesson:
        said.insert(0, "It has no lesson yet, so its answers are the untaught model's, which are often all the same.")
    elif course.question.starts_from and not course.from_file:
        said.insert(0, f"It began with the starter examples for {course.question.starts_from}.")
    return Status(
        stage=stage,
        message=" ".join(said),
        next_step=step,
        lesson=lesson.id if lesson else None,
        taught_on=_origins(course, lesson) if lesson else {},
        learning=lesson is not None and lesson is course.newest and not course.progress.certified,
        labels=len(pool.labels),
        stories=len(pool.stories),
        right=right if right.of else None,
        choices=choices,
        labels_needed=needed,
    )


def _origins(course: Course, lesson: Lesson) -> dict[Origin, int]:
    if lesson is course.from_file:
        return {"file": lesson.report.trained_on}
    typed, first = sum(map(len, course.question.examples.values())), len(course.examples)
    return {"labels": max(0, lesson.report.trained_on - first), "typed": typed, "starter": first - typed}


def _of_choice(course: Course, choice: str, covered: covers.Covers, record: FeedRecord) -> ChoiceStatus:
    progress, its = course.progress, covered.get(choice, covers.UNCHECKED)
    holding = [] if isinstance(its, str) else [cover for cover in its if cover.pooled]
    state: ChoiceState
    if holding:
        state, reason = "certified" if choice in record.bounds and record.as_checked else "certified_on_file", None
    elif isinstance(its, str):
        state, reason = "unchecked" if its == covers.UNCHECKED else "withdrawn", its
    else:
        state, reason = ("unchecked", covers.UNSEEN) if its[0].pooled is None else ("unlike", covers.UNLIKE)
    # Beside a certificate stand the checks of its own lesson, also one that is still under way.
    rounds = (each for each in (progress.candidate, progress.certified) if each and choice in each.trials)
    trial = next((each.trials[choice] for each in rounds if not holding or each.lesson_id == record.lesson_id), None)
    found = course.outcome(trial) if trial else None
    return ChoiceStatus(
        state=state,
        certified=bool(holding),
        risk_bound=holding[-1].risk if holding else None,
        checked=found.checked if found else 0,
        wrong=found.wrong if found else 0,
        coverage=trial.coverage if trial else None,
        reason=reason,
    )


def _certified(choices: dict[str, ChoiceStatus]) -> str:
    held = [f"{name!r} at {each.risk_bound * 100:g}%" for name, each in choices.items() if each.risk_bound]
    if held:
        return f"Certified: {', '.join(held)}."
    lost = (each.reason for each in choices.values() if each.reason not in (covers.UNCHECKED, covers.UNSEEN))
    return next(filter(None, lost), "Nothing is certified yet.")


def _next_step(course: Course, choices: dict[str, ChoiceStatus]) -> tuple[Stage, int | None, str]:
    progress, certified = course.progress, any(each.certified for each in choices.values())
    if testing := course.open_trial():
        checked, trial = testing
        needed = _with_random_items(course.outcome(trial).to_go)
        step = f"About {needed} more labels should certify {trial.choice!r}."
        if not progress.asked and not any(course.to_check(checked, course.pool.shuffled)):
            step += " They have to be of stories that are yet to come."
        return "checking", needed, step
    if not course.pool.stories:
        return "teaching", None, "It has no stories to label yet: send its sessions some headlines."
    alpha = min(map(progress.next_alpha, course.first or course.choices))
    checks = _with_random_items(trials.labels_to_go(course.question.risk, alpha))
    if certified and not progress.certified and not progress.last_failure:
        return "certified", checks, f"About {checks} labels would show whether it is as good on your own stories."
    if certified and progress.certified and not progress.certified.lost:
        return "certified", None, "Label a few stories now and then to keep watch. More teach a better lesson."
    untried = course.from_file and course.from_file.id != progress.tried
    to_teach = 0 if untried else max(0, progress.teach_until - len(course.pool.free_labels()))
    failed = f"The last check failed: {progress.last_failure}. " if progress.last_failure else ""
    if to_teach:
        step = f"About {to_teach} more labels teach it, and {checks} check it."
    else:
        step = f"A check takes about {checks} labels, and begins once the feed has enough unlabelled stories for it."
    # If the choices were equally common. A check draws only sure answers, and only of the stories held back.
    drawn = trials.COVERAGES[0] * (1 - TEACHING_SHARE) / len(course.choices)
    stories = math.ceil(trials.labels_to_go(course.question.risk, alpha, rate=0) / drawn / 100) * 100
    if len(course.pool.stories) < stories:
        step += f" For that the feed needs about {stories:,} stories or more, and it has {len(course.pool.stories):,}."
    return "teaching", to_teach + checks, failed + step


def _with_random_items(checks: int) -> int:
    return round(checks * RANDOM_EVERY_IN_A_CHECK / (RANDOM_EVERY_IN_A_CHECK - 1))
