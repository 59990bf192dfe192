import pytest

from headstart.ingest.files.context import Hints
from headstart.ingest.files.labels import read_labels
from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import Bar

BARS = [Bar(symbol="SPY", time=f"2024-03-{day}", close=1) for day in (13, 14)]


def labeller(read, content):
    return read_labels(read.save(content), ["yes", "no"], BARS, Hints(), print)


@pytest.mark.parametrize(
    "content",
    ["date,label\n2024-03-13,\n2024-03-14,no\n", "Mine\nTicker;Datum;Label\nSPY;14.03.2024;No\nQQQ;13.03.2024;no"],
)
def test_a_label_belongs_to_the_window_that_ends_at_its_bar(read, content):
    assert (labeller(read, content)(BARS), labeller(read, content)(BARS[:1])) == (1, None)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("2024-03-14,maybe", "line 2: label: 'maybe' is not one of yes, no"),
        ("2024-03-14,no\n2024-03-14,yes", "line 3: an earlier line"),
        ("2020-01-01,no", "no label in"),
        ("", "holds no row"),
    ],
)
def test_a_bad_label_file_is_refused(read, rows, message):
    with pytest.raises(InvalidInput, match=message):
        labeller(read, f"date,label\n{rows}\n")
