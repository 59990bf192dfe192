import asyncio
from datetime import UTC, datetime

import pytest

from headstart.ingest.decoding import decode
from headstart.ingest.files import read_files
from headstart.ingest.label_files import read_labels
from headstart.ingest.replay import BATCH, paced
from headstart.schemas.errors import InvalidInput
from headstart.schemas.records import Bar
from tests.support.data import bar

PLAIN = "Date,Open,High,Low,Close,Adj Close,Volume\n2024-03-01,1,3,0.5,2,9,100\n2024-03-04,2,4,1.5,3.5,9,0\n"
BARS = [
    Bar(symbol="SPY", time=datetime(2024, 3, 1, tzinfo=UTC), open=1, high=3, low=0.5, close=2, volume=100),
    Bar(symbol="SPY", time=datetime(2024, 3, 4, tzinfo=UTC), open=2, high=4, low=1.5, close=3.5, volume=0),
]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="SPY.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.upper().replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace(",", " ; "),
        "\n" + PLAIN.replace("\n", ",\n,,,\n"),
        "\n".join(PLAIN.splitlines()[index] for index in (0, 2, 1)),
        "".join(f"{each.model_dump_json()}\n\n" for each in BARS),
        f"[{','.join(each.model_dump_json(exclude={'symbol'}) for each in BARS)}]",
    ],
)
def test_a_plain_file_gives_the_same_bars_however_it_was_saved(saved, content):
    assert read_files([saved(content)]) == BARS


def test_date_and_time_columns_are_joined(saved):
    (only,) = read_files([saved("date,time,close\n2024-03-01,14:30,1\n")])
    assert only.time == datetime(2024, 3, 1, 14, 30, tzinfo=UTC)


def test_files_are_merged_by_time_and_named_by_column_flag_or_file(saved):
    named = saved("ticker,date,close\nNA,2024-03-02,1\nQQQ,2024-03-05,1\n", "two.csv")
    assert [each.symbol for each in read_files([saved(PLAIN), named])] == ["SPY", "NA", "SPY", "QQQ"]
    assert [each.symbol for each in read_files([saved(PLAIN), named], "QQQ")] == ["QQQ"] * 3
    with pytest.raises(InvalidInput, match="'IWM' is not among them: NA, QQQ"):
        read_files([named], "IWM")


def test_bars_that_are_left_out_or_replaced_are_reported(saved, caplog):
    read_files([saved("ticker,date,close\nA,2024-03-01,1\nA,2024-03-01,2\nB,2024-03-01,1\n")], "A")
    assert "left out 1 bar(s)" in caplog.text
    assert "1 bar(s) have the symbol and time of an earlier one" in caplog.text


def test_two_files_that_interleave_one_symbol_are_reported(saved, caplog):
    read_files([saved(PLAIN), saved("symbol,date,close\nSPY,2024-04-01,1\n", "april.csv")])
    assert caplog.text == ""
    read_files([saved(PLAIN), saved("symbol,time,close\nSPY,2024-03-01T15:00,1\n", "hourly.csv")])
    assert "hourly.csv both hold SPY at the same dates" in caplog.text


def test_rows_without_a_close_are_skipped_with_a_warning(saved, caplog):
    assert read_files([saved(PLAIN + "2024-03-05,null,null,null,null,null,null\n")]) == BARS
    assert "skipped 1 row(s) with no close" in caplog.text
    assert "line 4" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("My prices\n" + PLAIN, "line 1: .* it has 'my prices'"),
        ("date,close\n", "no bars"),
        ("date,price\n2024-03-01,1\n", "line 1: .* close"),
        ("date,close,close\n2024-03-01,1,2\n", "two columns"),
        ("date,close\n2024-03-01,1\n3/4/2024,1\n", "line 3: time: '3/4/2024'"),
        ("date,close\n45352,1\n", "line 2: time: as an epoch"),
        ("date,close\n2024-03-01,1,234.5\n", "line 2: 3 fields"),
        ("date;close\n2024-03-01;1,5\n", "line 2: close"),
        ('date,close\n2024-03-01,"1\n', "line 2"),
        ('{"time":1,"close":1}\n{"time":2}\n', "line 2: close"),
        ('{"time":1,\n', "line 1: not one whole JSON"),
        (b"\x1f\x8b\x08\x00\xff", "not UTF-8"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused_with_its_line(saved, content, message):
    with pytest.raises(InvalidInput, match=message):
        read_files([saved(content)])


def test_a_label_belongs_to_the_window_that_ends_at_its_bar(saved):
    labeller = read_labels(saved("date,label\n2024-03-01,\n2024-03-04,no\n"), ["yes", "no"], BARS)
    assert (labeller(BARS), labeller(BARS[:1])) == (1, None)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("2024-03-04,maybe", "line 2: label: 'maybe' is not one of yes, no"),
        ("2024-03-04,no\n2024-03-04,yes", "line 3: an earlier line"),
        ("2020-01-01,no", "no label in"),
    ],
)
def test_a_bad_label_file_is_refused(saved, rows, message):
    with pytest.raises(InvalidInput, match=message):
        read_labels(saved(f"date,label\n{rows}\n"), ["yes", "no"], BARS)


def test_one_bad_record_in_a_message_spoils_no_other():
    bars, problems = decode(b"KEY", b'[{"time":1,"close":2},{"time":2},7,{"symbol":"OWN","time":3,"close":4}]')
    assert [(symbol, each.close) for symbol, each in bars] == [("KEY", 2), ("OWN", 4)]
    assert len(problems) == 2


@pytest.mark.parametrize(
    ("key", "value"),
    [(None, b'{"time":1,"close":2}'), (b"\xff", b'{"time":1,"close":2}'), (b"A", b"\xff"), (b"A", b"[" * 100_000)],
    ids=["no symbol", "binary key", "binary value", "nested"],
)
def test_a_bad_message_is_a_problem_and_never_an_exception(key, value):
    bars, problems = decode(key, value)
    assert (bars, len(problems)) == ([], 1)


async def test_a_replay_is_paced_by_the_bars_own_times(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(round(seconds, -1))

    monkeypatch.setattr(asyncio, "sleep", sleep)
    assert [len(batch) async for batch in paced([bar(0), bar(0), bar(10), bar(30)], speed=2)] == [2, 1, 1]
    assert waits == [0, 300, 900]
    assert [len(batch) async for batch in paced(list(map(bar, range(BATCH + 1))), speed=None)] == [BATCH, 1]
