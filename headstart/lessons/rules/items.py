"""Picks the stories to label next: to teach, to measure the lesson, to check it, or to audit it."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from headstart.lessons.rules import checks, trials
from headstart.lessons.rules.course import Course, Unread
from headstart.lessons.rules.progress import Round
from headstart.lessons.rules.trials import Trial
from headstart.schemas.questions import Story
from headstart.sessions.answers.likeness import stems

# One item in so many is a random story. It measures the lesson, and hides which answer a check is about.
RANDOM_EVERY, RANDOM_EVERY_IN_A_CHECK = 5, 10
AUDITS_FOR_A_MARK = 3
# A teaching item is picked from so many stories, if there are that many.
READ_TO_PICK, MORE_FOR_A_LABEL, MOST_TO_PICK_FROM = 40, 5, 1000
READ_AHEAD = 64
# Until it has so many labels, a lesson may have stories that were held back, if they could certify nothing anyway.
FIRST_LABELS, LABELS_TO_SEE_RARITY, RELEASED_AT_ONCE = 300, 60, 100
# Until a choice has so many examples, the search is for more of them, and not for hard cases.
# Until it has enough, stories with its words are read first.
FEW, ENOUGH = 10, 60
_COMMON = stems("the this that about news does what which headline story stock company with kind for any and are yes")


def fill(course: Course, count: int) -> None:
    """Picks items until so many are waiting, or there are no more."""
    progress = course.progress
    _make_room_to_teach(course)
    checks.begin(course)
    while len(progress.asked) < count and (story := _next(course)):
        progress.turn += 1
        if course.pool.is_open(story.key) and story.key not in progress.asked:
            progress.asked.append(story.key)


def to_read_ahead(course: Course) -> Unread | None:
    """Gives the stories that will be wanted next, for the model to read while the user labels."""
    progress, pool = course.progress, course.pool
    checked = next(map(course.lesson_of, filter(None, (progress.candidate, progress.certified))), None)
    to_teach = pool.to_teach()
    lines = [(to_teach[: _to_pick_from(len(pool.labels) + READ_AHEAD)], None), (pool.held_back(), checked)]
    for stories, lesson in lines[::-1] if progress.candidate else [*lines, (to_teach, None)]:
        if unread := course.unread(stories, lesson, READ_AHEAD):
            return Unread(unread, lesson)
    return None


def _make_room_to_teach(course: Course) -> None:
    """A rare event needs the whole pool to be found in, and is too rare there to be checked."""
    pool = course.pool
    if course.progress.candidate or course.from_file or not LABELS_TO_SEE_RARITY <= len(pool.labels) < FIRST_LABELS:
        return
    # Picking may have taken all of one choice out of the stories that are left, so the labelled ones count too.
    left, labelled = pool.to_teach(), Counter(label for _, label in pool.free_labels())
    guessed = course.shares(course.newest, left) if course.newest else {}
    total = max(1, len(left) + labelled.total())
    shares = {choice: (share * len(left) + labelled[choice]) / total for choice, share in guessed.items()}
    sought = [shares.get(choice, 0.0) for choice in course.first] or sorted(shares.values())[:-1] or [0.0]
    needed = trials.labels_to_go(course.question.risk, trials.alpha_of(1), rate=0)
    if max(sought) * trials.COVERAGES[0] * len(held := pool.held_back()) < needed / 2:
        pool.release(held)


def _next(course: Course) -> Story | None:
    progress, testing = course.progress, course.open_trial()
    if not (progress.turn + 1) % (RANDOM_EVERY_IN_A_CHECK if testing else RANDOM_EVERY) and (story := _random(course)):
        return story
    owed = _marks_against(course) * AUDITS_FOR_A_MARK > progress.audits_for_marks
    if (owed or not (testing or progress.turn % RANDOM_EVERY)) and (story := _audit(course)):
        progress.audits_for_marks += owed
        return story
    if testing and (story := _draw(course, testing[0], [testing[1]], course.pool.shuffled)):
        return story
    return _teaching(course)


def _random(course: Course) -> Story | None:
    """It comes from stories that no choice of hard cases has thinned, and then teaches like any other."""
    pool = course.pool
    held = (story for story in reversed(pool.shuffled) if pool.is_held_back(story) and pool.is_open(story.key))
    if not (lesson := course.answering()) or not (story := next(held, None)):
        return None
    course.need([story], lesson)
    pool.release([story])
    course.progress.guesses[story.key] = course.learner.verdicts(lesson)[story.key].answer
    return story


def _audit(course: Course) -> Story | None:
    if not (checked := course.progress.certified) or checked.lost:
        return None
    passed = [checked.trials[choice] for choice in course.passed(checked)]
    return _draw(course, checked, passed, course.pool.by_time[::-1]) if passed else None


def _marks_against(course: Course) -> int:
    """Counts the labels that contradict a certified answer, and were not drawn. They can only ask for audits."""
    if not (checked := course.progress.certified):
        return 0
    verdicts, count = course.learner.verdicts(course.lesson_of(checked)), 0
    drawn = {key for trial in checked.trials.values() for key in trial.drawn}
    for key, (_, label) in course.pool.labels.items():
        if key not in drawn and (verdict := verdicts.get(key)) and verdict.answer != label:
            count += bool((trial := checked.trials.get(verdict.answer)) and verdict.gap > trial.threshold)
    return count


def _draw(course: Course, checked: Round, wanted: Sequence[Trial], order: Sequence[Story]) -> Story | None:
    """Goes on through the held-back stories to the next sure answer. Those that it passes check no other lesson."""
    lesson = course.lesson_of(checked)
    verdicts, stories = course.learner.verdicts(lesson), course.to_check(checked, order)
    for story in stories:
        if not (verdict := verdicts.get(story.key)):
            raise Unread(course.unread([story, *islice(stories, READ_AHEAD)], lesson, READ_AHEAD), lesson)
        course.pool.release([story], checked.lesson_id)
        for trial in wanted:
            sure = verdict.answer == trial.choice and verdict.gap > trial.threshold
            if sure and checks.gap_of(checked, story, verdict) > trial.threshold:
                trial.drawn.append(story.key)
                return story
    return None


def _teaching(course: Course) -> Story | None:
    """Gives the story whose label would teach most."""
    pool, choices = course.pool, course.choices
    if not (stories := pool.to_teach()) and not course.progress.candidate and len(pool.labels) < FIRST_LABELS:
        pool.release(pool.held_back()[:RELEASED_AT_ONCE])
        stories = pool.to_teach()
    if not stories:
        return None
    counts = Counter(label for _, label in (*course.examples, *pool.labels.values()))
    rarest = min(choices, key=lambda choice: counts[choice])
    # A rare event is sought by its words first, since the model cannot read a whole pool while the user waits.
    hinted = _hinted(course, rarest, stories) if counts[rarest] < ENOUGH else []
    if not course.newest or (hinted and counts[rarest] < FEW and course.progress.turn % 2):
        return (hinted or stories)[0]
    course.need([*hinted[:READ_TO_PICK], *stories[: _to_pick_from(len(pool.labels))]], None)
    verdicts = course.learner.verdicts(course.newest)
    judged = [story for story in stories if story.key in verdicts]
    if 0 < counts[rarest] < FEW:
        return max(judged, key=lambda story: verdicts[story.key].scores[choices.index(rarest)])
    return min(judged, key=lambda story: abs(verdicts[story.key].gap))


def _hinted(course: Course, choice: str, stories: Sequence[Story]) -> list[Story]:
    """Gives the stories that have words of the question, or of a choice's examples, those with most first."""
    weights = Counter[str]()
    for story, label in (*course.examples, *course.pool.labels.values()):
        weights.update(dict.fromkeys(stems(story.text), 1 if label == choice else -1))
    words = (stems(f"{course.question.question} {choice}") - _COMMON) | {stem for stem in weights if weights[stem] > 1}
    found = [story for story in stories if not words.isdisjoint(stems(story.text))]
    return sorted(found, key=lambda story: -len(words & stems(story.text)))


def _to_pick_from(labels: int) -> int:
    return min(READ_TO_PICK + MORE_FOR_A_LABEL * labels, MOST_TO_PICK_FROM)
