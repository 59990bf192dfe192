"""The label queue's rules, on invented states, with a user who knows the right answers."""

import copy

import numpy as np
import pytest

from headstart.bench.quality.confidence import READER, desk_for, invented_feed, whole_loop
from headstart.lessons.rules import checks, heads, items, overlap, pool
from headstart.lessons.rules.course import Unread
from headstart.lessons.rules.status import status_of
from headstart.schemas.base import EPOCH
from headstart.schemas.questions import Story
from headstart.sessions.answers import covers

OTHER = {"good": "bad", "bad": "good"}


def has_bad(course):
    return "bad" in course.record().bounds


def status(course):
    return status_of(course, course.record(), None)


@pytest.fixture(scope="module")
def _certified():
    desk = desk_for(0.2, 0.0, 1200, seed=1)
    assert has_bad(desk.label(400, until=has_bad))
    return desk


@pytest.fixture
def desk(_certified):
    return copy.deepcopy(_certified)


def drawn(desk):
    return desk.progress.certified.trials["bad"].drawn


def flip(desk, keys):
    desk.labels |= {key: (desk.labels[key][0], OTHER[desk.labels[key][1]]) for key in keys}


def test_it_moves_from_teaching_to_checking_by_itself_and_says_what_is_left():
    desk, seen = desk_for(0.2, 0.0, 1200, seed=0), []
    while not has_bad(course := desk.label(10)):
        seen.append((len(desk.labels), status(course)))
        assert len(desk.labels) < 300
    assert list(dict.fromkeys(each.stage for _, each in seen)) == ["teaching", "checking"]
    assert all(abs(count + each.labels_needed - len(desk.labels)) < 40 for count, each in seen)
    found = status(course)
    assert (found.choices["bad"].risk_bound, found.choices["good"].certified) == (0.2, False)
    assert (found.right.rate > 0.85, "'bad' at 20%" in found.message) == (True, True)


def test_no_story_that_certifies_a_lesson_has_trained_it(desk):
    trained = overlap.trained(desk.progress.certified.lesson)
    assert sum(trained(overlap.words_of(story.text)) for story, _ in desk.labels.values()) >= 120
    assert [key for key in drawn(desk) if trained(overlap.words_of(desk.truth[key][0].text))] == []


def test_the_last_label_counts_and_a_removed_one_is_asked_again(desk):
    flip(desk, first := drawn(desk)[:4])
    assert not has_bad(desk.course())
    flip(desk, first)
    assert has_bad(desk.course())
    del desk.labels[first[0]]
    assert (has_bad(desk.course()), first[0] in desk.progress.asked) == (False, True)
    desk.skipped = set(first)
    desk.labels = {key: each for key, each in desk.labels.items() if key not in first}
    assert not has_bad(desk.course()), "what cannot be judged counts as wrong"


def test_chosen_marks_withdraw_nothing_but_ask_for_audits_which_can(desk):
    course = desk.course()
    verdicts, trial = desk.learner.verdicts(course.answering()), desk.progress.certified.trials["bad"]
    sure = [key for key, each in verdicts.items() if each.answer == "bad" and each.gap > trial.threshold]
    desk.labels |= {key: (desk.truth[key][0], "good") for key in [key for key in sure if key not in desk.labels][:8]}
    course = desk.course()
    assert has_bad(course)
    assert course.newest.id != course.answering().id, "they teach the next lesson"

    desk.truth = {key: (story, "good") for key, (story, _) in desk.truth.items()}
    record = desk.label(30, until=lambda course: not has_bad(course)).record()
    assert (record.bounds, "wrong in a random check" in record.withdrawn["bad"]) == ({}, True)
    assert "withdrawn" in covers.covers_of(record.lesson, record, None)["bad"]


def test_marking_every_mistake_does_not_make_the_rest_look_clean():
    desk = desk_for(0.1, 0.25, 1500, seed=2)
    clean = dict(zip(desk.truth, invented_feed(desk.learner, 1500, 0.0, seed=2), strict=True))
    desk.labels = {key: each for key, each in desk.truth.items() if each[1] != clean[key][1]}
    desk.labels |= dict(list(desk.truth.items())[:1000:2])
    assert not desk.label(150).record().bounds
    assert desk.progress.attempts["bad"] >= 1


def test_the_certified_lesson_answers_until_a_newer_one_has_passed(desk):
    old = desk.course().answering().id
    desk.take(invented_feed(desk.learner, 1200, 0.0, seed=9, first=1200))
    course = desk.label(600, until=lambda _: desk.progress.candidate)
    held = set(course.record().bounds)
    assert (desk.progress.candidate.lesson_id != old, course.answering().id, "bad" in held) == (True, old, True)
    course = desk.label(300, until=lambda course: course.answering().id != old)
    assert (course.answering().id != old, set(course.record().bounds)) == (True, held)


