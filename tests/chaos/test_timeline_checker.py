"""The checker of timelines on small made-up notes, each with one thing wrong."""

import pytest

from tests.chaos.checker import totals, violations

BARS = [[1, 100, 3], [2, 108, 6]]
FIRED = [["high", 2, "x"], ["news", 2, "y"]]
DISORDER = {"sent_bars": BARS, "bars": BARS, "sent_stories": ["a"], "judged": [["a", "good"]], "came": FIRED}
JUDGED = [["d", "bad"], ["a", "bad"], ["b", "bad"], ["c", "good"]]
CAME = [["bad", "a", "x"], ["bad", "b", "w"], ["bad", "d", "y"]]
BURST = {"sent_bars": [], "bars": [], "sent_stories": list("abcd"), "judged": JUDGED, "came": CAME}


def history(note):
    return [{"note": "timeline", "session": "A", **note}]


@pytest.mark.parametrize(
    ("note", "expected"),
    [
        (DISORDER, set()),
        (DISORDER | {"came": FIRED * 2}, set()),
        (DISORDER | {"bars": BARS[1:]}, {"misplaced"}),
        (DISORDER | {"bars": [[1, 100, 4], BARS[1]]}, {"misplaced"}),
        (DISORDER | {"came": FIRED[:1]}, {"unalerted"}),
        (DISORDER | {"came": [*FIRED, ["high", 1, "z"]]}, {"misfired"}),
        (DISORDER | {"came": [*FIRED, ["high", 2, "z"]]}, {"misfired"}),
        (BURST, set()),
        (BURST | {"judged": JUDGED[:-1]}, {"unjudged"}),
        (BURST | {"judged": JUDGED + JUDGED[:1]}, {"doubled"}),
        (BURST | {"came": CAME[:1]}, {"unalerted"}),
        (BURST | {"came": [*CAME, ["bad", "c", "z"]]}, {"misfired"}),
        (BURST | {"judged": [[text, "good"] for text in "abcd"], "came": []}, {"aborted"}),
    ],
)
def test_what_is_wrong_is_named(note, expected):
    assert {violation.split(":")[0] for violation in violations(history(note))} == expected


def test_its_deliveries_count_in_the_totals():
    assert totals(history(DISORDER), history(BURST | {"came": CAME[:1]})) == (5, 2)
