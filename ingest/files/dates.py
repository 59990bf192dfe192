"""Calendar dates in any spelling. Whether the day or the month comes first is decided for all of them at once."""

import re
import unicodedata
from calendar import month_abbr
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import partial
from itertools import pairwise
from statistics import median_low

from headstart.ingest.files.context import FileContext

# How each month's name starts in English, German, French, Spanish, Portuguese, Italian, Dutch and Russian.
MONTHS = (
    "jan|ene|gen|янв",
    "feb|fev|фев",
    "mar|mrz|mrt|maa|mae|мар",
    "apr|avr|abr|апр",
    "may|mai|mag|mei|ма[ия]",
    "jun|juin|giu|июн",
    "jul|juil|lug|июл",
    "aug|aou|ago|авг",
    "sep|set|сен",
    "oct|okt|out|ott|окт",
    "nov|ноя",
    "dec|dez|dic|дек",
)
FILLERS = re.compile(r"st|nd|rd|th|de|of|at|(mon|tue|wed|thu|fri|sat|sun)\w*|mo|di|mi|do|fr|sa|so|m|[年月日년월일г]")
# As in POSIX, 69 to 99 are in the 1900s.
CENTURY_PIVOT = 69
YEARS = range(1700, 2200)
# A spreadsheet counts days from here. Only 1927 to 2099 are taken for such counts.
DAY_ZERO, DAY_COUNTS = date(1899, 12, 30), range(10_000, 73_051)
# Taiwan's exchanges count years from 1912, as in 113/03/01.
TAIWANESE, TAIWANS_YEAR_ZERO = re.compile(r"(1[0-4]\d|[6-9]\d)([/年]\d\d?[/月]\d\d?日?)"), 1911
QUARTER = timedelta(days=92)
FLAGS = "give --dayfirst or --monthfirst"
OTHER_FORM = "write it like 2024-03-01T14:30:00Z, or give its form, as in --date-format %y%m%d"


def parse_dates(first_lines: Mapping[str, int], context: FileContext) -> list[date]:
    """Takes a column's distinct dates, in the file's order, each with the line where it first stands."""
    if months := _months_of_short_years(first_lines, context):
        return months
    both = {text: _readings(text) for text in first_lines}
    if all(map(TAIWANESE.fullmatch, both)) and any(text[:3].isdecimal() for text in both):
        context.note("years are counted from 1912, as in Taiwan")
        in_full = partial(TAIWANESE.sub, lambda found: f"{int(found[1]) + TAIWANS_YEAR_ZERO}{found[2]}")
        both = {text: _readings(in_full(text)) for text in first_lines}
    wanted = context.hints.dayfirst
    for text, (day_first, month_first) in both.items():
        if not (day_first or month_first):
            problem, line = f"time: {text!r:.40} is not a date", first_lines[text]
            alone = any(map(any, both.values()))
            raise context.flaw(problem, line) if alone else context.refusal(f"{problem}: {OTHER_FORM}", line)
    proofs = [next((text for text, pair in both.items() if not pair[other]), None) for other in (1, 0)]
    if wanted is not None and (against := proofs[wanted]):
        problem = f"{against!r} does not have the {_first(wanted)} first: leave out --{_first(wanted)}first"
        raise context.refusal(f"time: {problem}", first_lines[against])
    if proofs[0] and proofs[1]:
        conflict = f"{proofs[0]!r} has the day first, but {proofs[1]!r} on line {first_lines[proofs[1]]} the month"
        raise context.refusal(f"time: {conflict}: write them all one way", first_lines[proofs[0]])
    by_day, by_month = ([pair[side] or date.min for pair in both.values()] for side in (0, 1))
    if by_day == by_month:
        return by_day
    if wanted is None:
        doubtful = next(text for text, pair in both.items() if pair[0] != pair[1])
        proven = (bool(proofs[0]), f"{proofs[0] or proofs[1]!r} shows") if any(proofs) else None
        if not (found := proven or _likelier(doubtful, by_day, by_month)):
            question = f"is {doubtful!r} {both[doubtful][0]} or {both[doubtful][1]}? Nothing in the file says: {FLAGS}"
            raise context.refusal(f"time: {question}", first_lines[doubtful])
        wanted = found[0]
        context.note(f"dates have the {_first(wanted)} first, as {found[1]}")
    return by_day if wanted else by_month


