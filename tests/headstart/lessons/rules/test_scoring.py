"""What a lesson from a file may certify."""

import random

import pytest

from headstart.bench.quality.confidence import READER, WORDS
from headstart.lessons.rules import scoring
from headstart.lessons.rules.certification import Trial
from headstart.lessons.rules.history import LabelledText
from headstart.lessons.rules.splits import Split
from headstart.schemas.base import EPOCH
from headstart.schemas.lessons import FeedRecord, Head
from headstart.sessions.answers import covers


def rows(count, share, seed):
    draws = random.Random(seed)
    labels = [draws.random() < share for _ in range(count)]
    return [
        LabelledText(" ".join([*draws.sample(WORDS, 4), ["stays", "fraud"][bad]]), None, int(bad)) for bad in labels
    ]


def findings(share, about, answer=lambda label: label):
    train, certify, report = (rows(400, share, seed) for seed in range(3))
    labels = ([READER.choices[row.label] for row in some] for some in (certify, report))
    trials = [[Trial(answer(label), answer(label), label, 3, True) for label in some] for some in labels]
    split = Split([[row] for row in train], certify, report)
    return scoring.findings(
        READER.choices, split, [(train, report)], scoring.Trials(*trials, []), 0.1, scoring.text_of, about=about
    )[0]


@pytest.mark.parametrize("about", ["headline", "window"])
def test_a_rare_event_does_not_pass_by_never_being_named(about):
    by_choice = findings(0.03, about, lambda _: "good")["by_choice"]
    assert (by_choice["good"].threshold, by_choice["bad"].threshold) == (0, None)


@pytest.mark.parametrize(("share", "basis"), [(0.5, "certified"), (0.03, "unverified")])
def test_a_choice_is_not_certified_on_a_feed_where_it_is_far_rarer_than_in_the_file(share, basis):
    head = Head(depth=1, mean=b"0000", scale=b"0000", weight=b"0" * 8, bias=(0, 0), farthest=1, examples="")
    lesson = READER.lesson(head, EPOCH, labels="file", **findings(0.5, "headline"))
    latest = [(row.text, None) for row in rows(100, share, 9)]
    covered = covers.covers_of(lesson, None, None)
    assert [covers.grounds(covered[each], 3, latest, strange=False)["basis"] for each in READER.choices] == [
        "certified",
        basis,
    ]
    pooled = FeedRecord(lesson_id=lesson.id, like_file=True, rarer=("bad",) * (basis == "unverified"))
    assert covers.grounds(covers.covers_of(lesson, pooled, None)["bad"], 3, latest[:1], strange=False)["basis"] == basis
