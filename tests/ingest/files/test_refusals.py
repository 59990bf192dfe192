import gzip
import io
import sys
from types import SimpleNamespace

import pyarrow as pa
import pytest

from headstart.ingest.files.archives import STDIN
from headstart.schemas.errors import InvalidInput
from tests.ingest.files.test_layouts import PLAIN, parquet, zipped

VENUES = "date,exchange,close\n2024-03-01,X,1\n2024-03-01,Y,2\n"
ALL_AT_ONCE = "date,close\n" + "".join(f"2024-03-01,{close}\n" for close in range(6))


@pytest.mark.parametrize(
    ("content", "cause", "hints", "field", "expected"),
    [
        ("date,close\n11/5/2019,1", "line 2: .*--dayfirst or --monthfirst", {"dayfirst": True}, "time", ["2019-05-11"]),
        ("date,close\n11/5/2019,1", "2019-05-11 or 2019-11-05", {"dayfirst": False}, "time", ["2019-11-05"]),
        ('date,close\n2024-03-01,"1,234"', "line 2: close: .*--decimal", {"decimal": "."}, "close", [1234]),
        ("date;close\n2024-03-01;1.234", "--decimal", {"decimal": ","}, "close", [1234]),
        (
            "date,close\n2024-03-01 09:00 IST,1",
            "--timezone",
            {"timezone": "Asia/Kolkata"},
            "time",
            ["2024-03-01T03:30"],
        ),
        (VENUES, "line 3: several venues .* --venue with one of X, Y", {"venue": "Y"}, "close", [2]),
        (ALL_AT_ONCE, "line 3: 5 bar.* --corrections", {"corrections": True}, "close", list(range(6))),
        (
            "date,fix,nav\n2024-03-01,1,2",
            "--columns close=fix or --columns close=nav",
            {"columns": "close=nav"},
            "close",
            [2],
        ),
        ("date,close\n240304,1", "--date-format %y%m%d", {"date_format": "%y%m%d"}, "time", ["2024-03-04"]),
        (
            "month,close\nJan-15,1\nJan-16,2",
            "--date-format '%b-%y'",
            {"date_format": "%b-%y"},
            "time",
            ["2015-01", "2016-01"],
        ),
        ("month,close\n201503,1", "--date-format", {"date_format": "%Y%m"}, "time", ["2015-03-01"]),
        ("date,close\nday 32 of 2015,1", "--date-format", {"date_format": "day %j of %Y"}, "time", ["2015-02-01"]),
        ("date,close\n2024-03-01 09:00 Eastern Time,1", "--timezone", {"timezone": "ET"}, "time", ["2024-03-01T14"]),
        ("date,close,close\n2024-03-01,1,2", "two columns", {"columns": "close=3"}, "close", [2]),
        ("1710288000,1,4,2,3,9", "line 1: .*no header.*--columns", {"columns": "time,low,high,open,close"}, "low", [1]),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_flag_that_settles_it(read, content, cause, hints, field, expected):
    with pytest.raises(InvalidInput, match=cause):
        read(content)
    found = read.column(field, content, **hints)
    assert [each[: len(expected[0])] if field == "time" else each for each in found] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("date,close\n", "no row"),
        ("date,close\n2024-03-01,null\n", "no records"),
        (
            "date,close\n2024-03-01,1\n2024-02-30,1\n",
            "line 3: time: '2024-02-30' is not a date: mend or remove that line",
        ),
        ("date,close\n13/1/2024,1\n1/13/2024,1\n", "line 2: .*day first, but '1/13/2024' on line 3"),
        ("date,close\n2024-03-01 25:00,1\n", "line 2: .*no such time of day"),
        ("date,close\n123456,1\n", "line 2: time: 123456 is not an epoch"),
        ("time,close\n1710288000000,1\n-9710288060000,1\n", "line 3: .*not an epoch in milliseconds"),
        ("time,close\n1.71029E+12,1\n", "line 2: .*rounded by a spreadsheet"),
        ("date,close\n2024-03-01,1,234.5\n", "line 2: 3 fields"),
        (PLAIN[:-8], "line 3: 5 fields"),
        ("date;close\n2024-03-01;1,5\n2024-03-04;2,5\n2024-03-05;1.5\n", "line 4: close: '1.5' .* decimal comma"),
        ("date,close\n2024-03-01,1\n2024-03-04,inf\n", "line 3: close"),
        ('date,close\n2024-03-01,1\n2024-03-04,"1\n2024-03-05,2\n', "line 3"),
        ('{"time":1710288000,"close":1}\n{"time":\n', "line 2: not valid JSON"),
        ('{"time":1710288000,"close":1}\n7\n', "line 2: 7 is no record"),
        ("[" * 100_000, "not valid JSON"),
        (gzip.compress(PLAIN.encode())[:-12], "cannot read"),
        (b"PAR1 and no more", "Parquet file cannot be read"),
        (zipped(**{"[Content_Types].xml": ""}), "save it as xlsx or CSV"),
        (bytes(range(256)), "not text"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "…",
)
def test_what_cannot_be_read_is_refused_with_its_line(read, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(content)


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ({"symbol": "IWM"}, "'IWM' is not among them: NA"),
        ({"timezone": "Mars/Olympus"}, "--timezone"),
        ({"timezone": "../../etc/passwd"}, "--timezone"),
        ({"columns": "close=Last"}, "no column last"),
        ({"columns": "time,klose"}, "not 'klose'"),
        ({"dayfirst": False}, "does not have the month first: leave out --monthfirst"),
        ({"date_format": "%Q"}, "--date-format: 'Q' is a bad directive"),
    ],
)
def test_a_flag_that_does_not_fit_the_file_is_refused(read, hints, message):
    with pytest.raises(InvalidInput, match=message):
        read("ticker,date,close\nNA,13/1/2024,1\n", **hints)


def test_a_decompression_bomb_is_refused_long_before_it_is_unpacked(read):
    rows = gzip.compress(b"2024-03-01,1\n" * 1_000_000)
    for bomb in (rows * 20, zipped(**{"a.csv.gz": rows * 1000})):
        with pytest.raises(InvalidInput, match="times its size"):
            read(bomb)
    with pytest.raises(InvalidInput, match="times its size"):
        read(parquet(time=pa.repeat(1710288000, 5_000_000), close=pa.repeat(1.0, 5_000_000)))


@pytest.mark.parametrize("start", [b"date,close\n", b'{"time":"'])
def test_an_endless_line_is_refused(read, monkeypatch, start):
    class Endless(io.BytesIO):
        def read(self, size):
            return super().read(size).ljust(size, b"1")

    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=Endless(start)))
    with pytest.raises(InvalidInput, match="stdin has a line of over"):
        read.paths(STDIN)
