"""Which column holds the time: one whose values are times, and of several the one whose name says so."""

import re
from collections.abc import Sequence
from contextlib import suppress

from headstart.ingest.recognition.candles import is_start
from headstart.ingest.recognition.columns import Assignment, Column, NoRecord, Unsure
from headstart.ingest.recognition.names import KNOWN, matches, plain, words
from headstart.schemas.base import parse_time

# Beside a date, small numbers under these names are no time of day.
COUNTERS = "day", "index", "indexlevel"
# With nothing better, a column of such a name holds the times.
PERIODS = "year", "quarter", "month", "week", "period"
OTHER_TIMES = re.compile(
    r"\b(expir|matur|settle|deliver|updat|modif|revis|edit|scrap|recv|receiv|local|close|end|next)"
)
UPDATES = re.compile(r"\b(updat|modif|revis|edit)")
FIRST_TIMES = re.compile(r"\b(creat|publi|pub\b)")
OTHER_NUMBERS = re.compile(r"\b(vol|cap|turnover|supply|id\b|seq|value|amount)")
DAY_MILLISECONDS = 86_400_000


def find_time(columns: Sequence[Column]) -> Assignment:
    """Gives the time's column, with that of any clock. Beside a `year` and a `month`, it holds the date's last part."""
    called = [each.name for each in columns]
    named = [columns[index] for index in matches(called, "time")]
    timed = [each for each in named if each.form in ("date", "epoch")]
    if matches(called, "close") and (start := _start(columns, timed)):
        return {"time": start.index}
    parts = {plain(each.name): each.index for each in columns if each.form == "number"}
    if not timed and parts.keys() >= {"year", "month"} and not _unnamed_times(columns):
        found = {"year": parts["year"], "time": parts.get("day", parts["month"])}
        return found | ({"month": parts["month"]} if "day" in parts else {})
    if any(each.form in ("date", "epoch") and FIRST_TIMES.search(_spelled(each)) for each in columns):
        timed = [each for each in timed if not UPDATES.search(_spelled(each))]
    timed = timed or _one_time(_unnamed_times(columns)) or [each for each in named if each.form != "clock"][:1]
    if not (timed := timed or [each for each in columns if plain(each.name) in PERIODS][:1]):
        raise NoRecord(_why_none(columns))
    if with_clock := [each for each in timed if each.form == "date" and ":" in each.filled[0]]:
        return {"time": with_clock[0].index}
    time, neighbours = timed[0], columns[max(0, timed[0].index - 1) : timed[0].index + 2]
    clocks = [each for each in named if each is not time and _is_clock(each) and plain(each.name) not in COUNTERS]
    if time.form != "epoch" and (clocks := clocks + [each for each in neighbours if each.form == "clock"]):
        return {"time": time.index, "clock": clocks[0].index}
    return {"time": next((each for each in timed if each.form == "epoch"), time).index}


def _spelled(column: Column) -> str:
    return " ".join(words(column.name))


def _start(columns: Sequence[Column], timed: Sequence[Column]) -> Column | None:
    """Finds a candle's start, beside which any other time is its end's or its update's."""
    for each in columns:
        if is_start(each.name) and (each.form == "epoch" or (each.form == "date" and ":" in each.filled[0])):
            return each
    return next((each for each in timed if each.name == "t" and each.form == "epoch"), None)


def _is_clock(column: Column) -> bool:
    return column.form == "clock" or (
        column.form == "number" and bool(re.fullmatch(r"\d{1,6}|\d{8,9}", column.filled[0]))
    )


def _unnamed_times(columns: Sequence[Column]) -> list[Column]:
    """Finds columns of times with no known name, and narrows them down by each test that leaves some."""
    found = [each for each in columns if each.form == "date" and plain(each.name) not in KNOWN]
    found = found or [
        each
        for each in columns
        if each.form == "epoch" and (len(each.filled) < 3 or each.direction or len(set(each.filled)) == 1)
        if not OTHER_NUMBERS.search(_spelled(each)) or plain(each.name) == "id"
    ]
    for likelier in (
        [each for each in found if not OTHER_TIMES.search(_spelled(each))],
        [each for each in found if len(set(each.filled)) > 1],
        [each for each in found if not each.is_counter or each.step * each.values[0] > 1.5],
    ):
        found = [each for each in found if each in likelier] or found
    return found


def _one_time(found: list[Column]) -> list[Column]:
    """Picks one column of times. Of two a moment apart, the earlier is a bar's opening, or a trade's own time."""
    if len({tuple(each.cells) for each in found}) < 2:
        return found[:1]
    # A column of days may only repeat those of another's times.
    days, times = sorted(found, key=lambda each: len(each.filled[0]))[:2]
    if len(found) == 2 and ":" not in days.filled[0] and all(map(str.startswith, times.cells, days.cells)):
        return [times]
    with suppress(ValueError):
        firsts = [parse_time(each.filled[0]) for each in found]
        if (max(firsts) - min(firsts)).days <= 31 and len(found) == 2:
            return [found[firsts.index(min(firsts))]]
    if not found[0].index and not found[0].name:
        return found[:1]
    raise Unsure("two columns could be the time", [{"time": each.index} for each in found[:2]])


def _why_none(columns: Sequence[Column]) -> str:
    first = columns[0] if columns and not columns[0].name and len(columns[0].values) else None
    since_midnight = first and 10**6 < first.values.min() < first.values.max() < DAY_MILLISECONDS and first.direction
    if since_midnight or any(each.form == "clock" for each in columns):
        what = "milliseconds since midnight" if since_midnight else "times of day"
        return f"its times are {what}, and no column holds the date, which has to be added"
    return "no column holds the time"
