"""Tables in odd shapes: on their side, with symbols in keys, or with parts that repeat each other."""

import json

import pytest

from tests.ingest.files.test_layouts import zipped

DATES = "2024-03-01,2024-03-04,2024-03-05"


def closes(records):
    found = {}
    for each in records:
        found.setdefault(each["symbol"], []).append(each["close"])
    return found


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"Name,Ticker,{DATES}\nApple,A,1,2,3\nBay,B,40,41,42", {"A": [1, 2, 3], "B": [40, 41, 42]}),
        (f"Closes\nName,{DATES}\nGold,1,2,3\nOil,40,,42", {"Gold": [1, 2, 3], "Oil": [40, 42]}),
        (f",{DATES}\nOpen,1,2,3\nHigh,4,4,4\nLow,1,1,1\nClose,2,3,4", {"SPY": [2, 3, 4]}),
        (f",,{DATES}\nA,Open,1,2,3\nA,Close,4,5,6\nB,Open,1,1,1\nB,Close,2,3,4", {"A": [4, 5, 6], "B": [2, 3, 4]}),
        (f"{DATES}\n1,2,3", {"SPY": [1, 2, 3]}),
    ],
)
def test_dates_may_run_across_the_columns(read, content, expected):
    assert closes(read(content)) == expected


def bars(*closes, first=1):
    return [{"date": f"2024-03-{day:02}", "close": close} for day, close in enumerate(closes, first)]


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"aapl": bars(10, 11), "msft": bars(12, 13)}, {"aapl": [10, 11], "msft": [12, 13]}),
        ({"data": {"gold": {"all": bars(10)}, "oil": {"all": bars(12)}}}, {"gold": [10], "oil": [12]}),
        ({"train": bars(100, 101), "test": bars(102, 103, first=3)}, {"SPY": [100, 101, 102, 103]}),
        ({"daily": bars(*range(100, 108)), "weekly": bars(1) + bars(2, first=8)}, {"SPY": [*range(100, 108)]}),
    ],
)
def test_keys_are_symbols_if_they_tell_series_apart(read, document, expected):
    assert closes(read(json.dumps(document))) == expected


def test_headlines_go_to_the_tickers_that_they_are_listed_under(read):
    listed = {key: [{"date": "2024-03-01", "title": f"News of {key}"}] for key in ("aapl", "msft")}
    assert read.column("symbols", json.dumps(listed)) == [["aapl"], ["msft"]]


def test_an_article_is_cut_to_a_headlines_length(read):
    assert read.column("text", f"date,text\n2024-03-01,{'word ' * 500}end") == ["word " * 400]
    assert "1 text(s) are cut" in read.said


def test_a_spreadsheets_error_is_a_blank_and_a_texts_padding_goes(read):
    assert read.column("close", "date,close\n2024-03-01,#DIV/0!\n2024-03-04,2") == [2]
    assert read.column("text", "date,text\n2024-03-01,Acme\N{NO-BREAK SPACE}beats\0") == ["Acme beats"]


def test_a_time_is_taken_before_a_column_that_repeats_its_day(read):
    assert read.column("time", "2024-03-01,2024-03-01 10:01:00,5") == ["2024-03-01T10:01:00Z"]


def test_a_member_that_repeats_another_in_longer_steps_is_skipped(read):
    days = {"daily.csv": range(1, 9), "weekly.csv": (1, 8)}
    tables = {name: "".join(f"A,2024-03-0{day},{len(each)}\n" for day in each) for name, each in days.items()}
    assert closes(read(zipped(**tables))) == {"A": [8] * 8}