def _months_of_short_years(first_lines: Mapping[str, int], context: FileContext) -> list[date]:
    """Reads dates such as Jan-15. The number is a year if the month moves on from row to row, as days do not."""
    found = []
    for numbers, months in map(_parts, first_lines):
        if len(numbers) != 1 or len(numbers[0]) > 2 or len(months) != 1:
            return []
        found.append(_date(numbers[0].zfill(2), months[0], "1") or date.min)
    if not (steps := [abs(later - earlier) for earlier, later in pairwise(found)]) or median_low(steps) > QUARTER:
        text, line = next(iter(first_lines.items()))
        form = re.sub(r"\d+", "%y", re.sub(r"[^\W\d]+", "%b", text))
        cure = f"If it is a year, give --date-format '{form}'. If it is a day, add the year to each date"
        raise context.refusal(f"time: what is the number in {text!r}? {cure}", line)
    context.note("dates are months, with two digits of the year")
    return found


def _first(day_first: bool) -> str:
    return "day" if day_first else "month"


def _likelier(example: str, by_day: Sequence[date], by_month: Sequence[date]) -> tuple[bool, str] | None:
    if "." in example:
        return True, "dates with dots have"
    if _in_order(by_day) != _in_order(by_month):
        return _in_order(by_day), "only then are they in order"
    for day_first, dates in ((True, by_day), (False, by_month)):
        if {each.day for each in dates} == {1} and len(set(dates)) > len(MONTHS):
            return day_first, "they are then the first of each month"
    return None


def _in_order(dates: Sequence[date]) -> bool:
    return len({earlier < later for earlier, later in pairwise(dates) if earlier != later}) < 2


def _parts(text: str) -> tuple[list[str], list[str]]:
    """Gives a date's numbers, and those of the months that it names. With any other word it has neither."""
    text = re.sub(r"(?i)q([1-4])(?!\d)", lambda quarter: f" {month_abbr[3 * int(quarter[1]) - 2]} ", text)
    letters = "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))
    numbers = re.findall(r"[0-9]+", letters)
    words = [
        word for word in re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", letters)) if not FILLERS.fullmatch(word)
    ]
    months = [str(number) for word in words for number, start in enumerate(MONTHS, 1) if re.match(start, word)]
    return (numbers, months) if len(months) == len(words) else ([], [])


def _readings(text: str) -> tuple[date | None, date | None]:
    """Reads a date day first and month first. The two are the same where the spelling leaves no choice."""
    only = None
    match _parts(text):
        case [compact], [] if len(compact) == len("20240301"):
            only = _date(compact[:4], compact[4:6], compact[6:])
        case [count], [] if text == count and len(count) == 5 and int(count) in DAY_COUNTS:
            only = DAY_ZERO + timedelta(days=int(count))
        case [year, month, *day], [] if len(year) == 4 and len(day) < 2:
            only = _date(year, month, *day or ["1"])
        case [first, second, year], []:
            return _date(year, second, first), _date(year, first, second)
        case ([year, day], [month]) | ([day, year], [month]) if len(year) == 4:
            only = _date(year, month, day)
        case [day, year], [month]:
            only = _date(year, month, day)
        case ([year], [month]) | ([month, year], []) if len(year) == 4:
            only = _date(year, month, "1")
    return only, only


def _date(year: str, month: str, day: str) -> date | None:
    with suppress(ValueError, OverflowError):
        full = int(year) + (0 if len(year) != 2 else 1900 if int(year) >= CENTURY_PIVOT else 2000)
        return date(full, int(month), int(day)) if full in YEARS else None
    return None