def test_after_a_shift_it_is_uncertified_and_only_the_new_stories_bring_it_back(desk):
    feed = invented_feed(desk.learner, 900, 0.0, seed=5, first=1200)
    shouted = [Story(text=f"$ACME: {each.text.upper()}?", symbol="ACME", time=each.time) for each, _ in feed]
    desk.learner.states |= {new.key: desk.learner.states[old.key] for new, (old, _) in zip(shouted, feed, strict=True)}
    desk.take([(story, label) for story, (_, label) in zip(shouted, feed, strict=True)][:60])
    found = status(desk.course()).choices["bad"]
    assert (found.certified, found.reason) == (False, covers.UNLIKE)
    desk.take([(story, label) for story, (_, label) in zip(shouted, feed, strict=True)])
    assert status(desk.label(300, until=lambda course: course.record().as_checked)).choices["bad"].certified
    assert {desk.truth[key][0].text[0] for key in drawn(desk)} == {"$"}


def test_asking_for_less_risk_ends_a_certificate_and_keeps_its_attempt(desk):
    desk.question = desk.question.model_copy(update={"risk": 0.1})
    assert (has_bad(desk.course()), desk.progress.attempts["bad"]) == (False, 1)


def test_a_sample_certifies_and_each_try_is_counted():
    desk = desk_for(0.2, 0.0, 300, seed=3)
    lesson = desk.label(40).answering()
    noisy, clean = (invented_feed(desk.learner, 200, wrong, 7, first) for wrong, first in ((0.5, 300), (0.0, 500)))
    assert {each.state for each in checks.take_sample(desk.course(), lesson, clean[:12]).values()} == {"open"}
    assert {each.state for each in checks.take_sample(desk.course(), lesson, noisy).values()} == {"failed"}
    assert {each.state for each in checks.take_sample(desk.course(), lesson, clean).values()} == {"passed"}
    assert (desk.progress.attempts, set(desk.course().record().bounds)) == ({"good": 2, "bad": 2}, {"good", "bad"})


def test_it_names_the_stories_that_the_model_has_yet_to_read():
    desk = desk_for(0.2, 0.0, 100, seed=0)
    desk.labels = dict(list(desk.truth.items())[:10])
    del desk.learner.states[key := next(iter(desk.labels))]
    with pytest.raises(Unread) as unread:
        desk.course()
    assert [story.key for story in unread.value.stories] == [key]


def test_a_rare_event_is_first_sought_by_the_questions_words():
    desk = desk_for(0.2, 0.0, 90, seed=0)
    desk.question = desk.question.model_copy(update={"question": "Is this about a merger?"})
    desk.take([(Story(text=f"Two banks agree to merge {n}", symbol="ACME", time=EPOCH), "bad") for n in range(9)])
    items.fill(desk.course(), 1)
    assert "merge" in desk.truth[desk.progress.asked[0]][0].text


def test_the_pool_keeps_the_newest_and_few_symbols_of_one_story(monkeypatch):
    monkeypatch.setattr(pool, "MAX_STORIES", 10)
    stories = {story.key: story for story, _ in invented_feed(desk_for(0.2, 0, 0, 0).learner, 12, 0, 0)}
    keys = list(stories)
    assert pool.surplus(stories, needed={keys[0]}) == [keys[1]]
    everywhere = [Story(text="Rates held", symbol=f"S{number}", time=EPOCH) for number in range(9)]
    assert len(pool.surplus({each.key: each for each in everywhere}, set())) == 9 - pool.SYMBOLS_OF_A_STORY


def test_a_head_is_the_same_whatever_order_its_labels_came_in(desk):
    before = desk.course().newest
    desk.labels, desk.learner._fitted = dict(reversed(desk.labels.items())), {}
    assert (desk.course().newest.head, READER.question) == (before.head, before.question)


@pytest.mark.slow
def test_the_whole_loop_seldom_certifies_what_is_over_the_risk():
    runs = [whole_loop(0.3, 0.33, seed, labels=450) for seed in range(40)]
    assert sum(attempts for _, attempts in runs) > 60
    assert sum(passed for passed, _ in runs) <= 2


def test_a_head_doubts_a_text_that_is_not_news_however_near_it_lies():
    draws = np.random.default_rng(0)
    news, others = (list(draws.normal(size=(200, 64)) * scale + shift) for scale, shift in ((1, 0), (0.5, 0.7)))
    plain = heads.fit(news[:150], [int(each[0] > 0) for each in news[:150]], 2, 1, "")
    knowing = heads.knowing_news(plain, news[:150], others[:150])
    doubted = [
        sum(each.strange for each in heads.readings(head, states[150:]))
        for head, states in ((plain, others), (knowing, others), (knowing, news))
    ]
    assert doubted[:2] == [0, 50]
    assert doubted[2] <= 2


def test_a_common_choice_is_not_taken_for_rare_once_its_teaching_stories_are_labelled():
    desk = desk_for(0.2, 0.0, 700, seed=0)
    free = [story.key for story in desk.course().pool.to_teach()]
    bad = [key for key in free if desk.truth[key][1] == "bad"]
    near = sorted(set(free) - set(bad), key=lambda key: -desk.learner.states[key][0])[:20]
    desk.labels = {key: desk.truth[key] for key in (*bad, *near)}
    assert len(desk.course(1).pool.held_back()) > 450
