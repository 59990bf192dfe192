"""Whatever is written in one convention is read back exactly, or else refused as ambiguous."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headstart.schemas.errors import InvalidInput

START = 1710288000
amounts = st.builds(
    lambda digits, places: Decimal(digits).scaleb(-places), st.integers(-(10**11), 10**11), st.integers(0, 8)
)
MARKS = [("", "."), (",", "."), ("", ","), (".", ","), (" ", ","), ("\N{NO-BREAK SPACE}", ","), ("'", ".")]
DRESS = [("{}", 0), ("${}", 0), ("{} €", 0), ("USD {}", 0), ("R$ {}", 0), ("{}K", 3), ("{} M", 6), ("{}B", 9)]
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%-m/%-d/%y", "%d-%m-%Y"]
DATES += ["%d-%b-%Y", "%d-%b-%y", "%b %-d, %Y", "%A, %B %-d, %Y", "%-d %B %Y"]
CLOCKS = [" %H:%M:%S", "T%H:%M:%SZ", " %-I:%M:%S %p", ";%H:%M:%S", ";%H%M%S", " %H:%M:%S.000 GMT"]
moments = st.integers(START - 40 * 365 * 86400, START + 20 * 365 * 86400).map(
    lambda at: datetime.fromtimestamp(at, UTC)
)


def times_of(read, cells, head="date", **hints):
    content = f"{head};close\n" + "".join(f"{cell};1\n" for cell in cells)
    return [datetime.fromisoformat(time) for time in read.column("time", content, **hints)]


@settings(max_examples=200)
@given(st.lists(amounts, min_size=1, max_size=5), st.sampled_from(MARKS), st.sampled_from(DRESS))
def test_numbers(read, values, marks, dress):
    spelt = [dress[0].format(f"{value:,f}".translate({44: marks[0], 46: marks[1]})) for value in values]
    content = "time;close\n" + "".join(f"{START + row};{cell}\n" for row, cell in enumerate(spelt))
    expected = [float(value.scaleb(dress[1])) for value in values]
    assert read.column("close", content, decimal=marks[1]) == expected
    try:
        assert read.column("close", content) == expected
    except InvalidInput as error:
        if "--decimal" not in str(error):
            raise
        assert read.column("close", content, decimal="." if marks[1] == "," else ",") != expected


@settings(max_examples=200)
@given(st.lists(moments, min_size=1, max_size=5, unique=True), st.sampled_from(DATES), st.sampled_from(CLOCKS))
def test_dates(read, times, date, clock):
    times.sort()
    cells, head = [time.strftime(date + clock) for time in times], "date;time" if ";" in clock else "date"
    day_first = date.startswith("%d")
    assert times_of(read, cells, head, dayfirst=day_first) == times
    try:
        assert times_of(read, cells, head) == times
    except InvalidInput as error:
        if "--dayfirst" not in str(error):
            raise
        assert times_of(read, cells, head, dayfirst=not day_first) != times


@given(st.lists(moments, min_size=1, max_size=4, unique=True), st.sampled_from([0, 3, 6, 9]), st.integers(0, 999))
def test_epochs(read, times, digits, millis):
    times = [time + timedelta(milliseconds=millis) for time in sorted(times)]
    cells = [f"{(int(time.timestamp()) + Decimal(millis).scaleb(-3)).scaleb(digits):f}" for time in times]
    assert times_of(read, cells) == times


@given(st.lists(moments, min_size=1, max_size=4, unique=True), st.sampled_from(["America/New_York", "Asia/Kathmandu"]))
def test_offsets(read, times, zone):
    times.sort()
    assert (
        times_of(read, [time.astimezone(ZoneInfo(zone)).isoformat(" ") for time in times], timezone="Asia/Tokyo")
        == times
    )


@given(st.text(max_size=30), st.text(max_size=12))
def test_any_cell_is_read_or_refused_and_never_a_crash(read, time, close):
    try:
        records = read(f"date,close\n2024-03-13,1\n{time},{close}\n".encode(errors="replace"))
    except InvalidInput as error:
        records = str(error)
    assert "SPY" in str(records)


@pytest.mark.parametrize("newest_first", [False, True])
def test_the_hour_that_the_clocks_repeat_is_told_apart_by_the_rows_order(read, newest_first):
    times = [datetime(2024, 11, 3, 4, tzinfo=UTC) + timedelta(minutes=30 * step) for step in range(8)]
    cells = [time.astimezone(ZoneInfo("America/New_York")).strftime("%F %R") for time in times]
    assert times_of(read, cells[::-1] if newest_first else cells, timezone="America/New_York") == times
    with pytest.raises(InvalidInput, match=r"line 2: .*skipped it: check --timezone"):
        times_of(read, ["2024-03-10 02:30"], timezone="America/New_York")


def test_a_convention_is_decided_by_the_whole_column(read, monkeypatch):
    monkeypatch.setattr("headstart.ingest.files.delimited.ROWS_AT_ONCE", 1)
    content = "date;close\n01/02/2024;1.234\n02/02/2024;2.345\n13/02/2024;3.456,5\n"
    assert read(content)[0] == {"symbol": "SPY", "time": "2024-02-01T00:00:00Z", "close": 1234}


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["01.07.2020", "02.07.2020"], "2020-07-01"),
        (["11/01/2020", "12/01/2020", "01/02/2020"], "2020-01-11"),
        ([f"{month % 12 + 1}/1/{2020 + month // 12}" for month in range(1, 14)], "2020-02-01"),
    ],
)
def test_dots_the_rows_order_or_monthly_steps_settle_what_the_days_do_not(read, cells, first):
    assert str(times_of(read, cells)[0].date()) == first
    assert "first, as" in read.said


@pytest.mark.parametrize(
    "cells",
    ["Oct-15 Jan-16", "15-Oct 16-Jan", "Oct-2015 Jan-2016", "10/2015 01/2016", "2015M10 2016M01", "2015Q4 2016Q1"],
)
def test_a_month_or_a_quarter_starts_on_its_first_day(read, cells):
    assert [str(each.date()) for each in times_of(read, cells.split(), "period")] == ["2015-10-01", "2016-01-01"]


def test_a_year_may_stand_alone_or_beside_its_month(read):
    assert times_of(read, ["2015"], "year") == [datetime(2015, 1, 1, tzinfo=UTC)]
    assert times_of(read, ["2015;10"], "year;month") == [datetime(2015, 10, 1, tzinfo=UTC)]


def test_days_with_no_year_are_not_taken_for_months(read):
    with pytest.raises(InvalidInput, match="add the year"):
        times_of(read, [f"{month}-{day}" for month in ("Jan", "Feb", "Mar") for day in range(10, 20)])


@pytest.mark.parametrize("cells", [["99/12/31", "100/01/03"], ["99年12月31日", "100年1月3日"]])
def test_years_of_three_digits_are_taiwans(read, cells):
    assert times_of(read, cells) == [datetime(2010, 12, 31, tzinfo=UTC), datetime(2011, 1, 3, tzinfo=UTC)]
